"""The calls of a streamed reply, as the model wrote them.

LangChain closes the JSON of a call that was cut off, so half an argument would run. And it makes
a call of each chunk that has no index. Its model cache keeps the reply as it is then, so the calls
as written go into the reply's metadata, where a reply from the cache has them too.
"""

import json
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCallChunk
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.outputs import LLMResult

_WRITTEN = "calls_as_written"


class StreamedCalls(BaseCallbackHandler):
    """Collects the chunks of each reply's calls, and at its end puts its calls right."""

    run_inline = True

    def __init__(self) -> None:
        self._chunks: dict[UUID, list[ToolCallChunk]] = {}

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """For a handler without this, LangChain writes the whole thread out as text."""

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if pieces := getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            if run_id not in self._chunks:
                # This ends up in `response_metadata`, and no stream shows it.
                written = self._chunks[run_id] = []
                chunk.generation_info = {**(chunk.generation_info or {}), _WRITTEN: written}
            self._chunks[run_id] += pieces

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        generation = response.generations[0][0]
        if not isinstance(reply := getattr(generation, "message", None), AIMessage):
            return
        (generation.generation_info or {}).pop(_WRITTEN, None)
        cached = reply.response_metadata.pop(_WRITTEN, [])
        calls = [(call, _arguments(call)) for call in _joined(self._chunks.pop(run_id, cached))]
        if calls and (
            len(calls) < len(reply.tool_calls) + len(reply.invalid_tool_calls)
            or any(arguments is None for _, arguments in calls)
        ):
            reply.tool_calls = [
                tool_call(name=call["name"] or "", args=arguments, id=call["id"])
                for call, arguments in calls
                if arguments is not None
            ]
            reply.invalid_tool_calls = [
                invalid_tool_call(name=call["name"], args=call["args"], id=call["id"])
                for call, arguments in calls
                if arguments is None
            ]


def _joined(chunks: list[ToolCallChunk]) -> list[ToolCallChunk]:
    """One chunk for each call. Some servers give no index, and some give every call the same."""
    calls: list[ToolCallChunk] = []
    latest: dict[int | None, ToolCallChunk] = {}
    for chunk in chunks:
        call = latest.get(chunk["index"]) if chunk["index"] is not None or not calls else calls[-1]
        has_other_id = call and call["id"] and chunk["id"] and call["id"] != chunk["id"]
        if call is None or has_other_id or (chunk["index"] is None and chunk["name"]):
            latest[chunk["index"]] = chunk.copy()
            calls.append(latest[chunk["index"]])
            continue
        call["args"] = (call["args"] or "") + (chunk["args"] or "")
        call["name"], call["id"] = call["name"] or chunk["name"], call["id"] or chunk["id"]
    return calls


def _arguments(call: ToolCallChunk) -> dict[str, Any] | None:
    """None unless they are one whole JSON object."""
    try:
        arguments = json.loads(call["args"] or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None
