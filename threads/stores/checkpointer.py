"""What our two checkpointers share: one object for sync and async, with locks and upkeep."""

import asyncio
import builtins
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.threads.errors import StorageError
from glassloop.threads.locks.cancelling import start_in, to_the_end, wait_out
from glassloop.threads.locks.pacing import give_way
from glassloop.threads.stores.recent import RecentHistories

T = TypeVar("T")

LOCK_TIMEOUT = 60.0
"""Seconds that a run waits for its thread."""

RECENCY_INDEX = "glassloop_recency ON checkpoints (checkpoint_id) WHERE checkpoint_ns = ''"

_BY_RECENCY = """
    SELECT thread_id FROM checkpoints c WHERE checkpoint_ns = '' AND checkpoint_id = (
        SELECT max(checkpoint_id) FROM checkpoints
        WHERE thread_id = c.thread_id AND checkpoint_ns = '')
    ORDER BY checkpoint_id DESC
"""
_LAST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"


class ProcessLocks(Protocol):
    """Numbered locks among the processes that use one store. A dead process holds none."""

    workers: Executor | None
    """Where an async run makes these calls. None if they never block."""

    def number(self, thread_id: str) -> int:
        """A thread's lock. It is even, and the next number is the thread's too."""

    def try_lock(self, number: int) -> bool: ...

    def unlock(self, number: int) -> None:
        """Let go, if this process has the lock. It never fails."""


class Checkpointer(BaseCheckpointSaver[str], ABC):
    """A LangGraph saver whose async methods run the sync ones in threads of its own."""

    lock_timeout: float = LOCK_TIMEOUT
    locks: ProcessLocks | None = None
    _STRAY_INPUT: str
    """A query for the writes to `messages` by one task, before one checkpoint of a thread."""

    def __init__(self, workers: int) -> None:
        self.recent = RecentHistories()
        self._workers = ThreadPoolExecutor(workers, thread_name_prefix="glassloop-store")
        self._writing: dict[asyncio.Future[Any], str] = {}
        self._pid = os.getpid()

    @abstractmethod
    def error(self, why: str) -> StorageError: ...

    @abstractmethod
    def close(self) -> None:
        """Close the connections."""

    @abstractmethod
    def _column(self, query: str, *values: str) -> builtins.list[Any]:
        """What a query of one column gives."""

    @abstractmethod
    def namespaces(self, thread_id: str) -> builtins.list[str]:
        """The root graph's, which is "", and those of the graphs that ran inside it."""

    @abstractmethod
    def drop(self, thread_id: str, *, up_to: str, but: Collection[str]) -> int:
        """Delete checkpoints in one transaction, and count them. Those spared lose their parent."""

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

    def stray_input(self, config: Any, task_id: str) -> builtins.list[Any]:
        """What a task wrote to `messages` on a checkpoint, before this one, that was not stored."""
        where = config["configurable"]
        keys = str(where["thread_id"]), where["checkpoint_ns"], where["checkpoint_id"], task_id
        blobs = self._column(self._STRAY_INPUT, *keys)
        return [self.serde.loads_typed(("msgpack", blob)) for blob in blobs]

    def thread_ids(self, limit: int | None = None) -> builtins.list[str]:
        """The most recently used first."""
        return self._column(_BY_RECENCY if limit is None else f"{_BY_RECENCY} LIMIT {limit:d}")

    def delete_thread(self, thread_id: str) -> None:
        self.drop(str(thread_id), up_to=_LAST_ID, but=())
        self.recent.forget(str(thread_id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await to_the_end(start_in(None, self.close))

    async def aget_tuple(self, config: Any) -> Any:
        return await self.aside(self.get_tuple, config)

    async def alist(self, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for saved in await self.aside(lambda: list(self.list(config, **kwargs))):
            yield saved

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        stored = await self._write_aside(self.put, config, checkpoint, metadata, new_versions)
        await give_way()
        return stored

    async def aput_writes(
        self, config: Any, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await self._write_aside(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.aside(self.delete_thread, thread_id)

    async def aprune(self, thread_ids: Any, **kwargs: Any) -> None:
        await self.aside(self.prune, thread_ids, **kwargs)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        return await self.aside(self.get_delta_channel_history, **kwargs)

    async def writes_landed(self, thread_id: str) -> None:
        """Wait for the writes to a thread that this event loop has under way."""
        loop, writing = asyncio.get_running_loop(), self._writing.copy()
        await wait_out([w for w, to in writing.items() if to == thread_id and w.get_loop() is loop])

    async def _write_aside(self, write: Callable[..., T], config: Any, *args: Any) -> T:
        self.check_usable()
        call = start_in(self._workers, partial(write, config, *args))
        self._writing[call] = str(config["configurable"]["thread_id"])
        try:
            return await to_the_end(call)
        finally:
            del self._writing[call]

    async def aside(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call a function that uses this store, in one of its threads."""
        self.check_usable()
        result = await to_the_end(start_in(self._workers, partial(function, *args, **kwargs)))
        await give_way()
        return result
