"""Tool calling for a model that has none: a constrained list of calls, then a plain answer."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from glassloop.base.metadata_keys import NOT_RUN
from glassloop.models.replies import (
    BadOutput,
    broken_call,
    is_cut_short,
    tool_calls,
    truncated,
    with_calls,
    with_text,
)
from glassloop.models.text.literals import Unreadable
from glassloop.models.text.reader import read
from glassloop.models.text.shapes import json_calls
from glassloop.models.toolbox import Toolbox

MAX_CALLS = 8
"""In one list. Without a bound, a small model can go on listing until its window is full."""

_UNENFORCED = ("pattern", "minLength", "maxLength", "$ref")
"""Ollama cannot turn every one of these into a grammar. The tool's validation checks them."""


def way_out(tools: Toolbox) -> str:
    """The name of a made-up tool that means "no more calls". Small models never send `[]`."""
    name = "answer"
    while name in tools.names:
        name += "_now"
    return name


def calls_schema(tools: Toolbox, names: Iterable[str], *, must_call: bool) -> dict[str, Any]:
    """The JSON schema of a list of calls."""
    choices = []
    for name in names:
        arguments = {"type": "object", "properties": {}, **_enforceable(tools.schema(name))}
        properties = {"name": {"const": name}, "arguments": arguments}
        choices.append({"type": "object", "properties": properties, "required": list(properties)})
    items = {"anyOf": choices}
    return {"type": "array", "items": items, "minItems": int(must_call), "maxItems": MAX_CALLS}


def _enforceable(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_enforceable(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    return {
        key: _enforceable(value)
        for key, value in schema.items()
        if key not in _UNENFORCED or isinstance(value, Mapping)  # A parameter of that name.
    }


@dataclass(frozen=True)
class Repeats:
    """Tells new calls from those that this turn has already made."""

    tools: Toolbox
    made: Sequence[ToolCall]
    repeatable: Collection[str]

    def new_in_list(self, raw: AIMessage) -> AIMessage:
        """The listed calls as an ordinary reply. It has none if it is time to answer."""
        reply = with_text(raw, "")
        if is_cut_short(raw):
            return truncated(reply)
        try:
            found = json_calls(raw.text, 0, self.tools)
        except Unreadable:
            raise broken_call() from None
        # A server that does not enforce the schema may send any dialect, or just an answer.
        listed = found.calls if found else read(str(raw.text), self.tools).calls
        listed = [call for call in listed if call.name != way_out(self.tools)]
        reply = with_calls(reply, [*raw.tool_calls, *tool_calls(listed)], self.tools)
        return self._only_new(reply, reply.tool_calls)

    def new_in_answer(self, answer: AIMessage) -> AIMessage:
        """An answer may still turn out to be calls, which have to be new as well."""
        if not answer.tool_calls:
            return answer
        reply = self._only_new(answer, answer.tool_calls)
        if not reply.tool_calls:
            raise BadOutput("a call that was already made", "Answer in words. Call no tool.")
        return reply

    def _only_new(self, reply: AIMessage, calls: Iterable[ToolCall]) -> AIMessage:
        seen = [_identity(call, self.tools) for call in self.made]
        new = []
        for call in calls:
            if call["name"] in self.repeatable or _identity(call, self.tools) not in seen:
                seen.append(_identity(call, self.tools))
                new.append(call)
        return reply.model_copy(update={"tool_calls": new})


def calls_made(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls that have run since the last question."""
    made: list[ToolCall] = []
    skipped = set()
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            break
        if isinstance(message, ToolMessage) and message.response_metadata.get(NOT_RUN):
            skipped.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            made += [call for call in message.tool_calls if call["id"] not in skipped]
            skipped = set()
    return made


def _identity(call: ToolCall, tools: Toolbox) -> tuple[str, dict[str, Any]]:
    """A call with its defaults filled in: spelling one out does not make a call new."""
    defaults = {
        key: schema["default"]
        for key, schema in tools.parameters(call["name"]).items()
        if isinstance(schema, dict) and "default" in schema
    }
    return call["name"], {**defaults, **call["args"]}
