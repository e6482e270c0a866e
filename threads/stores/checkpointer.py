"""What our two checkpointers share: one object for sync and async, with locks."""

import asyncio
import builtins
import contextvars
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.upstream.statements import Statements, writing_to
from glassloop.threads.errors import StorageError
from glassloop.threads.locks.cancelling import to_the_end
from glassloop.threads.stores.batches import Batches, call_each
from glassloop.threads.stores.recent import RecentHistories

T = TypeVar("T")

Sql = Callable[..., list[tuple[Any, ...]]]
"""Runs a statement, with a `?` for each value that follows it, and gives its rows."""

LOCK_TIMEOUT = 60.0
"""Seconds that a run waits for its thread."""

RECENCY_INDEX = "glassloop_recency ON checkpoints (checkpoint_id) WHERE checkpoint_ns = ''"

INBOX = "glassloop_inbox"
CREATE_INBOX = f"""
    CREATE TABLE IF NOT EXISTS {INBOX} (
        thread_id TEXT NOT NULL, id TEXT NOT NULL, body TEXT, state TEXT, position INTEGER,
        PRIMARY KEY (thread_id, id))
"""

_BY_RECENCY = """
    SELECT thread_id FROM checkpoints c WHERE checkpoint_ns = '' AND checkpoint_id = (
        SELECT max(checkpoint_id) FROM checkpoints
        WHERE thread_id = c.thread_id AND checkpoint_ns = '')
    ORDER BY checkpoint_id DESC
"""


class Write(NamedTuple):
    """One `put` or `put_writes`, as rows. It is safe to repeat."""

    thread_id: str
    checkpoint_ids: set[str | None]
    """The checkpoint that it builds on, and the one that it makes."""
    statements: Statements


class ProcessLocks(Protocol):
    """Numbered locks among the processes that use one store. A dead process holds none."""

    def number(self, thread_id: str) -> int:
        """A thread's lock. It is even, and the next number is the thread's too."""

    async def try_lock(self, number: int, io: Io, unless_held: int | None = None) -> bool:
        """Take a lock, but not while another process has the lock `unless_held`."""

    async def unlock(self, numbers: list[int], io: Io) -> None:
        """Let go of those that this process has. It never fails."""


class Checkpointer(BaseCheckpointSaver[str], ABC):
    """A LangGraph saver whose async methods run the sync ones in threads of its own."""

    lock_timeout: float = LOCK_TIMEOUT
    locks: ProcessLocks | None = None
    has_inbox = False
    """Whether it may use the table through which other processes steer a turn."""
    TABLES: ClassVar[dict[str, str]]
    """The tables that hold a thread, each with its columns after `thread_id`."""
    WRITES: str
    WRITTEN_VALUE: str
    """The table of the tasks' writes, and its column for what was written."""

    def __init__(self, workers: int) -> None:
        self.recent = RecentHistories()
        self._workers = ThreadPoolExecutor(workers, thread_name_prefix="glassloop-store")
        self._writes: Batches[Write] = Batches(self._workers)
        self.inbox_reads: Batches[str] = Batches(self._workers)
        self._shared_hops = Batches[Any](self._workers) if workers == 1 else None
        self._pid = os.getpid()

    @abstractmethod
    def error(self, why: str) -> StorageError: ...

    @abstractmethod
    def close(self) -> None:
        """Close the connections."""

    @abstractmethod
    def query(self, statement: str, *values: object) -> builtins.list[tuple[Any, ...]]:
        """An `Sql` whose statement is a transaction of its own. It must be safe to repeat."""

    @abstractmethod
    def transaction(self, work: Callable[[Sql], T]) -> T:
        """Do all of some work or none. It is done again if the connection was lost."""

    @abstractmethod
    def _commit(self, writes: builtins.list[Write]) -> None:
        """Store all of these writes, or none."""

    def check_usable(self) -> None:
        """A child shares its parent's connections, and has neither its threads nor its locks."""
        if self._pid != os.getpid():
            raise self.error(
                "its checkpointer was opened before this process was forked. Open it after the "
                "fork, in each worker: in your app's lifespan, say, and not at import."
            )

    def check_writable(self) -> None:
        """Raise a `StorageError` if it is known that writes will fail."""
        self.check_usable()

    def is_inbox_made(self) -> bool:
        return self.has_inbox

    def make_inbox(self) -> None:
        """For a store that leaves this table to the first message."""

    def stray_input(self, config: Any, task_id: str) -> builtins.list[Any]:
        """What a task wrote to `messages` on a checkpoint, before this one, that was not stored."""
        where = config["configurable"]
        keys = str(where["thread_id"]), where["checkpoint_ns"], where["checkpoint_id"], task_id
        rows = self.query(
            f"SELECT {self.WRITTEN_VALUE} FROM {self.WRITES} "
            "WHERE (thread_id, checkpoint_ns) = (?, ?) AND checkpoint_id < ? AND task_id = ? "
            "AND channel = 'messages' ORDER BY checkpoint_id, idx",
            *keys,
        )
        return [self.serde.loads_typed(("msgpack", blob)) for (blob,) in rows]

    def thread_ids(self, limit: int | None = None) -> builtins.list[str]:
        """The most recently used first."""
        query = _BY_RECENCY if limit is None else f"{_BY_RECENCY} LIMIT {limit:d}"
        return [thread_id for (thread_id,) in self.query(query)]

    def namespaces(self, thread_id: str) -> builtins.list[str]:
        """The root graph's, which is "", and those of the graphs that ran inside it."""
        query = "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ?"
        return [namespace for (namespace,) in self.query(query, thread_id)]

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return run_now(self._store(SYNC, "put", config, checkpoint, metadata, new_versions))

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        run_now(self._store(SYNC, "put_writes", config, writes, task_id, task_path))

    async def _store(self, io: Io, method: str, config: Any, *args: Any) -> Any:
        write, stored = self._as_write(method, config, *args)
        await self._writes.call(self._commit, write, io)
        return stored

    def _as_write(self, method: str, config: Any, *args: Any) -> tuple[Write, Any]:
        """What this method of LangGraph's saver would write, and what it returns."""
        self.check_usable()
        theirs = super(Checkpointer, writing_to(statements := Statements(), self))
        stored = getattr(theirs, method)(config, *args)
        ids = {one["configurable"].get("checkpoint_id") for one in (config, stored or config)}
        return Write(str(config["configurable"]["thread_id"]), ids, statements), stored

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await to_the_end(asyncio.get_running_loop().run_in_executor(None, self.close))

    async def aget_tuple(self, config: Any) -> Any:
        return await self.aside(self.get_tuple, config)

    async def alist(self, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for saved in await self.aside(lambda: list(self.list(config, **kwargs))):
            yield saved

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return await self._store(ASYNC, "put", config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: Any, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await self._store(ASYNC, "put_writes", config, writes, task_id, task_path)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        return await self.aside(self.get_delta_channel_history, **kwargs)

    async def writes_landed(self, thread_id: str) -> None:
        """Wait for the writes to a thread that this event loop has under way."""
        await self._writes.ended(lambda write: write.thread_id == thread_id)

    async def aside(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call a function that uses this store, in one of its threads.

        With one thread, the calls that wait go to it together. With more, each is a batch of one.
        """
        self.check_usable()
        call = partial(contextvars.copy_context().run, function, *args, **kwargs)
        result: T = await (self._shared_hops or Batches(self._workers)).call(call_each, call, ASYNC)
        return result
