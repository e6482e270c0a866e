"""Keeping thinking and call markup out of a person's token stream.

For the length of one model call, each streaming callback handler is replaced by a `StreamFilter`
around it. The model is not wrapped, and tracers still see all that it wrote.
"""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from glassloop.base.io import Io
from glassloop.base.upstream.streams import WantsEvents, is_stream, wants_events
from glassloop.models.cutting import Line
from glassloop.models.replies import REASONING, with_text


class Sieve(Protocol):
    def feed(self, token: str) -> tuple[str, str]:
        """The answer text and the thinking that can be shown now."""


NewSieve = Callable[[], Sieve] | None
"""Makes the sieve for one reply. None hides the reply's text altogether."""


def filtered(
    config: RunnableConfig, new_sieve: NewSieve
) -> tuple[RunnableConfig, list["StreamFilter"]]:
    """A config whose streams are filtered, and the filters, which the caller has to `finish`."""
    callbacks = config.get("callbacks")
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks
    if not (streams := list(filter(is_stream, handlers or ()))):
        return config, []
    line = next((h for h in reversed(handlers or ()) if isinstance(h, Line)), None)
    filters = {id(stream): _filter_for(stream)(stream, new_sieve, line) for stream in streams}

    def swapped(handlers: Any) -> list[Any]:
        return [filters.get(id(handler), handler) for handler in handlers]

    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        callbacks.handlers = swapped(callbacks.handlers)
        callbacks.inheritable_handlers = swapped(callbacks.inheritable_handlers)
    else:
        callbacks = swapped(callbacks)
    return {**config, "callbacks": callbacks}, list(filters.values())


def _filter_for(handler: Any) -> type["StreamFilter"]:
    if wants_events(handler):
        return _EventFilter
    return _AsyncFilter if inspect.iscoroutinefunction(handler.on_llm_new_token) else StreamFilter


@dataclass
class _Run:
    """One model's reply on its way to one handler."""

    sieve: Sieve | None
    shown: list[str] = field(default_factory=list)
    streamed: bool = False
    has_calls: bool = False
    held: list[Any] = field(default_factory=list)
    """The end of the stream, which waits until the reply has been read."""

    def admit(self, text: str) -> tuple[str, str]:
        answer, thinking = self.sieve.feed(text) if self.sieve and text else ("", "")
        self.shown.append(answer)
        return answer, thinking

    def unshown(self, text: str) -> str:
        """The part of the final text that has not been streamed."""
        shown = "".join(self.shown)
        if text.startswith(shown):
            return text[len(shown) :]
        return text.lstrip().removeprefix(shown.strip())


class StreamFilter:
    """Passes on every callback, but for a reply's tokens and its end."""

    def __init__(self, handler: Any, new_sieve: NewSieve, line: Line | None = None) -> None:
        self._handler, self._line = handler, line or Line()
        self._new_sieve = new_sieve
        self._runs: dict[UUID, _Run] = {}
        self._ends: list[tuple[LLMResult, dict[str, Any]]] = []

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(self._handler, name)  # two are read for each token
        return found

    # A model streams only for a handler whose class has these two.
    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    def tap_output_aiter(self, run_id: UUID, output: Any) -> Any:
        return output

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **ids: Any) -> Any:
        self._line.check()
        if not isinstance(chunk, ChatGenerationChunk):
            chunk = _generation(AIMessageChunk(content=token))
        run, raw = self._run(ids), cast(AIMessageChunk, chunk.message)
        text = raw.content if isinstance(raw.content, str) else raw.text
        piece, (answer, thinking) = raw, run.admit(text)
        if answer != text:
            piece = cast(AIMessageChunk, with_text(piece, answer))
        if thinking:
            piece.additional_kwargs = {**piece.additional_kwargs, REASONING: thinking}
        run.streamed, self._line.reply_id = True, raw.id
        run.has_calls |= bool(piece.tool_call_chunks)
        if piece.chunk_position == "last":
            run.held.append(piece)
        elif piece is raw or _says_something(piece):
            chunk = chunk if piece is raw else _generation(piece)
            return self._handler.on_llm_new_token(answer, chunk=chunk, **ids)
        return None

    def on_llm_end(self, response: LLMResult, **ids: Any) -> Any:
        self._ends.append((response, ids))

    async def finish(self, reply: AIMessage | None, io: Io) -> None:
        """Show what was held back of the clean reply, and end the model's run with that reply."""
        if self._line.is_given_up:
            return
        for number, (response, ids) in enumerate(self._ends, 1):
            first = next(iter(response.generations[0]), None) if response.generations else None
            if isinstance(first, ChatGeneration) and isinstance(first.message, AIMessage):
                raw = first.message
                # An opaque runnable may have called other models before the one that replied.
                final = raw if number < len(self._ends) else reply or _blank(raw)
                final.id = final.id or raw.id
                for name, payload, extras in self._closing(self._run(ids), final):
                    await self._send(io, name, payload, **extras, **ids)
                generations = [[ChatGeneration(message=final)]]
                response = response.model_copy(update={"generations": generations})
            await self._send(io, "on_llm_end", response, **ids)

    def _closing(self, run: _Run, reply: AIMessage) -> list[tuple[str, Any, dict[str, Any]]]:
        if not run.streamed:
            return []
        calls = [
            tool_call_chunk(
                name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=at
            )
            for at, call in enumerate(() if run.has_calls else reply.tool_calls)
        ]
        pieces = list(run.held)
        if (rest := run.unshown(reply.text)) or calls or not pieces:
            pieces = [piece.model_copy(update={"chunk_position": None}) for piece in pieces]
            pieces.append(
                AIMessageChunk(
                    content=rest, id=reply.id, tool_call_chunks=calls, chunk_position="last"
                )
            )
        return [("on_llm_new_token", p.text, {"chunk": _generation(p)}) for p in pieces]

    def _run(self, ids: dict[str, Any]) -> _Run:
        if not (run := self._runs.get(ids["run_id"])):
            run = self._runs[ids["run_id"]] = _Run(self._new_sieve() if self._new_sieve else None)
            if TAG_NOSTREAM not in (ids.get("tags") or ()):
                self._line.words = run.shown
        return run

    async def _send(self, io: Io, name: str, payload: Any, **kwargs: Any) -> None:
        await io.either(handle_event, ahandle_event, [self._handler], name, None, payload, **kwargs)


class _AsyncFilter(StreamFilter):
    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **ids: Any) -> None:
        if sending := super().on_llm_new_token(token, chunk=chunk, **ids):
            await sending


class _EventFilter(StreamFilter, WantsEvents):
    """For `stream_events(version="v3")`, where text comes as the deltas of a content block."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **ids: Any) -> None:
        """Tokens only repeat the events."""

    def on_stream_event(self, event: dict[str, Any], **ids: Any) -> None:
        self._line.check()
        self._line.reply_id = event.get("id") or self._line.reply_id
        run = self._run(ids)
        part = event.get("delta") or event.get("content") or {}
        if event["event"] == "message-finish" or (
            event["event"] == "content-block-finish" and part.get("type") == "text"
        ):
            run.held.append(event)
            return
        if part.get("type") == "text-delta":
            if not (answer := run.admit(part["text"])[0]):
                return
            event = {**event, "delta": {**part, "text": answer}}
        run.has_calls |= part.get("type") == "tool_call"
        self._handler.on_stream_event(event, **ids)

    def _closing(self, run: _Run, reply: AIMessage) -> list[tuple[str, Any, dict[str, Any]]]:
        if not run.held:
            return []
        *texts, finish = run.held
        rest, events = run.unshown(reply.text), []
        if "".join(event["content"]["text"] for event in texts) != reply.text:
            contents = [{"type": "text", "text": ""} for _ in texts]
            for content in contents[-1:]:
                content["text"] = str(reply.text)
            texts = [{**e, "content": c} for e, c in zip(texts, contents, strict=True)]
        index = texts[-1]["index"] if texts else 0
        if rest and texts:
            delta = {"type": "text-delta", "text": rest}
            events.append({"event": "content-block-delta", "index": index, "delta": delta})
        events += texts
        for at, call in enumerate(() if run.has_calls else reply.tool_calls, index + 1):
            events += [
                {"event": f"content-block-{step}", "index": at, "content": dict(call)}
                for step in ("start", "finish")
            ]
        return [("on_stream_event", event, {}) for event in [*events, finish]]


def _generation(piece: AIMessageChunk) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=piece)


def _says_something(piece: AIMessageChunk) -> bool:
    parts = (piece.content, piece.tool_call_chunks, piece.additional_kwargs, piece.usage_metadata)
    return any(parts)


def _blank(raw: AIMessage) -> AIMessage:
    """What a stream shows of a reply that was thrown away."""
    return AIMessage("", id=raw.id, usage_metadata=raw.usage_metadata)
