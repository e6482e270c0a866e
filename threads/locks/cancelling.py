"""Finishing what must be finished, however often the caller is cancelled.

A client that leaves Starlette or FastAPI cancels an anyio scope, which cancels again at each
`await`. That cuts short any clean-up that awaits, LangGraph's own included.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from concurrent.futures import Executor
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

import anyio

from glassloop.base.errors import UsageError

T = TypeVar("T")

_END: Any = object()

_ending: set[asyncio.Task[None]] = set()
"""An event loop does not keep its tasks alive."""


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

    When the reader leaves early, `grace()` says for how many seconds the stream may run on without
    it. `then()` is awaited once it has ended.
    """

    def __init__(
        self,
        chunks: AsyncGenerator[Any, None],
        grace: Callable[[], float],
        then: Callable[[], Awaitable[None]],
    ) -> None:
        self._chunks, self._grace, self._then = chunks, grace, then
        self._context = contextvars.copy_context()
        self._reader: asyncio.Task[Any] | None = None
        self._step: asyncio.Task[Any] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._has_ended, self._seconds = False, 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._watch(None)
        if self._closing:
            raise UsageError(
                "This run was stopped, because the task that was reading its stream was cancelled "
                "or failed. Go on with astream(None, config)."
            )
        try:
            chunk = await asyncio.shield(self._next_step())
        except asyncio.CancelledError as cancelled:
            self._close(*cancelled.args[:1])
            raise
        if chunk is _END:
            raise StopAsyncIteration
        self._watch(asyncio.current_task())
        return chunk

    async def aclose(self) -> None:
        closing = self._close()
        if not self._seconds:
            await to_the_end(closing)

    def _next_step(self) -> asyncio.Task[Any]:
        async def advance() -> Any:
            chunk = _END
            try:
                return (chunk := await anext(self._chunks, _END))
            finally:
                self._has_ended = chunk is _END

        self._step = asyncio.create_task(advance(), context=self._context)
        return self._step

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

    def _close(self, message: object = None) -> asyncio.Task[None]:
        self._watch(None)
        if not self._closing:
            self._seconds = 0 if self._has_ended else self._grace()
            self._closing = asyncio.create_task(self._end(message), context=self._context)
            _ending.add(self._closing)
            self._closing.add_done_callback(_ending.discard)
        return self._closing

    async def _end(self, message: object) -> None:
        async with AsyncExitStack() as last:  # each of these happens, whatever fails before it
            last.push_async_callback(self._then)
            last.push_async_callback(self._chunks.aclose)
            last.push_async_callback(self._cancel_step, message)
            if self._seconds and self._step:
                with suppress(Exception):  # nobody is left to tell, and the thread stores errors
                    async with asyncio.timeout(self._seconds):
                        while await asyncio.shield(self._step) is not _END:
                            self._next_step()

    async def _cancel_step(self, message: object) -> None:
        if self._step:
            self._step.cancel(message)
            await wait_out([self._step])
