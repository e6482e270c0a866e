"""Tool calling for a model that has none: a constrained list of calls, then a plain answer."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from glassloop.base import marks
from glassloop.models.replies import broken_call, is_cut_short, tool_calls, truncated, with_text
from glassloop.models.text.literals import Unreadable
from glassloop.models.text.reader import read
from glassloop.models.text.shapes import json_calls
from glassloop.models.toolbox import Toolbox

MAX_CALLS = 8
"""In one list. Without a bound, a small model can go on listing until its window is full."""


def calls_schema(tools: Toolbox, names: Iterable[str], *, at_least: int = 0) -> dict[str, Any]:
    """The JSON schema of a list of calls."""
    choices, definitions = [], {}
    for number, name in enumerate(names):
        arguments = {"type": "object", "properties": {}, **tools.schema(name)}
        if '"$ref"' in (text := json.dumps(arguments)):
            # References are resolved from the root, so each tool's get names of their own there.
            arguments = json.loads(text.replace('"#/$defs/', f'"#/$defs/tool{number}_'))
            for key, definition in arguments.pop("$defs", {}).items():
                definitions[f"tool{number}_{key}"] = definition
        properties = {"name": {"const": name}, "arguments": arguments}
        choices.append({"type": "object", "properties": properties, "required": list(properties)})
    schema = {"type": "array", "items": {"anyOf": choices}, "minItems": at_least}
    return {**schema, "maxItems": MAX_CALLS, **({"$defs": definitions} if definitions else {})}


def new_calls(
    raw: AIMessage, tools: Toolbox, made: Iterable[ToolCall], repeatable: Collection[str]
) -> AIMessage:
    """The listed calls as an ordinary reply, less those that were already made."""
    reply = with_text(raw, "")
    if is_cut_short(raw):
        return truncated(reply)
    try:
        found = json_calls(raw.text, 0, tools)
    except Unreadable:
        raise broken_call() from None
    # A server that does not enforce the schema may send any dialect, or just an answer.
    listed = found.calls if found else read(str(raw.text), tools).calls
    seen = [_identity(call, tools) for call in made]
    calls = []
    for call in [*raw.tool_calls, *tool_calls(listed, tools)]:
        if call["name"] in repeatable or _identity(call, tools) not in seen:
            seen.append(_identity(call, tools))
            calls.append(call)
    return reply.model_copy(update={"tool_calls": calls})


def calls_made(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls that have run since the last question."""
    made: list[ToolCall] = []
    skipped = set()
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            break
        if isinstance(message, ToolMessage) and message.response_metadata.get(marks.NOT_RUN):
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
