"""Where a function routes to when it does not declare that, as far as its source says."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

Names = list[str] | None
"""Names of nodes. None where they are computed, and so could be any."""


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


def makes_sends(router: Any) -> bool:
    return any(_is_call(node, "Send") for node in _Source(router).walk())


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
            case ast.Name(id=variable) if isinstance(name := self._constant(variable), str):
                return [name]
        raise _Computed

    def _constant(self, variable: str) -> object:
        """A global such as `END`, or a variable of the enclosing function."""
        try:
            outer = inspect.getclosurevars(self._function)
        except ValueError:  # one of them is not set yet
            return None
        return {**outer.globals, **outer.nonlocals}.get(variable)


def _parse(function: Any) -> ast.AST | None:
    try:
        if function.__name__ != "<lambda>":
            return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        lines, _ = inspect.findsource(function)
        tree = ast.parse("".join(lines))
    except (OSError, SyntaxError, IndexError):
        return None
    line = function.__code__.co_firstlineno
    found = [n for n in ast.walk(tree) if isinstance(n, ast.Lambda) and n.lineno == line]
    return found[0] if len(found) == 1 else None


def _is_call(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name


def _keywords(call: Any) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords}
