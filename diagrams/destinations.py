"""Where a router or a `Command` leads, and when, as far as its source and annotations say."""

import ast
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from langgraph.types import Command

from glassloop.diagrams.conditions import When, holds
from glassloop.diagrams.source import Expression, Source

SENDS = "one run per Send"
_TOGETHER = "in parallel"


class Unnamed(Enum):
    COMPUTED = "could be any node"
    NOTHING = "an empty list"


class Way(NamedTuple):
    target: Hashable
    """A node's name, a key of the path map, or an `Unnamed`."""
    when: When = ()
    fan_out: str = ""


def returned_by(router: Any) -> list[Way]:
    """The ways that a router returns."""
    returned = Source(router).returned()
    if len(returned) == 1 and isinstance(test := returned[0].syntax, ast.Compare | ast.UnaryOp):
        return [Way(True, (holds(test),)), Way(False), Way(Unnamed.COMPUTED)]
    ways = [way for one in returned for way in _ways(one)]
    return ways or [Way(Unnamed.COMPUTED)]


def commanded_by(function: Any, *, in_parent: bool = False) -> list[Way]:
    """The ways of a function's `Command(goto=...)`s, in its own graph or in the parent."""
    source = Source(function)
    returned = [one for one in source.returned() if one.calls("Command")]
    others = [
        Expression(part, source, when)
        for part, when in source.syntax.items()
        if isinstance(part, ast.Call) and all(part is not one.syntax for one in returned)
    ]
    return [
        way
        for command in [*returned, *others]
        if command.calls("Command") and bool(command.argument("graph")) == in_parent
        if (goto := command.argument("goto"))
        for one in goto.alternatives()
        for way in _ways(one)
    ]


def annotated_on(function: Any) -> list[str]:
    """The names in each `Command[...]` of a return type. LangGraph reads one plain `Literal`."""
    try:
        hint = get_type_hints(Source(function).function).get("return")
    except Exception:  # an annotation is the user's code, and may name what was never imported
        return []
    return list(_literals(hint, in_command=False))


def without_goto(function: Any) -> list[Expression]:
    """What a node can return that is not seen to be a `Command` with a destination."""
    return [one for one in Source(function).returned() if not one.argument("goto")]


def is_update(returned: Expression) -> bool:
    return isinstance(returned.syntax, ast.Dict | ast.Constant) or returned.calls("Command")


def _literals(hint: Any, in_command: bool) -> Iterator[str]:
    if get_origin(hint) is Literal:
        yield from map(_key, get_args(hint) if in_command else ())
    else:
        for part in get_args(hint):
            yield from _literals(part, in_command or get_origin(hint) is Command)


def _ways(one: Expression, fan_out: str = "", around: tuple[ast.expr, ...] = ()) -> Iterator[Way]:
    parts: list[ast.expr]
    match one.syntax:
        case _ if one.syntax in around:  # as in `sends = [*sends, more]`
            return
        case ast.Constant(value=None):
            return
        case ast.List(elts=[]) | ast.Tuple(elts=[]):
            yield Way(Unnamed.NOTHING, one.when)
            return
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            fan_out = _TOGETHER if len(parts) > 1 else fan_out
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
            yield Way(Unnamed.NOTHING, one.when)
            parts = [item]
        case ast.Starred(value=item):
            parts = [item]
        case ast.BoolOp(values=parts) | ast.Subscript(value=ast.Dict(values=parts)):
            pass
        case ast.Call(args=args, keywords=keywords) if one.calls("Send"):
            parts, fan_out = [*args, *(k.value for k in keywords if k.arg == "node")][:1], SENDS
        case ast.Subscript(value=table) if isinstance(held := one.part(table).value(), Mapping):
            yield from (Way(_key(value), one.when, fan_out) for value in held.values())
            return
        case _:
            yield Way(_key(one.value()), one.when, fan_out)
            return
    for part in parts:
        for option in one.part(part).alternatives():
            yield from _ways(option, fan_out, (*around, one.syntax))


def _key(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value if isinstance(value, str) else value
    return value if isinstance(value, str | int) else Unnamed.COMPUTED
