"""All writes that are waiting for a store go to it together, in one transaction.

No timer holds a write back: a batch is what arrives while the one before it is stored, or while
the event loop has more runs that are about to write. Each caller waits until its own write is
durable, and gets only its own error.
"""

import asyncio
import copy
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from glassloop.base.upstream.statements import Statements
from glassloop.threads.errors import StoreUnavailable
from glassloop.threads.locks.cancelling import to_the_end, wait_out

MOST_PASSES = 8
"""Of an event loop, for which a batch stays open while each pass adds to it."""


@dataclass(eq=False)
class Write:
    """One `put` or `put_writes`, as rows. It is safe to repeat."""

    thread_id: str
    checkpoint_ids: set[str | None]
    """The checkpoint that it builds on, and the one that it makes."""
    statements: Statements
    error: Exception | None = None


Commit = Callable[[list[Write]], None]
"""Stores all of these writes, or none."""


@dataclass
class _Batch:
    writes: list[Write] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    """The first caller to get this stores the batch for all."""
    is_done: bool = False
    calls: dict[asyncio.AbstractEventLoop, asyncio.Future[None]] = field(default_factory=dict)
    """The runs of one event loop are one such caller."""


class Writer:
    def __init__(self, workers: Executor) -> None:
        self._workers = workers
        self._next = _Batch()
        self._joining, self._storing = threading.RLock(), threading.Lock()
        self._awaited: dict[Write, asyncio.Future[None]] = {}

    def write(self, write: Write, commit: Commit) -> None:
        batch = self._join(write)
        try:
            self._store(batch, commit)
        except BaseException:  # Ctrl-C. The thread's lock is about to be freed.
            with batch.lock:
                batch.writes.remove(write)
            raise
        if write.error:
            raise write.error

    async def awrite(self, write: Write, commit: Commit) -> None:
        batch, loop = self._join(write), asyncio.get_running_loop()
        if loop not in batch.calls:
            batch.calls[loop] = loop.create_future()
            loop.call_soon(self._start_when_filled, batch, commit)
        self._awaited[write] = batch.calls[loop]
        try:
            await to_the_end(batch.calls[loop])
        finally:
            del self._awaited[write]
        if write.error:
            raise write.error

    async def landed(self, thread_id: str) -> None:
        """Wait for the writes to a thread that this event loop has under way."""
        awaited, loop = self._awaited.copy(), asyncio.get_running_loop()
        calls = {call for write, call in awaited.items() if write.thread_id == thread_id}
        await wait_out([call for call in calls if call.get_loop() is loop])

    def _join(self, write: Write) -> _Batch:
        with self._joining:
            self._next.writes.append(write)
            return self._next

    def _start_when_filled(
        self, batch: _Batch, commit: Commit, size: int = 0, passes: int = MOST_PASSES
    ) -> None:
        """A callback and not a task, so that nothing can cancel it."""
        loop = asyncio.get_running_loop()
        if passes and len(batch.writes) > size:
            loop.call_soon(self._start_when_filled, batch, commit, len(batch.writes), passes - 1)
            return
        try:
            call = loop.run_in_executor(self._workers, self._store, batch, commit)
            call.add_done_callback(lambda _: batch.calls[loop].set_result(None))
        except RuntimeError:  # Python is exiting, and starts no more work in threads
            self._store(batch, commit)
            batch.calls[loop].set_result(None)

    def _store(self, batch: _Batch, commit: Commit) -> None:
        with batch.lock:
            if batch.is_done:
                return
            with self._storing:
                with self._joining:
                    if self._next is batch:
                        self._next = _Batch()
                _commit_what_can_be(batch.writes, commit)
                batch.is_done = True


def _commit_what_can_be(writes: list[Write], commit: Commit) -> None:
    """A batch that fails is halved, until the write that is at fault stands alone."""
    try:
        commit(writes)
    except StoreUnavailable as error:  # it has been waited for, and no write is at fault
        for write in writes:
            write.error = copy.copy(error)
    except Exception as error:
        if half := len(writes) // 2:
            _commit_what_can_be(writes[:half], commit)
            _commit_what_can_be(writes[half:], commit)
        else:
            writes[0].error = error
