"""What our two checkpointers share: one object for sync and async, with locks and upkeep."""

import asyncio
import builtins
import contextvars
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver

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
    _workers: ThreadPoolExecutor

    @abstractmethod
    def close(self) -> None:
        """Close the connections."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise a `StorageError` if it is known that writes will fail."""

    @abstractmethod
    def _column(self, query: str, *values: str) -> builtins.list[Any]:
        """What a query of one column gives."""

    @abstractmethod
    def namespaces(self, thread_id: str) -> builtins.list[str]:
        """The root graph's, which is "", and those of the graphs that ran inside it."""

    @abstractmethod
    def drop(self, thread_id: str, *, up_to: str, but: Collection[str]) -> int:
        """Delete checkpoints in one transaction, and count them. Those spared lose their parent."""

    def thread_ids(self, limit: int | None = None) -> builtins.list[str]:
        """The most recently used first."""
        return self._column(_BY_RECENCY if limit is None else f"{_BY_RECENCY} LIMIT {limit:d}")

    def delete_thread(self, thread_id: str) -> None:
        self.drop(str(thread_id), up_to=_LAST_ID, but=())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await to_the_end(None, self.close)

    async def aget_tuple(self, config: Any) -> Any:
        return await self._aside(self.get_tuple, config)

    async def alist(self, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for saved in await self._aside(lambda: list(self.list(config, **kwargs))):
            yield saved

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return await self._aside(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: Any, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await self._aside(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._aside(self.delete_thread, thread_id)

    async def aprune(self, thread_ids: Any, **kwargs: Any) -> None:
        await self._aside(self.prune, thread_ids, **kwargs)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        return await self._aside(self.get_delta_channel_history, **kwargs)

    async def _aside(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return await to_the_end(self._workers, partial(function, *args, **kwargs))


async def to_the_end(workers: Executor | None, function: Callable[[], T]) -> T:
    """Call a function in a thread. A cancelled caller waits for it.

    So a result that was handed over for storing is stored, and before the thread's next run.
    """
    context = contextvars.copy_context()
    call = asyncio.get_running_loop().run_in_executor(workers, context.run, function)
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.wait([call])
        raise
