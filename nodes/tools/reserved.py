"""Parameters whose names LangChain takes for its own, so that a model's value would not arrive."""

from collections.abc import Iterator
from typing import Any, Self, get_args, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig, run_in_executor
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools.base import get_all_basemodel_annotations

from glassloop.base.errors import UsageError

_INJECTED = {"runtime", "callbacks", "run_manager"}
_RENAMED = {"v__args", "v__kwargs"}
"""What a function's `args` and `kwargs` become in its schema."""


class VerbatimTool(StructuredTool):
    """Its function gets the arguments and nothing else, so one of them may be named `config`."""

    @classmethod
    def like(cls, tool: BaseTool, **changes: Any) -> Self:
        return cls(**{name: getattr(tool, name) for name in cls.model_fields} | changes)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self.func:
            raise NotImplementedError(f"{self.name} is async. Call it with ainvoke.")
        return self.func(*args, **kwargs)

    async def _arun(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self.coroutine:
            return await run_in_executor(None, lambda: self._run(*args, **kwargs))
        return await self.coroutine(*args, **kwargs)


def with_every_argument(tool: BaseTool) -> BaseTool:
    """The tool, or a copy that gets its `config` too. One that would lose a value is refused."""
    schema = tool.args_schema or tool.get_input_schema()
    fields = schema.get("properties") if isinstance(schema, dict) else _hints(schema)
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    names = {*(fields or ()), *_hints(function)}
    if names.isdisjoint({"config", *_INJECTED, *_RENAMED}) or isinstance(tool, VerbatimTool):
        return tool

    hints = get_type_hints(function, include_extras=True) if function else {}
    if isinstance(schema, type):
        hints = get_all_basemodel_annotations(schema) | hints
    lost = {name.removeprefix("v__") for name in names & _RENAMED}
    lost |= {name for name in _INJECTED & {*hints} if _is_data(hints[name])}
    hides_config = isinstance(tool, StructuredTool) and "config" in (fields or ())
    if hides_config and (hints.get("config", Any) is Any or _is_data(hints["config"])):
        wants_the_run = RunnableConfig in hints.values() or "callbacks" in hints
        if type(tool) is StructuredTool and not (lost or wants_the_run):
            return VerbatimTool.like(tool)
        lost = lost or {"config"}
    if lost:
        raise UsageError(
            f"The parameter {min(lost)!r} of {tool.name} has a name that LangChain reserves, so "
            "the model's value would never arrive. Rename it."
        )
    return tool


def _hints(owner: object) -> dict[str, Any]:
    """The names that a schema or a function declares. Their types are costly to resolve."""
    return getattr(owner, "model_fields", None) or getattr(owner, "__annotations__", {})


def _is_data(hint: Any) -> bool:
    """Whether a parameter of this type is the model's to fill, rather than LangChain's."""
    modules = (kind.__module__ for kind in _kinds_in(hint))
    return hint not in (Any, object) and not any(
        module.startswith(("langchain", "langgraph")) for module in modules
    )


def _kinds_in(hint: Any) -> Iterator[type]:
    origin = get_origin(hint) or hint
    yield from (origin if isinstance(origin, type) else type(origin)).__mro__
    for argument in get_args(hint):
        yield from _kinds_in(argument)
