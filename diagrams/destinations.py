"""Where a function routes to when it does not declare that, as far as its source says."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from glassloop.base.errors import UsageError
from glassloop.diagrams.picture import WIDTH, plain
from glassloop.tools.text_files import read_text

Names = list[str] | None
"""Names of nodes. None where they are computed, and so could be any."""


_OTHERWISE = "otherwise"


class _Computed(Exception):
    pass


def returned_by(router: Any) -> Names:
    """The nodes that a router's `return` statements name."""
    source = _Source(router)
    if isinstance(source.tree, ast.Lambda):
        return source.names([source.tree.body])
    returns = [n.value for n in source.walk() if isinstance(n, ast.Return) and n.value]
    return source.names(returns) if returns else None


def commanded_by(function: Any, *, in_parent: bool = False) -> Names:
    """The nodes that a function's `Command(goto=...)`s name, in its own graph or the parent."""
    source = _Source(function)
    commands = (_keywords(node) for node in source.walk() if _is_call(node, "Command"))
    return source.names(
        [c["goto"] for c in commands if "goto" in c and ("graph" in c) == in_parent]
    )


def conditions(router: Any) -> dict[str, str]:
    """For each node that a router names, the nearest condition under which it does."""
    source = _Source(router)
    found: dict[str, list[str]] = {}
    if isinstance(source.tree, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef):
        for expression, condition in _cases(source.tree.body, _OTHERWISE):
            for name in source.names([expression]) or ():
                found.setdefault(name, []).append(condition)
    if all(condition == _OTHERWISE for some in found.values() for condition in some):
        return {}
    return {name: " / ".join(dict.fromkeys(some)) for name, some in found.items()}


def makes_sends(router: Any) -> bool:
    return any(_is_call(node, "Send") for node in _Source(router).walk())


def may_choose_nothing(router: Any) -> bool:
    """Whether a router returns a list that can be empty."""
    returned = _Source(router).returned()
    return any(
        isinstance(one, ast.ListComp) or (isinstance(one, ast.List) and not one.elts)
        for one in returned
    )


def may_only_update(function: Any) -> bool:
    """Whether a node can return a plain update, or nothing, in place of a `Command`."""
    return any(isinstance(one, ast.Dict | ast.Constant) for one in _Source(function).returned())


class _Source:
    def __init__(self, function: Any) -> None:
        self.tree: ast.AST | None = None
        self._function = function = inspect.unwrap(getattr(function, "__func__", function))
        if inspect.isfunction(function):
            self.tree = _parse(function)

    def walk(self) -> Iterator[ast.AST]:
        """The function's own syntax, less that of the functions which it defines."""
        waiting = list(ast.iter_child_nodes(self.tree))[::-1] if self.tree else []
        while waiting:
            yield (node := waiting.pop())
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                waiting += list(ast.iter_child_nodes(node))[::-1]

    def returned(self) -> list[ast.expr]:
        body = getattr(self.tree, "body", [])
        return [expression for expression, _ in _cases(body, _OTHERWISE)]

    def names(self, expressions: list[ast.expr]) -> Names:
        try:
            return list(dict.fromkeys(name for one in expressions for name in self._names(one)))
        except _Computed:
            return None

    def _names(self, expression: ast.expr) -> list[str]:
        match expression:
            case ast.Constant(value=str(name)):
                return [name]
            case ast.IfExp(body=one, orelse=other):
                return self._names(one) + self._names(other)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.BoolOp(values=items):
                return [name for item in items for name in self._names(item)]
            case ast.ListComp(elt=item):
                return self._names(item)
            case ast.Call(args=arguments) if _is_call(expression, "Send"):
                return self._names(arguments[0] if arguments else _keywords(expression)["node"])
            case ast.Name(id=variable) if isinstance(held := self._constant(variable), str):
                return [held]
        raise _Computed

    def _constant(self, variable: str) -> object:
        """A global such as `END`, or a variable of the enclosing function."""
        try:
            outer = inspect.getclosurevars(self._function)
        except ValueError:  # one of them is not set yet
            return None
        return {**outer.globals, **outer.nonlocals}.get(variable)


def _cases(code: Any, condition: str) -> Iterator[tuple[ast.expr, str]]:
    """Each expression that the code can return, with the condition around it."""
    match code:
        case list():
            for statement in code:
                yield from _cases(statement, condition)
        case ast.If() | ast.IfExp():
            yield from _cases(code.body, plain(f"if {ast.unparse(code.test)}", WIDTH))
            yield from _cases(code.orelse, _OTHERWISE)
        case ast.match_case():
            yield from _cases(code.body, plain(f"case {ast.unparse(code.pattern)}", WIDTH))
        case ast.ExceptHandler():
            yield from _cases(code.body, "on error")
        case ast.Return():
            yield from _cases(code.value, condition)
        case ast.expr():
            yield code, condition
        case ast.For() | ast.While() | ast.With() | ast.Try() | ast.Match():
            parts = ast.iter_child_nodes(code)
            yield from _cases([part for part in parts if not isinstance(part, ast.expr)], condition)


def _parse(function: Any) -> ast.AST | None:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    try:  # linecache has a notebook's cells, but reads only what Python itself would
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if not source or "\0" in source:
            source = read_text(Path(code.co_filename))
        found = _functions(source).get((code.co_name, code.co_firstlineno), [])
    except (UsageError, SyntaxError, ValueError):
        return None
    return found[0] if len(found) == 1 else None


@lru_cache(maxsize=16)
def _functions(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    """A file's functions, by their name and first line."""
    found: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((node.name, first.lineno), []).append(node)
    return found


def _is_call(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name


def _keywords(call: Any) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords}
