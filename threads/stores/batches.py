"""All calls of one kind that are waiting for a store go to it together.

No timer holds a call back: a batch is what arrives while the one before it is under way, or while
the event loop has more runs that are about to call. Each caller waits until its batch has ended,
even if it is cancelled, and gets only its own result or error.
"""

import asyncio
import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from glassloop.base.io import Io
from glassloop.threads.errors import StoreUnavailable
from glassloop.threads.locks.cancelling import wait_out
from glassloop.threads.locks.pacing import wake_in_turn

T = TypeVar("T")

MOST_PASSES = 8
"""Of an event loop, for which a batch stays open while each pass adds to it."""

DoAll = Callable[[list[T]], Sequence[Any] | None]
"""Does all of these items or none. It gives a result for each, if they have results."""


def call_each(functions: list[Callable[[], Any]]) -> list[Any]:
    """A `DoAll` that repeats nothing: a function's error is its result."""
    results = []
    for function in functions:
        try:
            results.append(function())
        except BaseException as error:
            results.append(error)
    return results


@dataclass(eq=False)
class _Call:
    item: Any
    result: Any = None

    def outcome(self) -> Any:
        if isinstance(self.result, BaseException):
            raise self.result
        return self.result


@dataclass
class _Waiting:
    """The runs of one event loop that are in a batch."""

    ended: asyncio.Future[None]
    runs: list[asyncio.Future[None]] = field(default_factory=list)

    def wake(self) -> None:
        self.ended.set_result(None)
        wake_in_turn(self.runs)


@dataclass
class _Batch:
    calls: list[_Call] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    """The first thread to get this does the batch for all."""
    is_done: bool = False
    loops: dict[asyncio.AbstractEventLoop, _Waiting] = field(default_factory=dict)


class Batches(Generic[T]):
    """Its callers bring `do_all`, and not its owner, which it would otherwise keep alive."""

    def __init__(self, workers: Executor) -> None:
        self._workers = workers
        self._next = _Batch()
        self._joining, self._doing = threading.RLock(), threading.Lock()
        self._awaited: dict[_Call, asyncio.Future[None]] = {}

    async def call(self, do_all: DoAll[T], item: T, io: Io) -> Any:
        batch = self._join(call := _Call(item))
        if not io.is_async:
            try:
                self._do(batch, do_all)
            except BaseException:  # Ctrl-C. The thread's lock is about to be freed.
                with batch.lock:
                    batch.calls.remove(call)
                raise
            return call.outcome()
        loop = asyncio.get_running_loop()
        if not (waiting := batch.loops.get(loop)):
            waiting = batch.loops[loop] = _Waiting(loop.create_future())
            loop.call_soon(self._start_when_filled, batch, do_all)
        waiting.runs.append(woken := loop.create_future())
        self._awaited[call] = waiting.ended
        try:
            await woken
        except asyncio.CancelledError:
            await wait_out([waiting.ended])
            raise
        finally:
            del self._awaited[call]
        return call.outcome()

    async def ended(self, is_meant: Callable[[T], bool]) -> None:
        """Wait until those of this event loop's calls whose item is meant have returned."""
        loop = asyncio.get_running_loop()
        while ends := {
            end
            for call, end in self._awaited.copy().items()
            if is_meant(call.item) and end.get_loop() is loop
        }:
            await wait_out(ends)
            wake_in_turn([after_their_callers := loop.create_future()])
            await wait_out([after_their_callers])

    def _join(self, call: _Call) -> _Batch:
        with self._joining:
            self._next.calls.append(call)
            return self._next

    def _start_when_filled(
        self, batch: _Batch, do_all: DoAll[T], size: int = 0, passes: int = MOST_PASSES
    ) -> None:
        """A callback and not a task, so that nothing can cancel it."""
        loop = asyncio.get_running_loop()
        if passes and len(batch.calls) > size:
            loop.call_soon(self._start_when_filled, batch, do_all, len(batch.calls), passes - 1)
            return

        def work() -> None:
            try:
                self._do(batch, do_all)
            finally:
                loop.call_soon_threadsafe(batch.loops[loop].wake)

        try:
            self._workers.submit(work)
        except RuntimeError:  # Python is exiting, and starts no more work in threads
            work()

    def _do(self, batch: _Batch, do_all: DoAll[T]) -> None:
        with batch.lock:
            if batch.is_done:
                return
            with self._doing:
                with self._joining:
                    if self._next is batch:
                        self._next = _Batch()
                _do_what_can_be(batch.calls, do_all)
                batch.is_done = True


def _do_what_can_be(calls: list[_Call], do_all: DoAll[Any]) -> None:
    """A batch that fails is halved, until the item that is at fault stands alone."""
    try:
        for call, result in zip(calls, do_all([call.item for call in calls]) or (), strict=False):
            call.result = result
    except StoreUnavailable as error:  # it has been waited for, and no item is at fault
        for call in calls:
            call.result = copy.copy(error)
    except Exception as error:
        if half := len(calls) // 2:
            _do_what_can_be(calls[:half], do_all)
            _do_what_can_be(calls[half:], do_all)
        else:
            calls[0].result = error
