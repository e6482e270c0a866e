"""Finishing what must be finished, however often the caller is cancelled.

A client that leaves Starlette or FastAPI cancels an anyio scope, which cancels again at each
`await`. That cuts short any clean-up that awaits, LangGraph's own included.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, Self, TypeVar

import anyio

from glassloop.base.errors import UsageError

T = TypeVar("T")

_END: Any = object()


async def wait_out(futures: Collection[asyncio.Future[Any]]) -> None:
    """Wait, and be deaf to cancellation. For a caller that is about to raise it anyway."""
    with anyio.CancelScope(shield=True):  # or else this loop would spin
        while not all(future.done() for future in futures):
            with suppress(asyncio.CancelledError):
                await asyncio.wait(futures)


async def to_the_end(call: asyncio.Future[T]) -> T:
    """A future's result. A cancelled caller waits for it too."""
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await wait_out([call])
        raise


def start_in(workers: Executor | None, function: Callable[[], T]) -> asyncio.Future[T]:
    """Start a function in a thread."""
    context = contextvars.copy_context()
    return asyncio.get_running_loop().run_in_executor(workers, context.run, function)


class Sheltered:
    """A stream that ends in order, however its reader goes.

    It is read in tasks of its own, which get only the first cancellation. And a reader that dies
    between two chunks ends it too: Starlette leaves such a stream to the garbage collector.
    """

    def __init__(self, chunks: AsyncGenerator[Any, None], then: Callable[[], Awaitable[None]]):
        self._chunks, self._then, self._context = chunks, then, contextvars.copy_context()
        self._reader: asyncio.Task[Any] | None = None
        self._closing: asyncio.Task[None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._watch(None)
        if self._closing:
            raise UsageError(
                "This run was stopped, because the task that was reading its stream was cancelled "
                "or failed. Go on with astream(None, config)."
            )
        step = asyncio.create_task(self._advance(), context=self._context)
        try:
            chunk = await asyncio.shield(step)
        except asyncio.CancelledError as cancelled:
            step.cancel(*cancelled.args[:1])
            await wait_out([step])
            raise
        if chunk is _END:
            raise StopAsyncIteration
        self._watch(asyncio.current_task())
        return chunk

    async def aclose(self) -> None:
        await to_the_end(self._close())

    async def _advance(self) -> Any:
        return await anext(self._chunks, _END)

    def _watch(self, reader: asyncio.Task[Any] | None) -> None:
        if self._reader:
            self._reader.remove_done_callback(self._reader_has_ended)
        if reader:
            reader.add_done_callback(self._reader_has_ended)
        self._reader = reader

    def _reader_has_ended(self, reader: asyncio.Task[Any]) -> None:
        has_failed = reader.get_stack(limit=1)  # `exception()` would keep that from being logged
        if reader is self._reader and (has_failed or reader.cancelled()):
            self._close()

    def _close(self) -> asyncio.Task[None]:
        async def close() -> None:
            try:
                await self._chunks.aclose()
            finally:
                await self._then()

        self._watch(None)
        self._closing = self._closing or asyncio.create_task(close(), context=self._context)
        return self._closing
