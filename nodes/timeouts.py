"""Running a tool's body so that the turn, and the process, can go on without it."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from langgraph.errors import GraphDrained

from glassloop.base.errors import GlassloopError
from glassloop.base.io import Io
from glassloop.base.workers import in_thread
from glassloop.nodes.run import CALLERS_DEADLINE, Deadline


class ToolTimeout(GlassloopError, TimeoutError):
    """A call took longer than its `tool_timeout`."""


async def run_blocking(
    body: Callable[[], Any], seconds: float | None, deadline: Deadline, io: Io
) -> Any:
    """Run a sync body, in a sync or an async run."""

    def work() -> Any:
        with _InsideTool(deadline, asyncio.CancelledError, concurrent.futures.CancelledError):
            return body()

    if not io.is_async:
        return work() if seconds is None else _wait_blocking(in_thread(work), seconds, deadline)
    call = in_thread(work)
    with suppress(TimeoutError):  # asyncio would strip a tool's own of its traceback
        return await _wait(asyncio.wrap_future(call), seconds, deadline)
    if call.done():
        return call.result()
    raise _timeout(seconds)


async def run_async(
    body: Callable[[], Awaitable[Any]], seconds: float | None, deadline: Deadline, io: Io
) -> Any:
    """Run an async body. In a sync run it gets an event loop of its own."""

    async def work() -> Any:
        with _InsideTool(deadline):
            return await body()

    async def timed() -> Any:
        return await _wait(asyncio.ensure_future(work()), seconds, deadline)

    if io.is_async:
        return await timed()
    return _wait_blocking(in_thread(asyncio.run, timed()), seconds, deadline)


class _InsideTool:
    """Passes the deadline down, and makes an ordinary error of those that no task can carry."""

    def __init__(self, deadline: Deadline, *fatal: type[BaseException]) -> None:
        self._deadline = deadline
        self._fatal: tuple[type[BaseException], ...] = (SystemExit, StopIteration, *fatal)

    def __enter__(self) -> None:
        self._token = CALLERS_DEADLINE.set(self._deadline)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        CALLERS_DEADLINE.reset(self._token)
        self._deadline.release()
        if isinstance(error, self._fatal):
            raise RuntimeError(f"the tool raised {error!r}") from error


async def _wait(call: asyncio.Future[Any], seconds: float | None, deadline: Deadline) -> Any:
    try:
        done, _ = await asyncio.wait([call], timeout=seconds)
    finally:
        if not call.done():
            deadline.give_up()
            call.cancel()
    if not done:
        raise _timeout(seconds)
    if call.cancelled():
        raise RuntimeError("the tool was cancelled from within")
    return call.result()


def _wait_blocking(
    call: concurrent.futures.Future[Any], seconds: float | None, deadline: Deadline
) -> Any:
    until = time.monotonic() + (seconds or math.inf)
    try:
        # In slices, or after Ctrl-C this wait would hold LangGraph's thread, and so the process.
        while (left := until - time.monotonic()) > 0:
            with suppress(TimeoutError):
                call.exception(min(left, 0.2))
            if call.done():
                return call.result()
            if deadline.run_has_ended:
                raise GraphDrained("the run has ended")
    finally:
        if not call.done():
            deadline.give_up()
    raise _timeout(seconds)


def _timeout(seconds: float | None) -> ToolTimeout:
    return ToolTimeout(f"it timed out after {seconds:g} seconds")
