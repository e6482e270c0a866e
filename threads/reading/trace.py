"""Messages as the lines of a trace."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from glassloop.base.fates import AnsweredByPerson, Refused, before_edits, fate_of
from glassloop.base.messages import as_messages
from glassloop.base.metadata_keys import (
    CUT_SHORT,
    RECOVERED,
    SHRUNK,
    STOP_REASON,
    UNKNOWN,
    WRAP_UP_FAILED,
)
from glassloop.base.text import one_line, printable
from glassloop.threads.reading.answers import is_steered
from glassloop.threads.reading.calls import has_failed, has_run


def format_trace(messages: Iterable[Any] | Mapping[str, Any]) -> str:
    """The decision path as text, one line for each question, call, result and answer."""
    thread = messages["messages"] if isinstance(messages, Mapping) else messages
    entries = (entry for message in as_messages(list(thread)) for entry in trace_entries(message))
    return "\n".join(f"{kind:<8}{text}" for kind, text in entries)


def trace_entries(message: BaseMessage) -> Iterator[tuple[str, str]]:
    """A message's lines in a trace: their kind, and text that is safe for a terminal."""
    if isinstance(message, ToolMessage):
        yield result_kind(message), one_line(f"{message.name}: {message.text or message.content}")
    elif isinstance(message, AIMessage):
        yield from _reply_entries(message)
    elif message.type == "human":
        yield "steer" if is_steered(message) else "user", one_line(message.text)
    elif message.type != "remove":
        yield message.type[:7], one_line(message.text)


def result_kind(result: ToolMessage) -> str:
    """A call's fate in a word."""
    if has_run(result):
        return "error" if has_failed(result) else "result"
    match fate_of(result):
        case AnsweredByPerson():
            return "person"
        case Refused("unknown_tool" | "invalid_arguments"):  # the model's own mistake
            return "error"
    return "unknown" if UNKNOWN in result.response_metadata else "not run"


def call_text(call: Mapping[str, Any]) -> str:
    """A call as Python would spell it: whole, on one line, and safe for a terminal."""
    pairs = (
        f"{key}={json.dumps(item, ensure_ascii=False, default=str)}"
        for key, item in call["args"].items()
    )
    return printable(f"{call['name']}({', '.join(pairs)})").replace("\n", " ")


def _reply_entries(reply: AIMessage) -> Iterator[tuple[str, str]]:
    metadata, originals = reply.response_metadata, before_edits(reply)
    if SHRUNK in metadata:
        yield "note", one_line(metadata[SHRUNK])
    if STOP_REASON in metadata:
        yield "stop", one_line(metadata[STOP_REASON])
    if cause := metadata.get(WRAP_UP_FAILED):
        yield "note", one_line(f"The wrap-up failed: {cause}")
    if reply.text.strip():
        kind = "cut" if CUT_SHORT in metadata else "says" if reply.tool_calls else "answer"
        yield kind, one_line(reply.text)
    how = f"  [recovered: {metadata[RECOVERED]}]" if RECOVERED in metadata else ""
    for call in reply.tool_calls:
        yield "call", one_line(call_text(originals.get(call["id"], call))) + how
        if call["id"] in originals:
            yield "edit", call_text(call)
