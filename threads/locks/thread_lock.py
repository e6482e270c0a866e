"""Runs on one thread take turns: in a line within the process, and by a lock among processes."""

import asyncio
import concurrent.futures
import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.errors import UsageError
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.upstream.storage import Saver, unwrapped
from glassloop.threads.errors import StorageError, ThreadBusy
from glassloop.threads.locks.identity import store_of
from glassloop.threads.locks.pacing import give_way
from glassloop.threads.stores.checkpointer import LOCK_TIMEOUT, Checkpointer

T = TypeVar("T")
Ticket = concurrent.futures.Future[None]

HELD = "__glassloop_held"
"""In a run's config: the locks that it is inside. (A generator's context is its caller's.)"""

_in_blocks: ContextVar[tuple["ThreadLock", ...]] = ContextVar("glassloop_held", default=())
_lines: dict[Hashable, deque[Ticket]] = {}
_mutex = threading.RLock()  # the collector may close a stream, and so get here, at any moment


def lock_thread(
    graph: Any, thread: RunnableConfig | str, *, timeout: float | None = None
) -> "ThreadLock":
    """The lock that an agent takes for each run, for use around a plain graph's run.

    Use it in `with` or `async with`. An agent that runs inside the block does not wait for it.

    Args:
        graph: A compiled graph with a checkpointer, or the checkpointer itself.
        thread: The run's config, or the thread's id.
        timeout: Seconds to wait before `ThreadBusy`. The default is the config's
            `lock_timeout`, or else the checkpointer's.
    """
    saver = getattr(graph, "checkpointer", graph)
    if not isinstance(saver, BaseCheckpointSaver):
        raise UsageError("lock_thread needs a checkpointer, or a graph that was compiled with one.")
    given: Mapping[str, Any]
    given = thread.get("configurable", {}) if isinstance(thread, Mapping) else {"thread_id": thread}
    if given.get("thread_id") is None:
        raise UsageError("lock_thread needs a thread's id, or a config with a thread_id.")
    timeout = given.get("lock_timeout") if timeout is None else timeout
    return ThreadLock(unwrapped(saver), str(given["thread_id"]), timeout)


def locks_around() -> tuple["ThreadLock", ...]:
    """The locks of the blocks and the runs that this code is inside."""
    run = var_child_runnable_config.get() or {}
    return (*_in_blocks.get(), *run.get("configurable", {}).get(HELD, ()))


def checked_timeout(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise UsageError(f"The time to wait for a lock is 0 or more seconds, not {seconds!r}.")
    return min(seconds, threading.TIMEOUT_MAX / 2)


class ThreadLock:
    """One turn at a thread. Those taken inside it need only take turns among themselves."""

    belongs_to_run = False

    def __init__(self, saver: Saver, thread_id: str, timeout: float | None) -> None:
        self._ours = saver if isinstance(saver, Checkpointer) else None
        if timeout is None:
            timeout = self._ours.lock_timeout if self._ours else LOCK_TIMEOUT
        self._timeout, self._thread_id = checked_timeout(timeout), thread_id
        store, self._locks = store_of(saver)
        self._name = store, thread_id, os.getpid()
        self._users = 0
        """This one, those inside it and the writes under way, which may all outlast it."""
        self._is_open = False
        self.held: tuple[ThreadLock, ...] = ()
        """This lock and those around it."""

    def outside_its_run(self) -> "ThreadLock":
        """This lock, for a change that a run around it would write over, and cannot be made to
        wait for: that run is waiting for it."""
        for lock in locks_around():
            if lock.belongs_to_run and lock._is_open and lock._name == self._name:
                raise UsageError(
                    f"Thread {self._thread_id!r} cannot be run, updated or deleted from inside its "
                    "own run, which would write over that. Give an inner agent another thread_id "
                    "or no config, return a Command to update the state, or do this after the run."
                )
        return self

    def __enter__(self) -> None:
        run_now(self.acquire(SYNC))
        _in_blocks.set(self.held)

    def __exit__(self, *_: object) -> None:
        _in_blocks.set(self.held[:-1])
        run_now(self.release(SYNC))

    async def __aenter__(self) -> None:
        await self.acquire(ASYNC)
        _in_blocks.set(self.held)

    async def __aexit__(self, error: object, *_: object) -> None:
        _in_blocks.set(self.held[:-1])
        await (self.release_after_writes() if error else self.release(ASYNC))

    async def release_after_writes(self) -> None:
        """A graph that is cancelled during its clean-up leaves its writes behind."""
        if self._ours and self._is_open:
            await self._ours.writes_landed(self._thread_id)
        await self.release(ASYNC)

    async def acquire(self, io: Io) -> None:
        if self._ours:
            self._ours.check_writable()
        deadline = time.monotonic() + self._timeout
        self._join_line(locks_around())
        try:
            await self._await_ticket(io)
            if self._locks and not self._outer:
                await self._lock_out_processes(deadline, io)
            if io.is_async:
                await give_way()
        except BaseException:
            await self.release(io)
            raise

    async def release(self, io: Io) -> None:
        if self._is_open:
            self._is_open = False
            await self._let_go(io)

    async def covering(self, write: Callable[[], Awaitable[T]], io: Io) -> T:
        """Make a write that the lock lasts through, or refuse it if it comes too late."""
        with _mutex:
            if not self._is_open:
                raise StorageError(f"The run on thread {self._thread_id!r} has already ended.")
            self._users += 1
        try:
            return await write()
        finally:
            await self._let_go(io)

    async def _let_go(self, io: Io) -> None:
        with _mutex:
            self._users -= 1
            if self._users:
                return
        try:
            if self._locks and self._numbers:
                await self._locks.unlock(self._numbers, io)
        finally:
            self._leave_line()
            if self._outer:
                await self._outer._let_go(io)

    def _join_line(self, around: tuple["ThreadLock", ...]) -> None:
        with _mutex:
            if self._users:
                raise UsageError("This lock is in use. Call lock_thread once for each block.")
            self.held = (*(lock for lock in dict.fromkeys(around) if lock._users), self)
            same = [lock for lock in self.held[:-1] if lock._name == self._name]
            self._outer = max(same, key=lambda lock: len(lock.held), default=None)
            if self._outer:
                self._outer._users += 1
            self._users, self._ticket, self._numbers = 1, Ticket(), list[int]()
            self._is_open = True
            line = _lines.setdefault(self._outer or self._name, deque())
            line.append(self._ticket)
            if len(line) == 1:
                self._ticket.set_result(None)

    def _leave_line(self) -> None:
        with _mutex:
            line = _lines[self._outer or self._name]
            line.remove(self._ticket)
            if not line:
                del _lines[self._outer or self._name]
            elif not line[0].done():
                line[0].set_result(None)

    async def _await_ticket(self, io: Io) -> None:
        if not self._ticket.done():
            ticket: Any = asyncio.wrap_future(self._ticket) if io.is_async else self._ticket
            wait: Any = concurrent.futures.wait, asyncio.wait
            await io.either(wait[0], wait[1], [ticket], timeout=self._timeout)
        if not self._ticket.done():
            raise self._busy()

    async def _lock_out_processes(self, deadline: float, io: Io) -> None:
        """Pass a turnstile first, so that a process cannot take a thread again and again."""
        locks = self._locks
        assert locks
        lock = locks.number(self._thread_id)
        self._numbers = [turnstile := lock + 1, lock]
        if await locks.try_lock(lock, io, unless_held=turnstile):
            return  # nobody was waiting, which one round trip has settled
        pause = 0.002
        for number in self._numbers:
            while not await locks.try_lock(number, io):
                if time.monotonic() >= deadline:
                    raise self._busy()
                await io.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 0.02)
        await locks.unlock([turnstile], io)

    def _busy(self) -> ThreadBusy:
        return ThreadBusy(
            f"Thread {self._thread_id!r} is still in use by another run after {self._timeout:g} "
            "seconds. Try again, or raise lock_timeout. A stream keeps its thread until it is "
            "read to the end or closed, so run or update the thread after your loop, not in it."
        )


def _after_fork() -> None:
    global _mutex
    _mutex = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
