"""`Reliable.stream`: the chunks of one call of `invoke`, as they come.

Words come at once. Calls, usage and metadata come last, from the finished reply, so that nothing
of a call that was broken, cut short or asked for again is ever in the sum of the chunks.
"""

import asyncio
import json
import queue
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from glassloop.base.sockets import HangUp
from glassloop.base.workers import in_thread


def stream(
    invoke: Callable[[RunnableConfig], AIMessage], config: RunnableConfig
) -> Iterator[AIMessageChunk]:
    pending: queue.SimpleQueue[AIMessageChunk | None] = queue.SimpleQueue()
    listener = _Listener(pending.put)
    call = in_thread(invoke, merge_configs(config, {"callbacks": [listener]}))
    call.add_done_callback(lambda _: pending.put(None))
    try:
        while (chunk := pending.get()) is not None:
            yield chunk
    finally:
        listener.has_left = True
    yield from listener.closing(call.result())


async def astream(
    invoke: Callable[[RunnableConfig], Coroutine[Any, Any, AIMessage]], config: RunnableConfig
) -> AsyncIterator[AIMessageChunk]:
    pending: asyncio.Queue[AIMessageChunk | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def put(chunk: AIMessageChunk | None) -> None:
        loop.call_soon_threadsafe(pending.put_nowait, chunk)  # A sync model runs in a thread.

    listener = _Listener(put)
    call = asyncio.create_task(invoke(merge_configs(config, {"callbacks": [listener]})))
    call.add_done_callback(lambda _: put(None))
    try:
        while (chunk := await pending.get()) is not None:
            yield chunk
    finally:
        call.cancel()
    for chunk in listener.closing(call.result()):
        yield chunk


class _Listener(BaseCallbackHandler):
    """Listens as a graph's `messages` stream does, and so gets tokens that are clean already."""

    run_inline = True

    def __init__(self, put: Callable[[AIMessageChunk], object]) -> None:
        self.has_left = False
        self._put = put
        self._words: list[AIMessageChunk] = []
        self._call_blocks: list[AIMessageChunk] = []

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._words, self._call_blocks = [], []  # The model may be being asked again.

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if self.has_left:
            raise HangUp
        piece = chunk.message
        extras = {key: item for key, item in piece.additional_kwargs.items() if key != "tool_calls"}
        if piece.content or extras:
            words = AIMessageChunk(content=piece.content, additional_kwargs=extras, id=piece.id)
            if piece.tool_call_chunks and not piece.text:
                self._call_blocks.append(words)
            else:
                self._words.append(words)
                self._put(words)

    def closing(self, reply: AIMessage) -> Iterator[AIMessageChunk]:
        if reply.tool_calls:
            yield from self._call_blocks
        shown = "".join(words.text for words in self._words)
        is_shown = bool(self._words or self._call_blocks) and reply.text.strip() in shown
        calls = [
            tool_call_chunk(
                name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=at
            )
            for at, call in enumerate(reply.tool_calls)
        ]
        yield AIMessageChunk(
            content="" if is_shown else reply.content,
            additional_kwargs={} if is_shown else reply.additional_kwargs,
            id=reply.id,
            tool_call_chunks=calls,
            response_metadata=reply.response_metadata,
            usage_metadata=reply.usage_metadata,
            chunk_position="last",
        )
