"""Waiting for a tool or a model so that the turn, and the process, can go on without it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from langgraph.errors import GraphDrained

from glassloop.base.errors import ToolTimeout
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.workers import in_thread, lane

GLANCE = 0.1
"""Seconds between looks at what no timeout covers: Ctrl-C, and a budget that is cancelled."""

_FATAL: tuple[type[BaseException], ...] = (SystemExit, StopIteration, CancelledError)


@dataclass
class Deadline:
    """Until when a tool's caller wants its result. An agent inside the tool stops there."""

    at: float = math.inf
    outer: "Deadline | None" = None
    share: Any = None
    """The caller's in a `Budget`, which binds an agent inside the tool too."""

    def give_up(self) -> None:
        self.at = -math.inf

    def release(self) -> None:
        """The call has ended in time. What it left running in the background is on its own."""
        if self.at != -math.inf:
            self.at, self.outer = math.inf, None

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.at or (self.outer is not None and self.outer.passed)


CALLERS_DEADLINE: ContextVar[Deadline | None] = ContextVar("glassloop_deadline", default=None)


class Timer:
    """Runs one call, for at most `seconds`, and only while `is_off()` gives no reason to stop."""

    def __init__(
        self,
        seconds: float | None,
        deadline: Deadline,
        is_off: Callable[[], str | None] | None = None,
    ) -> None:
        self._seconds, self._deadline, self._is_off = seconds or math.inf, deadline, is_off
        self._until = time.monotonic() + self._seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a part of the call that has a timer of its own. The seconds start anew after it."""
        self._left()
        self._until = math.inf
        try:
            yield
        finally:
            self._until = time.monotonic() + self._seconds

    async def run(self, logic: Callable[[Io], Any], io: Io) -> Any:
        """Run shared logic, in the style of the run."""
        if io.is_async:
            return await self.run_async(lambda: logic(io), io)
        return await self.run_blocking(lambda: run_now(logic(io)), io)

    async def run_blocking(self, body: Callable[[], Any], io: Io, name: str = "") -> Any:
        """Run a sync body, in the lane of this name. The seconds start once it has a thread."""

        def work() -> Any:
            with self._inside():
                try:
                    return body()
                except BaseException as error:
                    raise_survivable(error, asyncio.CancelledError)

        if not io.is_async and self._seconds == math.inf and not self._is_off:
            return work()
        async with lane(name, io.is_async) as calls:
            self._until = time.monotonic() + self._seconds
            self._left()  # a call that was called off while it waited does not start
            calls.append(call := in_thread(work))
            await self._wait(asyncio.wrap_future(call) if io.is_async else call, io)
        return call.result()  # not asyncio's, which strips a TimeoutError of its traceback

    async def run_async(self, body: Callable[[], Awaitable[Any]], io: Io) -> Any:
        """Run an async body. In a sync run it gets an event loop of its own."""
        if not io.is_async:
            await self._wait(thread := in_thread(asyncio.run, self.run_async(body, ASYNC)), SYNC)
            return thread.result()

        async def work() -> Any:
            with self._inside():
                return await survive(body())

        await self._wait(task := asyncio.ensure_future(work()), io)
        if task.cancelled():
            raise RuntimeError("the tool was cancelled from within")
        return task.result()

    @contextmanager
    def _inside(self) -> Iterator[None]:
        token = CALLERS_DEADLINE.set(self._deadline)
        try:
            yield
        finally:
            CALLERS_DEADLINE.reset(token)
            self._deadline.release()

    async def _wait(self, call: Any, io: Io) -> None:
        try:
            while not call.done():
                left = self._left()
                if io.is_async:
                    left = min(left, GLANCE if self._is_off else self._seconds)
                    await asyncio.wait([call], timeout=None if left == math.inf else left)
                elif (run := self._deadline.outer) and run.at == -math.inf:
                    raise GraphDrained("the run has ended")  # or Ctrl-C would wait for the tool
                else:
                    with suppress(TimeoutError):
                        call.exception(min(left, GLANCE))
        except BaseException:
            self._deadline.give_up()
            call.cancel()
            raise
        if not call.cancelled():
            call.exception()  # or asyncio reports it as never retrieved

    def _left(self) -> float:
        if self._is_off and (why := self._is_off()):
            raise ToolTimeout(why)
        if (left := self._until - time.monotonic()) <= 0:
            raise ToolTimeout(f"it timed out after {self._seconds:g} seconds")
        return left


def raise_survivable(error: BaseException, *more: type[BaseException]) -> NoReturn:
    """Make an ordinary error of one that would end a task, an event loop or the process."""
    is_group = isinstance(error, BaseExceptionGroup) and not isinstance(error, Exception)
    if is_group or isinstance(error, (*_FATAL, *more)):
        raise RuntimeError(f"the tool raised {error!r}") from error
    raise error


async def survive(body: Awaitable[Any]) -> Any:
    try:
        return await body
    except BaseException as error:
        raise_survivable(error)
