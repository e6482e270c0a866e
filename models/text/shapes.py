"""The shapes that a call takes in JSON and in Python, whichever markers surround it."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from glassloop.models.text.literals import (
    Unreadable,
    bracketed,
    expression,
    literal,
    on_one_line,
    value_at,
)
from glassloop.models.toolbox import Toolbox

NAME = r"[^\W\d][\w.\-]{0,127}+"
FINAL_ANSWER = "final answer"
FENCE = re.compile(r"(?:\s*+```\w*+)?")

_NAME_KEYS = ("name", "action", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "action_input", "tool_input", "input")
_OTHER_KEYS = ("id", "tool_call_id", "type", "index", "thought")
_ENVELOPE_KEYS = ("tool_calls", "function_call", "tool_call", "function")
JSON_CALL = rf"""\{{(?=\s*+["']?(?:{"|".join(_NAME_KEYS + _ARGUMENT_KEYS + _OTHER_KEYS)})\b)"""
"""Where an object opens that may be a call."""
_NEXT_VALUE = re.compile(r"[\s,;]*+(?=\{|\[\s*+[{\]])")
_NEXT_CALL = re.compile(rf"[\s,;]*+({NAME})(?=\()")
_MORE_MEMBERS = re.compile(r"""\s*+,\s*+["']\w++["']\s*+:""")
_LIST_START = re.compile(r"\s*+\[")
_LIST_END = re.compile(r"[\s,]*+\]")


class Call(NamedTuple):
    name: str
    args: dict[str, Any]


@dataclass
class Found:
    """What a dialect read, and where in the text it stopped."""

    end: int
    calls: list[Call] = field(default_factory=list)
    dialect: str = "json"


def json_calls(text: str, start: int, tools: Toolbox, *, marked: bool = True) -> Found | None:
    """One call, an array of calls, or several of either in a row."""
    found = Found(start)
    while gap := _NEXT_VALUE.match(text, found.end):
        value, found.end = value_at(text, gap.end())
        found.calls += _calls_in(value, tools, marked)
    if found.calls and _MORE_MEMBERS.match(text, found.end):  # It was closed too soon.
        raise Unreadable
    return found if found.end > start else None


def python_calls(text: str, start: int, tools: Toolbox) -> Found | None:
    """`f(a=1)`, several in a row, or a list of them."""
    opened = _LIST_START.match(text, start)
    found = Found(opened.end() if opened else start, dialect="python")
    while head := _NEXT_CALL.match(text, found.end):
        source, found.end = bracketed(text, head.end())
        found.calls.append(_python_call(head[1], source, tools))
    if opened and found.calls:
        if not (closed := _LIST_END.match(text, found.end)):
            raise Unreadable
        found.end = closed.end()
    return found if found.calls else None


def named_call(name: str, text: str, start: int, tools: Toolbox) -> Found:
    """A call whose name is known, and whose arguments open at `start`."""
    given, end = value_at(text, start)
    return Found(end, [Call(name, arguments_for(name, given, tools))])


def skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def arguments_for(name: str, given: Any, tools: Toolbox) -> dict[str, Any]:
    """Arguments given as an object, as an object's JSON text, or as one bare value."""
    sole = tools.sole_parameter(name)
    if isinstance(given, str) and given.lstrip().startswith("{"):
        decoded = _object_in(given, sole)
        if isinstance(decoded, dict) and (not sole or not decoded or sole in decoded):
            return decoded
    if isinstance(given, dict):
        return given
    if given in (None, "", []) or not tools.parameters(name):
        return {}
    if sole is None:
        raise Unreadable
    return {sole: given}


def _object_in(text: str, sole: str | None) -> Any:
    """The object that a text opens with. None if it is only text in braces, for one parameter."""
    source, _ = bracketed(text, text.index("{"))
    try:
        return value_at(source, 0)[0]
    except Unreadable:
        if not sole or sole in source:
            raise
        return None


def _calls_in(value: Any, tools: Toolbox, marked: bool) -> list[Call]:
    if isinstance(value, list):
        return [call for item in value for call in _calls_in(item, tools, marked)]
    if not isinstance(value, dict):
        raise Unreadable
    for key in _ENVELOPE_KEYS:
        if isinstance(value.get(key), dict | list) and not isinstance(value.get("name"), str):
            return _calls_in(value[key], tools, marked)
    if marked and len(value) == 1 and (name := next(iter(value))) in tools.names - _NAME_KEYS:
        return [Call(name, arguments_for(name, value[name], tools))]  # {"f": {"a": 1}}
    name = next((value[key] for key in _NAME_KEYS if key in value), None)
    given = [value[key] for key in _ARGUMENT_KEYS if key in value]
    strays = {k: v for k, v in value.items() if k not in _NAME_KEYS + _ARGUMENT_KEYS + _OTHER_KEYS}
    has_shape = given and "description" not in value  # With that key, it defines a tool.
    if not isinstance(name, str) or not name or not (marked or has_shape):
        raise Unreadable
    if name.lower() == FINAL_ANSWER and given:
        return [Call(FINAL_ANSWER, {"answer": given[0]})]
    name = tools.meant(name)
    arguments = arguments_for(name, given[0] if given else strays, tools)
    if (strays.keys() & tools.parameters(name).keys()) - arguments.keys():  # One would be lost.
        raise Unreadable
    return [Call(name, arguments)]


def _python_call(name: str, parentheses: str, tools: Toolbox) -> Call:
    node = expression(f"call{on_one_line(parentheses)}")
    match node:
        case ast.Call(args=[ast.Call() as inner], keywords=[]) if name == "print":
            name, node = ast.unparse(inner.func), inner
    name = tools.meant(name)
    places = list(tools.parameters(name))
    if not isinstance(node, ast.Call) or len(node.args) > len(places):
        raise Unreadable
    pairs = [*zip(places, node.args, strict=False), *((k.arg, k.value) for k in node.keywords)]
    arguments = {key: literal(value) for key, value in pairs if key}
    if len(arguments) < len(pairs):
        raise Unreadable
    return Call(name, arguments)


def begins_name(text: str, tools: Toolbox) -> bool:
    """Whether the text is a tool's name, or what is left of one that was cut off."""
    return any(name.startswith(text) for name in tools.names)
