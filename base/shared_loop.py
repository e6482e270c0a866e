"""The event loop on which sync runs run async tools and hooks.

There is one for the process, because a client that tools share belongs to the loop that first used
it. While a tool blocks that loop, a spare one takes its place.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

from glassloop.base.workers import Job, in_thread

T = TypeVar("T")

BLOCKED_SECONDS = 2
"""A loop that does not take up a call in this time counts as blocked, until it moves again."""

_loops: dict[int, "_Loop"] = {}
_mutex = threading.Lock()


def in_shared_loop(coroutine: Coroutine[Any, Any, T]) -> Job[T]:
    """Start a coroutine, in a copy of this context. Cancelling the job cancels its task."""
    for place in count():
        with _mutex:
            loop = _loops.get(place) or _loops.setdefault(place, _Loop())
        if job := loop.start(coroutine):
            break
    assert job
    return job


class _AsyncJob(Job[T]):
    """It is done only when its task has really ended."""

    task: asyncio.Task[T] | None = None

    def cancel(self) -> bool:
        if super().cancel():
            return True
        if self.task:
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)
        return False

    def settle(self, task: asyncio.Task[T]) -> None:
        if task.cancelled():
            self.set_exception(RuntimeError("the call was cancelled from within"))
        elif error := task.exception():
            self.set_exception(error)
        else:
            self.set_result(task.result())


class _Loop:
    def __init__(self) -> None:
        self._loop, self._is_moving = asyncio.new_event_loop(), threading.Event()
        self._is_moving.set()
        self._loop.set_default_executor(_DaemonThreads())
        self._thread = threading.Thread(target=self._run, name="glassloop-loop", daemon=True)
        self._thread.start()

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Job[T] | None:
        """None if the loop is blocked, or would be by a caller that waits in its own thread."""
        if not self._is_moving.is_set() or threading.current_thread() is self._thread:
            return None
        job, reached = _AsyncJob[T](), threading.Event()
        job.thread_id = self._thread.ident

        def begin() -> None:
            if job.set_running_or_notify_cancel():
                job.task = self._loop.create_task(coroutine)
                job.task.add_done_callback(job.settle)
            reached.set()

        self._loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
        try:
            if not reached.wait(BLOCKED_SECONDS) and Future.cancel(job):
                self._is_moving = reached
                return None
            reached.wait()
        except BaseException:  # Ctrl-C
            job.cancel()
            raise
        return job

    def _run(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # a task's, which its job gets too
                self._loop.run_forever()


class _DaemonThreads(ThreadPoolExecutor):
    """For `asyncio.to_thread`, whose own few threads could all hang, and hold up the exit."""

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        return in_thread(lambda: function(*args, **kwargs))


def _after_fork() -> None:
    global _mutex
    _mutex = threading.Lock()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
