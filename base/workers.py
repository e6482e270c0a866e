"""Daemon threads for work that may never end.

A `ThreadPoolExecutor` is joined when the process exits, so one hung tool would keep it alive.
Starting a thread for each call is the largest cost of a round, so idle ones are used again.
"""

import contextvars
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 30

_idle: list["_Worker"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[..., T], *args: Any) -> Future[T]:
    """Start a call in a daemon thread, in a copy of this context."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker(name="glassloop", daemon=True)
        worker.start()
    worker.jobs.put((future, contextvars.copy_context(), function, args))
    return future


class _Worker(threading.Thread):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(self) -> None:
        while True:
            try:
                self._do(*self.jobs.get(timeout=IDLE_SECONDS))
            except queue.Empty:
                if self._retire():
                    return

    def _do(
        self, future: Future[Any], context: contextvars.Context, function: Any, args: Any
    ) -> None:
        settle: Callable[[Any], None]
        try:
            settle, outcome = future.set_result, context.run(function, *args)
        except BaseException as error:
            settle, outcome = future.set_exception, error
        _idle.append(self)  # first, so that the caller's next call finds this thread free
        settle(outcome)

    def _retire(self) -> bool:
        try:
            _idle.remove(self)
        except ValueError:  # someone has just taken this thread, and their job is on its way
            return False
        return True
