"""Daemon threads for work that may never end.

A `ThreadPoolExecutor` is joined when the process exits, so one hung tool would keep it alive.
Starting a thread for each call is the largest cost of a round, so idle ones are used again.
"""

import asyncio
import atexit
import contextvars
import ctypes
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, nullcontext
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

IDLE_SECONDS = 30

MOST_AT_ONCE = 64
"""Calls of one sync tool in the runs of one event loop. More wait their turn."""

MOST_GIVEN_UP = 256
"""Calls of one sync tool that nobody waits for, and that still hold a thread. More are refused."""

EXIT_SECONDS = 0.5
"""How long the process's exit waits for the calls that were given up to stop."""


class Job(Future[T]):
    """A call in another thread."""

    thread_id: int | None = None


_jobs: queue.SimpleQueue[Any]
_mutex: threading.Lock
_workers: int
_spare: int
"""Idle workers, less the jobs that wait for one."""
_given_up: dict[Job[Any], str | None]
"""With the lane of each."""
_gates: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


def _reset() -> None:
    global _jobs, _mutex, _workers, _spare, _given_up
    _jobs, _mutex, _workers, _spare, _given_up = queue.SimpleQueue(), threading.Lock(), 0, 0, {}


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


def gate(name: object, places: int) -> asyncio.Semaphore:
    """This event loop's semaphore of that name. It lasts as long as anyone uses it."""
    key = asyncio.get_running_loop(), name
    return _gates.get(key) or _gates.setdefault(key, asyncio.Semaphore(places))


@asynccontextmanager
async def lane(name: str, is_async: bool) -> AsyncIterator[None]:
    """A place among the threads of one tool, so that one that hangs holds up only its own calls.

    A sync run has a thread for each call anyway, and so never waits.
    """
    async with gate(name, MOST_AT_ONCE) if is_async else nullcontext():
        if [*_given_up.values()].count(name) >= MOST_GIVEN_UP:
            raise RuntimeError(
                f"this call was not run, because {MOST_GIVEN_UP} earlier calls of the tool still "
                "hang. Go on without it."
            )
        yield


def give_up(job: Job[Any], lane: str | None) -> None:
    """Note that nobody waits for a job any more."""
    _given_up[job] = lane
    job.add_done_callback(lambda _: _given_up.pop(job))


@atexit.register
def _stop_given_up() -> None:
    """Python kills a daemon thread wherever it is, and inside an extension that aborts the process.

    So each gets a `SystemExit` first. One that is blocked does not notice, and does no harm.
    """
    jobs = [*_given_up]
    for thread_id in {job.thread_id for job in jobs if job.thread_id}:
        raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
        raise_in_thread(ctypes.c_ulong(thread_id), ctypes.py_object(SystemExit))
    wait(jobs, EXIT_SECONDS)


def in_thread(function: Callable[..., T], *args: Any) -> Job[T]:
    """Start a call in a daemon thread, in a copy of this context."""
    global _workers, _spare
    future: Job[T] = Job()
    future.set_running_or_notify_cancel()
    with _mutex:
        if _spare <= 0:
            try:
                threading.Thread(target=_work, name="glassloop", daemon=True).start()
                _workers, _spare = _workers + 1, _spare + 1
            except RuntimeError:  # the system allows no more threads, so this waits for one
                if not _workers:
                    raise
        _spare -= 1
    _jobs.put((future, contextvars.copy_context(), function, args))
    return future


def _work() -> None:
    global _workers, _spare
    while True:
        try:
            _do(*_jobs.get(timeout=IDLE_SECONDS))
        except queue.Empty:
            with _mutex:
                if _spare > 0:  # or else a job is on its way
                    _workers, _spare = _workers - 1, _spare - 1
                    return


def _do(future: Job[Any], context: contextvars.Context, function: Any, args: Any) -> None:
    global _spare
    future.thread_id = threading.get_ident()
    settle: Callable[[Any], None]
    try:
        settle, outcome = future.set_result, context.run(function, *args)
    except BaseException as error:
        settle, outcome = future.set_exception, error
    with _mutex:
        _spare += 1  # first, so that the caller's next call finds this thread free
    settle(outcome)
