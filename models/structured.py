"""`response_format`: asking a model for a value of a given shape, and reading it."""

import dataclasses
import json
import re
import types
import typing
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

import typing_extensions
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel, TypeAdapter, ValidationError

from glassloop.base.errors import UsageError
from glassloop.base.failures import malformed
from glassloop.base.io import Io
from glassloop.base.metadata_keys import STOP_REASON
from glassloop.base.schemas import json_schema_faults, pydantic_faults
from glassloop.models.replies import final_text
from glassloop.models.request import Reply, Request

MAX_RETRIES = 2
"""Times that a missing or invalid result is asked for again."""


class Shape:
    """One schema that a result may have: pydantic, dataclass, `TypedDict` or JSON schema."""

    def __init__(self, schema: Any, instructions: str = "", name: str | None = None) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        if is_model or dataclasses.is_dataclass(schema) or typing_extensions.is_typeddict(schema):
            self._adapter = TypeAdapter(_for_pydantic(schema))
        elif not isinstance(schema, dict):
            raise UsageError(
                "response_format must be a pydantic model, a dataclass, a TypedDict or a JSON "
                f"schema, not {schema!r}."
            )
        self.json_schema: dict[str, Any] = self._adapter.json_schema() if self._adapter else schema
        title = getattr(schema, "__name__", None) or self.json_schema.get("title", "Response")
        self.name = name or re.sub(r"[^\w-]", "_", title)
        about = self.json_schema.get("description", "Give the final answer by calling this.")
        self.tool = StructuredTool(
            name=self.name,
            description=f"{about}\n{instructions}".strip(),
            args_schema=self.json_schema,
        )

    def parse(self, data: Any) -> Any:
        """The result as the user's type. A `ValueError` names each field at fault."""
        if self._adapter is None:
            if faults := json_schema_faults(self.json_schema, data):
                raise ValueError(faults)
            return data
        try:
            return self._adapter.validate_python(data)
        except ValidationError as error:
            raise ValueError(pydantic_faults(error)) from error


@dataclasses.dataclass
class Output:
    """How a structured result is asked for: natively, through a tool, or as the model allows."""

    schema: Any
    shapes: Sequence[Shape]
    mode: Literal["auto", "native", "tool"] = "auto"
    instructions: str = ""

    @classmethod
    def of(cls, response_format: Any) -> "Output | None":
        """From a schema, a union of schemas, or `(instructions, schema)`."""
        if response_format is None or isinstance(response_format, Output):
            return response_format
        is_pair = isinstance(response_format, tuple)
        instructions, schema = response_format if is_pair else ("", response_format)
        if typing.get_origin(schema) in (typing.Union, types.UnionType):
            return cls(
                schema, [Shape(one, instructions) for one in typing.get_args(schema)], "tool"
            )
        return cls(schema, [Shape(schema, instructions)], "auto", instructions)

    @classmethod
    def by_method(cls, schema: Any, method: str | None = None, **_: Any) -> "Output":
        """From the arguments of `with_structured_output`, whose schema may describe a function."""
        if isinstance(schema, dict) and ("function" in schema or "parameters" in schema):
            schema = convert_to_json_schema(schema)
        output = typing.cast(Output, cls.of(schema))
        return dataclasses.replace(output, mode="tool") if method == "function_calling" else output

    async def added_to(
        self, request: Request, can_be_native: Callable[[Request, Io], Awaitable[bool]], io: Io
    ) -> tuple[Request, bool]:
        """The request with the schema, and whether the model is held to that natively."""
        if self.mode == "native" or (self.mode == "auto" and await can_be_native(request, io)):
            settings = {**self.native_settings(), **request.settings}
            notes = [request.note, self.instructions] if request.wrap_up else [request.note]
            note = "\n\n".join(filter(None, notes)) or self.instructions or None
            return dataclasses.replace(request, settings=settings, note=note), True
        tools = [*request.tools, *(shape.tool for shape in self.shapes)]
        choice = self.shapes[0].name if request.wrap_up and len(self.shapes) == 1 else "any"
        return dataclasses.replace(request, tools=tools, tool_choice=choice), False

    def native_settings(self) -> dict[str, Any]:
        schema = {"name": self.shapes[0].name, "schema": self.shapes[0].json_schema}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}

    def read(self, message: AIMessage, *, native: bool) -> Reply:
        """Take the result from a reply, or say what the model must put right."""
        shapes = {} if native else {shape.name: shape for shape in self.shapes}
        if calls := [call for call in message.tool_calls if call["name"] in shapes]:
            return self._read_calls(message, calls, shapes[calls[0]["name"]])
        if message.tool_calls or STOP_REASON in message.response_metadata:
            return Reply([message])
        try:
            return Reply([message], result=self._parse_text(final_text(message)))
        except ValueError as fault:
            if native:
                return Reply([message], correction=self.complain(fault, message, []))
        names = " or ".join(shapes)
        return Reply([message], correction=f"Give your final answer by calling {names}.")

    def complain(self, fault: ValueError, message: AIMessage, calls: list[ToolCall]) -> str:
        """What the model is told about an invalid result."""
        return f"Error: the result does not fit its schema.\n{fault}\nGive it again, corrected."

    def confirm(self, result: Any) -> str:
        """What the thread records for a valid call of the output tool."""
        return f"Returning structured response: {result}"

    def _read_calls(self, message: AIMessage, calls: list[ToolCall], shape: Shape) -> Reply:
        try:
            if len(calls) > 1:
                raise ValueError(f"There are {len(calls)} results, but only one is wanted.")
            result = shape.parse(calls[0]["args"])
        except ValueError as fault:
            text = self.complain(fault, message, calls)
            refusals: list[BaseMessage] = [malformed(call, text) for call in calls]
            return Reply([message, *refusals], correction=text)
        receipt = ToolMessage(self.confirm(result), tool_call_id=calls[0]["id"], name=shape.name)
        return Reply([message, receipt], result=result)

    def _parse_text(self, text: str) -> Any:
        if len(self.shapes) > 1:
            raise ValueError("Only a call can say which schema is meant.")
        fenced = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.S)
        try:
            data = json.loads(fenced[1] if fenced else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The reply is not JSON: {error}") from error
        return self.shapes[0].parse(data)


def _for_pydantic(hint: Any, outer: tuple[Any, ...] = ()) -> Any:
    """Rebuild each `typing.TypedDict` in a type, since pydantic refuses them on Python 3.11."""
    if typing.is_typeddict(hint):
        if hint in outer:
            return dict[str, Any]
        fields = {}
        for key, field in typing.get_type_hints(hint, include_extras=True).items():
            is_marked = typing.get_origin(field) in (typing.Required, typing.NotRequired)
            field = _for_pydantic(field, (*outer, hint))
            is_optional = key in hint.__optional_keys__ and not is_marked
            fields[key] = typing.NotRequired[field] if is_optional else field
        rebuilt = typing.cast(Any, typing_extensions.TypedDict)(hint.__name__, fields)
        rebuilt.__doc__ = hint.__doc__
        return rebuilt
    arguments = typing.get_args(hint)
    changed = tuple(_for_pydantic(argument, outer) for argument in arguments)
    if changed == arguments:
        return hint
    origin: Any = typing.Union if isinstance(hint, types.UnionType) else typing.get_origin(hint)
    return origin[changed if len(changed) > 1 else changed[0]]
