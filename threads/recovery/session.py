"""A run and its thread: the run has the thread to itself, and finds it fit to go on."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.io import ASYNC, SYNC, run_now
from glassloop.base.upstream.graphs import CompiledBase
from glassloop.base.upstream.storage import CHECKPOINTER, announces_pause
from glassloop.base.upstream.tasks import full_config, is_nested
from glassloop.threads.locks.cancelling import Sheltered
from glassloop.threads.locks.thread_lock import HELD, ThreadLock, lock_thread, locks_around
from glassloop.threads.recovery.run_saver import RunSaver


class Session:
    """A context manager, sync or async. With no checkpointer it does nothing."""

    def __init__(
        self, graph: CompiledBase, input: Any, config: RunnableConfig, options: Mapping[str, Any]
    ) -> None:
        self.held_back: list[Any] = []
        self.settings: dict[str, Any] = {HELD: locks_around()}
        """What the run's `configurable` needs."""
        self._lock: ThreadLock | None = None
        if isinstance(saver := graph.checkpointer_for(config), BaseCheckpointSaver):
            if not is_nested(config):  # the thread is the root graph's
                self._lock = lock_thread(saver, config)
                self.settings[HELD] += (self._lock,)
                if config["configurable"]["thread_id"] == 0:  # LangGraph makes text of all others
                    self.settings["thread_id"] = "0"
            self.settings[CHECKPOINTER] = RunSaver(graph, input, config, options, self._lock)

    def shielded(self, chunks: Any) -> Any:
        """The run's async stream, such that a cancelled run ends in order before its lock goes."""
        return Sheltered(chunks, then=self._lock.release_after_writes) if self._lock else chunks

    def lets_out(self, chunk: Any) -> bool:
        """From an interrupt on, chunks wait for the lock's end: a reader may answer at once."""
        if self._lock and (self.held_back or announces_pause(chunk)):
            self.held_back.append(chunk)
        return not self.held_back

    def __enter__(self) -> None:
        if self._lock:
            run_now(self._lock.acquire(SYNC))

    def __exit__(self, *_: object) -> None:
        if self._lock:
            run_now(self._lock.release(SYNC))

    async def __aenter__(self) -> None:
        if self._lock:
            await self._lock.acquire(ASYNC)

    async def __aexit__(self, *_: object) -> None:
        if self._lock:
            await self._lock.release(ASYNC)


def lock_for_edit(graph: CompiledBase, config: RunnableConfig) -> ThreadLock | nullcontext[None]:
    """`update_state` takes its turn too: a run that is under way would write over it."""
    config = full_config(graph, config)
    saver = graph.checkpointer_for(config)
    return lock_thread(saver, config) if isinstance(saver, BaseCheckpointSaver) else nullcontext()
