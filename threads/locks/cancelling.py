"""Finishing what must be finished, however often the caller is cancelled.

A client that leaves Starlette or FastAPI cancels an anyio scope, which cancels again at each
`await`. That cuts short any clean-up that awaits, LangGraph's own included.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing, suppress
from typing import Any, Self, TypeVar

import anyio

from glassloop.base.errors import UsageError

T = TypeVar("T")

_END: Any = object()

_running: set[asyncio.Task[None]] = set()
"""An event loop does not keep its tasks alive."""


async def wait_out(futures: Collection[asyncio.Future[Any]]) -> None:
    """Wait, and be deaf to cancellation. For a caller that is about to raise it anyway."""
    while not all(future.done() for future in futures):
        # The shield keeps this loop from spinning.
        with anyio.CancelScope(shield=True), suppress(asyncio.CancelledError):
            await asyncio.wait(futures)


async def to_the_end(call: asyncio.Future[T]) -> T:
    """A future's result. A cancelled caller waits for it too."""
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await wait_out([call])
        raise


class Sheltered:
    """A stream that ends in order, however its reader goes.

    It is read in a task of its own, which gets only the first cancellation. And a reader that dies
    between two chunks ends it too: Starlette leaves such a stream to the garbage collector.

    When the reader leaves early, `grace()` says for how many seconds the stream may run on without
    it.
    """

    def __init__(self, chunks: AsyncGenerator[Any, None], grace: Callable[[], float]) -> None:
        self._grace, self._loop = grace, asyncio.get_running_loop()
        self._next: asyncio.Future[Any] = self._loop.create_future()
        """What the reader waits for: a chunk, or `_END`."""
        self._wanted = asyncio.Event()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._reader: asyncio.Task[Any] | None = None
        self._has_left, self._seconds = False, 0.0
        self._task = asyncio.create_task(self._read(chunks))
        _running.add(self._task)
        self._task.add_done_callback(self._has_ended)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._watch(None)
        if self._has_left:
            raise UsageError(
                "This run was stopped, because the task that was reading its stream was cancelled "
                "or failed. Go on with astream(None, config)."
            )
        self._next = self._loop.create_future()
        self._wanted.set()
        try:
            chunk = _END if self._task.done() else await self._next
        except asyncio.CancelledError as cancelled:
            self._leave(*cancelled.args[:1])
            raise
        if chunk is _END:
            self._task.result()
            raise StopAsyncIteration
        self._watch(asyncio.current_task())
        return chunk

    async def aclose(self) -> None:
        self._leave()
        if not self._seconds:
            await to_the_end(self._ended)

    async def _read(self, chunks: AsyncGenerator[Any, None]) -> None:
        async with aclosing(chunks):
            await self._wanted.wait()
            async for chunk in chunks:
                if not self._has_left:
                    self._wanted.clear()
                    self._hand_over(chunk)
                    await self._wanted.wait()
                elif not self._seconds:  # a node has caught the cancellation
                    return

    def _hand_over(self, chunk: Any) -> None:
        if not self._next.done():
            self._next.set_result(chunk)

    def _has_ended(self, task: asyncio.Task[None]) -> None:
        _running.discard(task)
        if not task.cancelled():
            task.exception()  # if the reader has left, the thread stores errors
        self._hand_over(_END)
        self._ended.set_result(None)

    def _watch(self, reader: asyncio.Task[Any] | None) -> None:
        if self._reader:
            self._reader.remove_done_callback(self._reader_has_ended)
        if reader:
            reader.add_done_callback(self._reader_has_ended)
        self._reader = reader

    def _reader_has_ended(self, reader: asyncio.Task[Any]) -> None:
        has_failed = reader.get_stack(limit=1)  # `exception()` would keep that from being logged
        if reader is self._reader and (has_failed or reader.cancelled()):
            self._leave()

    def _leave(self, message: object = None) -> None:
        self._watch(None)
        if self._has_left or self._task.done():
            return
        self._has_left, self._seconds = True, self._grace()
        if not self._seconds:
            self._task.cancel(message)
            return
        self._wanted.set()
        timer = self._loop.call_later(self._seconds, self._task.cancel, message)
        self._task.add_done_callback(lambda _: timer.cancel())
