"""What a function's code says, without running it: what it returns, when, and what it can name."""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text
from glassloop.base.upstream.drawing import TaskFunction
from glassloop.diagrams.conditions import When, condition
from glassloop.tools.loading import is_library

MAX_EXPRESSIONS = 300
"""How many are read for one result. The ways through helpers can multiply at each level."""
_FRAMEWORKS = ("glassloop", "langchain", "langchain_core", "langgraph")
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Source:
    """A function, method, partial or callable object. Anything else is a source with no code."""

    def __init__(self, given: Any, caller: "Source | None" = None) -> None:
        self.function, self.scope = _opened(given)
        self.callers: tuple[Any, ...] = (*caller.callers, caller.function) if caller else ()
        self.arguments: dict[str, Expression] = {}
        self.package = str(getattr(self.function, "__module__", "")).partition(".")[0]
        self.is_framework = self.package in _FRAMEWORKS

    def helper(self, called: Any) -> "Source | None":
        """The source of what this function calls, if that is the same project's."""
        found = Source(called, self)
        if not found.function or found.function in found.callers or found.is_framework:
            return None
        is_own = found.package == self.package or not is_library(found.function.__globals__)
        return found if is_own else None

    @functools.cached_property
    def syntax(self) -> dict[ast.AST, When]:
        """All of its syntax, less that of functions inside it, with the conditions around each."""
        body = getattr(self.function and _parse(self.function), "body", None)
        if isinstance(body, ast.expr):
            body = [ast.Return(body)]
        elif body and _runs_off(body):
            body = [*body, ast.Return(None)]
        try:
            return {part: when for line in body or () for part, when in _walk(line, ())}
        except RecursionError:  # nested too deeply to read
            return {}

    def returns(self) -> list["Expression"]:
        """What follows each `return`, with None for running off the function's end."""
        return [
            Expression(part.value or ast.Constant(None), self, when)
            for part, when in self.syntax.items()
            if isinstance(part, ast.Return)
        ]

    def returned(self) -> list["Expression"]:
        """Each expression that the function can give back."""
        return [option for one in self.returns() for option in one.alternatives()]

    def assigned(self, variable: str) -> list["Expression"]:
        """All that is put in a local variable or a parameter. Nothing, if some of it is unknown."""
        found, stores = [], 0
        for part, when in self.syntax.items():
            match part:
                case ast.Name(id=name, ctx=ast.Store()) if name == variable:
                    stores += 1
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=value)
                    | ast.AugAssign(target=ast.Name(id=name), value=value)
                ) if name == variable:
                    stores -= 1
                    found += [Expression(value, self, when)] if value else []
                case ast.Call(ast.Attribute(ast.Name(id=name), "append" | "extend"), [value]):
                    found += [Expression(value, self, when)] if name == variable else []
        if self.function and variable in inspect.signature(self.function).parameters:
            if variable not in self.arguments:
                return []
            found.append(self.arguments[variable])
        return [] if stores or variable in self.scope else found


class Expression(NamedTuple):
    syntax: ast.expr
    source: Source
    when: When

    def part(self, syntax: ast.expr) -> "Expression":
        return Expression(syntax, self.source, self.source.syntax.get(syntax, ())).under(self.when)

    def under(self, when: When) -> "Expression":
        return self._replace(when=tuple(dict.fromkeys([*when, *self.when])))

    def alternatives(self, seen: set[object] | None = None) -> Iterator["Expression"]:
        """What this can stand for, through conditions, variables and the helpers that it calls."""
        seen = set() if seen is None else seen
        if (self.syntax, self.source) in seen:
            return
        seen.add((self.syntax, self.source))
        options: list[Expression] = []
        match self.syntax:
            case ast.IfExp(body=one, orelse=other):
                options = [self.part(one), self.part(other)]
            case ast.Await(value=value):
                options = [self.part(value)]
            case ast.Name(id=variable):
                options = self.source.assigned(variable)
            case ast.Call() if len(seen) > MAX_EXPRESSIONS:
                pass
            case ast.Call() as call if helper := self.source.helper(self.part(call.func).value()):
                helper.arguments = self._arguments(call, helper)
                options = helper.returns()
        for option in options:
            yield from option.under(self.when).alternatives(seen)
        if not options:
            yield self

    def value(self) -> Any:
        """The value of a literal, or of a name such as `END` or `self.next`. Otherwise None."""
        match self.syntax:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self.source.scope.get(name)
            case ast.Attribute(value=owner, attr=name):
                return attribute(self.part(owner).value(), name)
        return None

    def calls(self, name: str) -> bool:
        call = self.syntax
        return isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == name

    def argument(self, keyword: str) -> "Expression | None":
        given = (one for one in getattr(self.syntax, "keywords", ()) if one.arg == keyword)
        return next((self.part(one.value) for one in given), None)

    def _arguments(self, call: ast.Call, helper: Source) -> dict[str, "Expression"]:
        assert helper.function
        names = list(inspect.signature(helper.function).parameters)
        skipped = isinstance(self.part(call.func).value(), MethodType)
        given = dict(zip(names[skipped:], call.args, strict=False))
        given |= {one.arg: one.value for one in call.keywords if one.arg}
        for name in given:
            helper.scope.pop(name, None)  # its default
        return {name: self.part(value) for name, value in given.items()}


def attribute(owner: Any, name: str) -> Any:
    """An attribute or None, for which no property or `__getattr__` of the user's is run."""
    found = inspect.getattr_static(owner, name, None)
    is_enum = isinstance(owner, Enum) or (isinstance(owner, type) and issubclass(owner, Enum))
    if is_enum or isinstance(found, staticmethod | classmethod):
        return getattr(owner, name, None)
    is_method = inspect.isfunction(found) and found is getattr(type(owner), name, None)
    return MethodType(found, owner) if is_method else found


def _opened(given: Any) -> tuple[FunctionType | None, dict[str, Any]]:
    """The plain function behind a callable, and the values of the names that it does not set."""
    args: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}
    given = given.func if isinstance(given, TaskFunction) else given
    if isinstance(given, functools.partial):
        given, args, keywords = given.func, given.args, given.keywords
    if not isinstance(given, type) and inspect.ismethod(call := attribute(given, "__call__")):
        given = call
    if inspect.ismethod(given):
        given, args = given.__func__, (given.__self__, *args)
    function = inspect.unwrap(given) if inspect.isroutine(given) else None
    if not inspect.isfunction(function):
        return None, {}
    code = function.__code__
    local = {*code.co_varnames, *code.co_cellvars}
    scope = {name: value for name, value in function.__globals__.items() if name not in local}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not set yet
            scope[name] = cell.cell_contents
    parameters = inspect.signature(function).parameters
    scope |= {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    return function, {**scope, **dict(zip(parameters, args, strict=False)), **keywords}


def _walk(syntax: ast.AST, when: When) -> Iterator[tuple[ast.AST, When]]:
    yield syntax, when
    if isinstance(syntax, _FUNCTIONS):
        return
    words = condition(syntax)
    body = getattr(syntax, "body", None) if words else None
    for part in ast.iter_child_nodes(syntax):
        is_inside = part is body or (isinstance(body, list) and part in body)
        yield from _walk(part, (*when, words) if is_inside else when)


def _runs_off(body: list[ast.stmt]) -> bool:
    """Whether code plainly can end with no `return`. A final `elif` is taken to cover the rest."""
    match body[-1]:
        case ast.If(orelse=rest):
            return not rest
    return isinstance(body[-1], ast.Expr | ast.Assign | ast.Pass)


def _parse(function: FunctionType) -> ast.AST | None:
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


@functools.lru_cache(maxsize=16)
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
