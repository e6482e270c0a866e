"""What a node's code can get at, itself or through its helpers: graphs, models, tasks, pauses."""

import dis
import inspect
from collections.abc import Iterator
from itertools import islice
from types import CodeType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableSequence
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import interrupt

from glassloop.base.upstream.drawing import Compiled, TaskFunction, body_of, unwrapped
from glassloop.diagrams.source import Source, attribute
from glassloop.tools.loading import is_library

MAX_STEPS = 3
"""How far attributes and items are followed from a name, as in `self.agents["a"].graph`."""
MAX_ITEMS = 100
_MEMBERS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "IMPORT_FROM"}
_RUNS = {"invoke", "ainvoke", "stream", "astream", "batch", "abatch", "astream_events"}
_MAKERS = {"StateGraph", "create_agent", "create_react_agent", "build_graph"}


class Reach:
    """All that a node or a tool names, and that the project's functions among those name."""

    def __init__(self, runnable: Any) -> None:
        self._words: set[str] = set()
        self._direct = dict(_steps("", runnable))
        self._values: list[tuple[str, Any]] = []
        sources = [Source(body_of(step)) for step in self._direct.values()]
        seen = set()
        for source in sources:
            key = (source.function, id(source.scope.get("self")))
            if source.function and key not in seen:
                seen.add(key)
                sources += self._read(source, source.function.__code__)

    def _read(self, source: Source, code: CodeType) -> list[Source]:
        """Take in what one function names, and give the helpers among that."""
        variables, members = _names(code)
        steps = 0 if source.is_framework else MAX_STEPS
        used = [
            found
            for name in sorted(variables & source.scope.keys())
            for found in _held(name, source.scope[name], members, steps)
        ]
        self._words |= variables | members
        self._values += used
        self._direct |= used if not source.callers else ()
        return [helper for _, value in used if steps and (helper := source.helper(value))]

    @property
    def graphs(self) -> dict[Compiled, str]:
        """The graphs that it runs, each with what its code calls it."""
        named = [*(self._values if self._words & _RUNS else ()), *self._direct.items()]
        return {value: name for name, value in named if isinstance(value, Pregel)}

    @property
    def builds_a_graph(self) -> bool:
        is_builder = any(isinstance(value, StateGraph) for _, value in self._values)
        return bool(self._words & _RUNS) and (is_builder or bool(self._words & _MAKERS))

    @property
    def calls_a_model(self) -> bool:
        has_model = any(isinstance(value, BaseChatModel) for _, value in self._values)
        return has_model and bool(self._words & _RUNS)

    @property
    def tasks(self) -> list[str]:
        found = (value for _, value in self._values if isinstance(value, TaskFunction))
        return sorted({getattr(task, "__name__", "(unnamed)") for task in found})

    @property
    def interrupts(self) -> bool:
        return any(value is interrupt for _, value in self._values)


def _names(code: CodeType) -> tuple[set[str], set[str]]:
    """The variables that some code reads, and its attributes and strings, which may be keys."""
    variables, members = {*code.co_freevars, *code.co_varnames, *code.co_cellvars}, set()
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            inner_variables, inner_members = _names(step.argval)
            variables |= inner_variables
            members |= inner_members
        elif step.opname == "LOAD_GLOBAL":
            variables.add(step.argval)
        elif step.opname in _MEMBERS and isinstance(step.argval, str):
            members.add(step.argval)
    return variables, members


def _steps(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A value without its wrappers, or each step of a `|` pipe."""
    if isinstance(value := unwrapped(value), RunnableSequence):
        for number, step in enumerate(value.steps):
            yield from _steps(f"{name}.steps[{number}]", step)
    else:
        yield name, value


def _held(name: str, value: Any, words: set[str], steps: int) -> Iterator[tuple[str, Any]]:
    """A value, and whatever in it some code with these words could mean."""
    if value is None:
        return
    if inspect.ismethod(value) and isinstance(value.__self__, Runnable):
        value = value.__self__
    yield from _steps(name, value)
    if not steps or isinstance(value, Runnable | StateGraph | str | float | int):
        return
    inside: dict[str, Any]
    if isinstance(value, dict):
        keys = [key for key in words if key in value] or islice(value, MAX_ITEMS)
        inside = {f"{name}[{key!r}]": value[key] for key in keys}
    elif isinstance(value, list | tuple):
        inside = {f"{name}[{index}]": item for index, item in enumerate(value[:MAX_ITEMS])}
    elif inspect.isroutine(value) or (inspect.ismodule(value) and is_library(vars(value))):
        return
    else:
        inside = {f"{name}.{word}": attribute(value, word) for word in words if word.isidentifier()}
    for path in sorted(inside):
        yield from _held(path, inside[path], words, steps - 1)
