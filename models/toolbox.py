"""The tools of a request, as names and JSON schemas, and calls made to fit them."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage, InvalidToolCall, ToolCall
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs

from glassloop.models.request import Tool
from glassloop.models.text.literals import Unreadable, exact_value

Schema = Mapping[str, Any]

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,100}")
_STUCK_MARKUP = re.compile(
    r"""<\|(?:channel|constrain)\|>\w*+ | <[^<>\s=]++> | \[(?:TOOL_CALLS|ARGS)\]
      | \A(?:functions\.|default_api\.|call:) | (?:\.call|:\d++|\(\))\Z""",
    re.VERBOSE,
)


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

    def is_nullable(self, name: str, parameter: str) -> bool:
        takers = _taking(None, list(_choices(self.parameters(name).get(parameter))))
        return any("type" in taker for taker in takers)

    def with_defaults(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool will get them, for comparing two calls."""
        schemas = self.parameters(name).items()
        return {
            k: s["default"] for k, s in schemas if isinstance(s, dict) and "default" in s
        } | arguments

    def meant(self, name: str) -> str:
        """A tool's name, without the markup that stuck to it. Any other name stays as it is."""
        bare = name if name in self.names else _STUCK_MARKUP.sub("", name).strip()
        return bare if bare in self.names else name

    def mend(self, call: ToolCall | InvalidToolCall) -> ToolCall | None:
        """A native call, repaired where it has one meaning. None if its arguments have none."""
        name, given = self.meant(call["name"] or ""), call["args"] or ""
        if isinstance(given, str):
            given = next(_decoded(given.strip() or "{}"), "")
        if not name or not isinstance(given, dict):
            return None
        return {"name": name, "args": self.fit(name, given), "id": call["id"], "type": "tool_call"}

    def fit(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        fitted: dict[str, Any] = _fit(arguments, self.schema(name))
        return fitted


def _fit(value: Any, schema: Any) -> Any:
    """The value in the type that the schema asks for, or as it is for validation to judge."""
    if not schema:
        return value
    choices = list(_choices(schema))
    if not _taking(value, choices):
        value = next((other for other in _readings(value) if _taking(other, choices)), value)
    if not isinstance(value, dict | list) or len(takers := _taking(value, choices)) != 1:
        return value
    [shape] = takers
    if isinstance(value, dict):
        known, others = shape.get("properties", {}), shape.get("additionalProperties")
        blank = {key for key, item in value.items() if item == ""} - set(_required(shape))
        value = value | {key: _nothing(known.get(key)) for key in blank}
        return {key: _fit(item, known.get(key, others)) for key, item in value.items()}
    places = dict(enumerate(shape.get("prefixItems", ())))
    return [_fit(item, places.get(at, shape.get("items"))) for at, item in enumerate(value)]


def _required(shape: Schema) -> Sequence[str]:
    return names if isinstance(names := shape.get("required"), list) else ()


def _nothing(schema: Any) -> Any:
    """What `""` stands for in an optional parameter."""
    choices = list(_choices(schema))
    return next((empty for empty in ("", None, list[Any]()) if _taking(empty, choices)), "")


def _choices(schema: Any) -> Iterator[Schema]:
    """The plain schemas in a union."""
    if not isinstance(schema, Mapping):
        yield {}
    elif "type" not in schema and (union := schema.get("anyOf") or schema.get("oneOf")):
        for member in union:
            yield from _choices(member)
    elif len(schema.get("allOf", ())) == 1 and "properties" not in schema:
        yield from _choices(schema["allOf"][0])
    else:
        yield schema


def _taking(value: Any, choices: list[Schema]) -> list[Schema]:
    """The choices that take a value of this type."""
    kind = _KINDS.get(type(value))
    kinds = {kind, "number"} if kind == "integer" else {kind}
    takers = []
    for choice in choices:
        stated = choice.get("type") or [_KINDS.get(type(one)) for one in choice.get("enum", ())]
        if not stated or kinds & ({stated} if isinstance(stated, str) else set(stated)):
            takers.append(choice)
    return takers


def _readings(value: Any) -> Iterator[Any]:
    """What else the model can have meant."""
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in ("true", "false"):
            yield text.lower() == "true"
        elif _WHOLE_NUMBER.fullmatch(text):
            yield int(text)
        else:
            yield from _decoded(text)
    elif isinstance(value, float):
        yield from _whole(value)
    elif not isinstance(value, bool | None) and not _has_float(value):
        yield json.dumps(value, ensure_ascii=False, default=str)


def _has_float(value: Any) -> bool:
    """Parsing loses a float's spelling: 3.1 may have been 3.10."""
    if isinstance(value, dict | list):
        return any(map(_has_float, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)


def _whole(number: float) -> Iterator[int]:
    if number.is_integer() and abs(number) < 2**53:  # A larger float has lost digits.
        yield int(number)


def _decoded(text: str) -> Iterator[Any]:
    try:
        value = exact_value(text)
    except Unreadable:
        return
    if not isinstance(value, float):
        yield value
    elif math.isfinite(value):
        yield from (value, *_whole(value))
