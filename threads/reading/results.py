"""Reading a finished turn: its answer, and the way there."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from glassloop.base.messages import as_messages, last_round
from glassloop.base.metadata_keys import RECOVERED, RETURN_DIRECT, SHRUNK, STOP_REASON
from glassloop.base.text import one_line


def final_answer(result: Mapping[str, Any]) -> str:
    """The answer of the latest turn as text. It is empty while the turn is unfinished."""
    result = getattr(result, "value", result)  # the form of `invoke(..., version="v2")`
    messages = result.get("messages") or []
    reason = result.get("stop_reason", "done")
    if reason is None or not messages:
        return ""
    if reason == "return_direct":
        results = last_round(messages, skip_text=True)[1]
        direct = [r for r in results if RETURN_DIRECT in r.response_metadata]
        return "\n".join(r.text for r in direct or results[-1:])
    if (structured := result.get("structured_response")) is not None:
        from pydantic_core import to_json

        return to_json(structured, fallback=str).decode()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return str(message.text)
        if message.type == "human" and result.get("step_count") == 0:
            break  # a node ended the turn before any reply, and what is left is an earlier turn's
        if isinstance(message, ToolMessage) and RETURN_DIRECT in message.response_metadata:
            return str(message.text)
    return ""


def format_trace(messages: Iterable[Any] | Mapping[str, Any]) -> str:
    """The decision path as text, one line for each question, call, result and answer."""
    thread = messages["messages"] if isinstance(messages, Mapping) else messages
    entries = (entry for message in as_messages(list(thread)) for entry in trace_entries(message))
    return "\n".join(f"{kind:<8}{text}" for kind, text in entries)


def trace_entries(message: BaseMessage) -> Iterator[tuple[str, str]]:
    """A message's lines in a trace: their kind, and text that is safe for a terminal."""
    metadata = message.response_metadata
    if isinstance(message, ToolMessage):
        kind = "error" if message.status == "error" else "result"
        yield kind, one_line(f"{message.name}: {message.text or message.content}")
    elif isinstance(message, AIMessage):
        if SHRUNK in metadata:
            yield "note", one_line(metadata[SHRUNK])
        if STOP_REASON in metadata:
            yield "stop", one_line(metadata[STOP_REASON])
        if message.text.strip():
            yield "says" if message.tool_calls else "answer", one_line(message.text)
        how = f"  [recovered: {metadata[RECOVERED]}]" if RECOVERED in metadata else ""
        for call in message.tool_calls:
            yield "call", call_text(call) + how
    elif message.type != "remove":
        yield "user" if message.type == "human" else message.type[:7], one_line(message.text)


def call_text(call: ToolCall) -> str:
    """A call as Python would spell it, on one line."""
    pairs = (
        f"{key}={json.dumps(item, ensure_ascii=False, default=str)}"
        for key, item in call["args"].items()
    )
    return one_line(f"{call['name']}({', '.join(pairs)})")
