"""The tools of a request, as names and JSON schemas."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs

from glassloop.models.arguments import Schema, fit
from glassloop.models.request import Tool


def tool_name(tool: Any) -> str | None:
    """The name of a tool in any provider's format. None for a provider's built-in tool."""
    if not isinstance(tool, Mapping):
        return getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if tool.get("type") not in (None, "function", "custom", "object"):
        return None
    inner = tool.get("function") or tool.get("toolSpec") or tool
    name: str | None = inner.get("name") or inner.get("title")
    return name


class Toolbox:
    """Converts each tool's schema once, when it is first needed."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {name: tool for tool in tools if (name := tool_name(tool))}
        self._functions: dict[str, dict[str, Any]] = {}
        self.names = self._tools.keys()

    @classmethod
    def called_in(cls, messages: Sequence[BaseMessage]) -> Self:
        """The tools that a thread has used, by name alone."""
        replies = (message for message in messages if isinstance(message, AIMessage))
        names = {call["name"] for reply in replies for call in reply.tool_calls}
        return cls([{"name": name} for name in names])

    def function(self, name: str) -> dict[str, Any]:
        """A tool's `name`, `description` and `parameters`, with no references left."""
        if name not in self._functions:
            converted = convert_to_openai_tool(self._tools[name])
            function = converted.get("function", converted)
            if {"$defs", "definitions"} & set(function.get("parameters") or ()):
                function = {**function, "parameters": dereference_refs(function["parameters"])}
            self._functions[name] = function
        return self._functions[name]

    def schema(self, name: str) -> Schema:
        return (self.function(name).get("parameters") or {}) if name in self.names else {}

    def parameters(self, name: str) -> dict[str, Any]:
        return dict(self.schema(name).get("properties", {}))

    def sole_parameter(self, name: str) -> str | None:
        """The parameter that a lone value must be meant for."""
        candidates = self.schema(name).get("required") or list(self.parameters(name))
        return candidates[0] if len(candidates) == 1 else None

    def fit(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        fitted: dict[str, Any] = fit(arguments, self.schema(name))
        return fitted
