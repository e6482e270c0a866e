"""Waiting for a tool or a model so that the turn, and the process, can go on without it."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, NoReturn
from weakref import ref

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphDrained

from glassloop.base import workers
from glassloop.base.alarm import alarm
from glassloop.base.errors import ToolTimeout
from glassloop.base.io import Io, run_now
from glassloop.base.shared_loop import in_shared_loop
from glassloop.base.upstream.endings import (
    is_in_step,
    keep_late_writes,
    waits_after_ctrl_c,
)
from glassloop.base.upstream.loops import loop_of

POLL_SECONDS = 0.1
"""Between looks at what no timeout covers: an `abort_reason`, Ctrl-C, and the end of the run."""

RUNG_POLL_SECONDS = 1
"""The same in an async run whose `abort_reason` rings the alarm when it comes."""

RUNS_DEADLINE = "__glassloop_deadline"
"""In a run's config: its `Deadline`."""

_FATAL: tuple[type[BaseException], ...] = (SystemExit, StopIteration, CancelledError)

_current: ContextVar["Deadline | None"] = ContextVar("glassloop_deadline", default=None)


class Deadline:
    """How long a run or a call is wanted. Each lies inside the run or the call that started it.

    The `run` methods wait for a piece of work. They raise `ToolTimeout` after `seconds`, or when
    `abort_reason()` gives one, and `GraphDrained` when a deadline around this one is given up.
    Async work is then cancelled. A thread cannot be, so it runs on.
    """

    def __init__(
        self,
        seconds: float | None = None,
        abort_reason: Callable[[], str | None] | None = None,
        *,
        outer: "Deadline | None" = None,
        abort_rings: bool = False,
    ) -> None:
        self._poll_seconds = RUNG_POLL_SECONDS if abort_rings else POLL_SECONDS
        self._seconds = math.inf if seconds is None else seconds
        self._abort_reason, self._outer = abort_reason, outer or self._innermost()
        self._depth: int = self._outer._depth + 1 if self._outer else 0
        self._until, self._given_up_at = time.monotonic() + self._seconds, math.inf
        self._thread, self._config = threading.get_ident(), var_child_runnable_config.get() or {}
        self._tool_steps: dict[ref[Any], int] = {}
        """For each graph that runs inside, the latest step in which it started a sync tool."""

    @staticmethod
    def current() -> "Deadline | None":
        """That of the call which this code is inside."""
        return _current.get()

    @property
    def passed(self) -> bool:
        """Whether this deadline, or one around it, has used up its seconds."""
        return any(time.monotonic() >= one._until for one in self._outwards())

    @property
    def is_given_up(self) -> bool:
        return any(one._given_up_at < math.inf for one in self._outwards())

    @property
    def awaits_sync_tool(self) -> bool:
        """Whether a step that is under way inside this deadline has started a sync tool."""
        return any(is_in_step(loop(), step) for loop, step in self._tool_steps.copy().items())

    def give_up(self, after: float = 0) -> None:
        """No more sync tools start inside this deadline, and `after` seconds all waiting ends."""
        self._given_up_at = min(self._given_up_at, time.monotonic() + after)

    def leave_if_given_up(self) -> None:
        """End this task, such that it stores nothing and a resume takes it up again."""
        for one in self._outwards():
            if time.monotonic() >= one._given_up_at or waits_after_ctrl_c(one._config):
                raise GraphDrained("the run has ended")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a part of the work that has a deadline of its own. The seconds start anew after."""
        self._seconds_left()
        self._until = math.inf
        try:
            yield
        finally:
            self._until = time.monotonic() + self._seconds

    async def run(self, logic: Callable[[Io], Any], io: Io) -> Any:
        """Run shared logic, in the style of the run."""
        if not io.is_async:
            return await self.run_blocking(lambda: run_now(logic(io)), io)
        return await self.run_async(lambda: logic(io), io)

    async def run_blocking(self, body: Callable[[], Any], io: Io, lane: str | None = None) -> Any:
        """Run a sync body. A tool names its `lane`, and its seconds start once it has a place."""

        def work() -> Any:
            with self._inside():
                try:
                    return body()
                except BaseException as error:
                    raise_survivable(error, asyncio.CancelledError)

        async with workers.lane(lane, io.is_async) if lane else nullcontext():
            if lane:
                self._start_tool()
            self._seconds_left()
            if not (io.is_async or self._needs_watching()):
                return work()
            return await self._wait(workers.in_thread(work), io, lane)

    async def run_async(self, body: Callable[[], Awaitable[Any]], io: Io) -> Any:
        """Run an async body. A sync run has it run on the shared loop, and waits outside that."""

        async def work() -> Any:
            with self._inside():
                return await survive(body())

        self._seconds_left()
        return await self._wait(
            asyncio.create_task(work()) if io.is_async else in_shared_loop(work()), io
        )

    @staticmethod
    def _innermost() -> "Deadline | None":
        """That of the call or of the run which this code is in, whichever lies inside the other."""
        settings = (var_child_runnable_config.get() or {}).get("configurable", {})
        around = filter(None, [_current.get(), settings.get(RUNS_DEADLINE)])
        return max(around, key=lambda one: one._depth, default=None)

    def _outwards(self) -> Iterator["Deadline"]:
        deadline: Deadline | None = self
        while deadline:
            yield deadline
            deadline = deadline._outer

    def _needs_watching(self) -> bool:
        """In the thread that began the run, Ctrl-C reaches the work itself."""
        is_limited = self._seconds < math.inf or self._abort_reason is not None
        return is_limited or any(one._thread != threading.get_ident() for one in self._outwards())

    def _start_tool(self) -> None:
        if self.is_given_up:
            raise GraphDrained("the run is ending")
        if loop := loop_of(self._config):
            for one in self._outwards():
                one._tool_steps[ref(loop)] = loop.step
        self._until = time.monotonic() + self._seconds

    @contextmanager
    def _inside(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._until, self._outer = math.inf, None  # what it has left running is on its own

    async def _wait(self, call: Any, io: Io, lane: str | None = None) -> Any:
        """The result of a task, or of a job in another thread."""
        if not io.is_async and (loop := loop_of(self._config)):
            keep_late_writes(loop)
        awaited = asyncio.wrap_future(call) if io.is_async else call
        try:
            while not awaited.done():
                if io.is_async:
                    await self._wait_a_while(awaited)
                else:
                    left = self._seconds_left()
                    with suppress(TimeoutError, CancelledError):
                        call.exception(min(left, POLL_SECONDS))
        except BaseException:
            self.give_up()
            awaited.cancel()
            if isinstance(call, workers.Job):
                workers.give_up(call, lane)
            raise
        if awaited.cancelled():
            raise RuntimeError("the tool was cancelled from within")
        awaited.exception()  # or asyncio reports it as never retrieved
        return call.result()  # not asyncio's copy, which strips a TimeoutError of its traceback

    async def _wait_a_while(self, call: asyncio.Future[Any]) -> None:
        """The end of an async run arrives as a cancellation, so only an abort is looked for."""
        ends = [call, alarm()] if self._abort_reason else [call]
        left = min(
            self._seconds_left(), self._poll_seconds if self._abort_reason else self._seconds
        )
        timeout = None if left == math.inf else left
        await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    def _seconds_left(self) -> float:
        """It raises if the work is no longer wanted."""
        self.leave_if_given_up()
        now = time.monotonic()
        if self._abort_reason and (reason := self._abort_reason()):
            raise ToolTimeout(reason)
        self.raise_if_timed_out(now)
        return self._until - now

    def raise_if_timed_out(self, now: float) -> None:
        if now >= self._until:
            raise ToolTimeout(f"it timed out after {self._seconds:g} seconds")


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
