"""Running a tool's body so that the turn, and the process, can go on without it."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from glassloop.base.errors import GlassloopError
from glassloop.base.io import Io, in_thread
from glassloop.nodes.run import CALLERS_DEADLINE, Deadline


class ToolTimeout(GlassloopError, TimeoutError):
    """A call took longer than its `tool_timeout`."""


async def run_blocking(
    body: Callable[[], Any], seconds: float | None, deadline: Deadline, io: Io
) -> Any:
    """Run a sync body, in a sync or an async run."""

    def work() -> Any:
        with _inside_tool(deadline):
            return body()

    if io.is_async:
        return await _wait(asyncio.wrap_future(in_thread(work)), seconds, deadline)
    return work() if seconds is None else _wait_blocking(in_thread(work), seconds, deadline)


async def run_async(
    body: Callable[[], Awaitable[Any]], seconds: float | None, deadline: Deadline, io: Io
) -> Any:
    """Run an async body. In a sync run it gets an event loop of its own."""

    async def work() -> Any:
        with _inside_tool(deadline):
            return await body()

    async def timed() -> Any:
        return await _wait(asyncio.ensure_future(work()), seconds, deadline)

    if io.is_async:
        return await timed()
    return _wait_blocking(in_thread(asyncio.run, timed()), seconds, deadline)


@contextmanager
def _inside_tool(deadline: Deadline) -> Iterator[None]:
    token = CALLERS_DEADLINE.set(deadline)
    try:
        yield
    except (SystemExit, StopIteration) as error:  # neither can cross a task as an ordinary error
        raise RuntimeError(f"the tool raised {error!r}") from error
    finally:
        CALLERS_DEADLINE.reset(token)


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
    try:
        done, _ = concurrent.futures.wait([call], seconds and min(seconds, threading.TIMEOUT_MAX))
    finally:
        if not call.done():
            deadline.give_up()
    if not done:
        raise _timeout(seconds)
    return call.result()


def _timeout(seconds: float | None) -> ToolTimeout:
    return ToolTimeout(
        f"it timed out after {seconds:g} seconds. Its outcome is unknown: it may still take "
        "effect. Check before you repeat it, or go on without it."
    )
