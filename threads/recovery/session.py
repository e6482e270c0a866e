"""A run and its thread: the run has the thread to itself, and finds it fit to go on."""

from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, nullcontext, suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.deadline import Deadline
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.upstream.endings import OwnControl
from glassloop.base.upstream.graphs import CompiledBase
from glassloop.base.upstream.storage import CHECKPOINTER, announces_pause
from glassloop.base.upstream.tasks import full_config, is_nested
from glassloop.threads.locks.cancelling import Sheltered
from glassloop.threads.locks.thread_lock import HELD, ThreadLock, lock_thread, locks_around
from glassloop.threads.recovery.progress import is_latest
from glassloop.threads.recovery.run_saver import RunSaver

SYNC_TOOL_SECONDS = 30
"""How long a run keeps its thread for a sync tool, after its reader has left."""


class Session:
    """One run on a stored thread. The outermost graph's holds the thread's lock."""

    def __init__(
        self,
        graph: CompiledBase,
        input: Any,
        config: RunnableConfig,
        options: dict[str, Any],
        deadline: Deadline,
    ) -> None:
        self.settings: dict[str, Any] = {HELD: locks_around()}
        """What the run's `configurable` needs."""
        self._where, self._deadline = config["configurable"], deadline
        self.held_back: list[Any] = []
        self._lock: ThreadLock | None = None
        if isinstance(saver := graph.checkpointer_for(config), BaseCheckpointSaver):
            if not is_nested(config):
                self._lock, self._saver = lock_thread(saver, config).outside_its_run(), saver
                self._lock.belongs_to_run = True
                self.settings[HELD] += (self._lock,)
                self._control = options["control"] = OwnControl(options.get("control"), config)
                if self._where["thread_id"] == 0:  # LangGraph makes text of all others
                    self.settings["thread_id"] = "0"
            self.settings[CHECKPOINTER] = RunSaver(graph, input, config, options, self._lock)

    def stream(self, chunks: Any, config: RunnableConfig) -> Iterator[Any]:
        """The run's stream, inside the lock. It has not started, and will read `config`."""
        if not self._lock:
            yield from chunks
            return
        run_now(self._begin(self._lock, config, SYNC))
        try:
            with closing(chunks):
                try:
                    yield from filter(self.lets_out, chunks)
                except GeneratorExit as closed:
                    if isinstance(closed.__context__, KeyboardInterrupt):
                        self._deadline.give_up()
                    with suppress(Exception):  # nobody is left to tell
                        deque(chunks if self._grace() else (), maxlen=0)
                    raise
        finally:
            run_now(self._lock.release(SYNC))
        yield from self.held_back

    def astream(self, chunks: Any, config: RunnableConfig) -> Any:
        """The same for an async run, whose reader asks `lets_out` and then reads `held_back`."""

        async def locked(lock: ThreadLock) -> AsyncGenerator[Any, None]:
            await self._begin(lock, config, ASYNC)
            try:
                async with aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
            finally:
                await lock.release_after_writes()

        return Sheltered(locked(self._lock), self._grace) if self._lock else chunks

    async def _begin(self, lock: ThreadLock, config: RunnableConfig, io: Io) -> None:
        await lock.acquire(io)
        try:
            # `get_state(...).config` names the latest, which LangGraph would take for a fork.
            is_named = self._where.get("checkpoint_id") and not self._where.get("checkpoint_ns")
            if is_named and await is_latest({"configurable": self._where}, self._saver, io):
                config["configurable"]["checkpoint_id"] = None
        except BaseException:
            await lock.release(io)
            raise

    def lets_out(self, chunk: Any) -> bool:
        """From an interrupt on, chunks wait for the lock's end: a reader may answer at once."""
        if self._lock and (self.held_back or announces_pause(chunk)):
            self.held_back.append(chunk)
        return not self.held_back

    def _grace(self) -> float:
        """The reader has left. A sync tool cannot be stopped, so its step gets time to end."""
        self._control.own_reason = "its reader has left"
        self._deadline.give_up(after=SYNC_TOOL_SECONDS)  # first, so that no tool starts meanwhile
        if self._deadline.awaits_sync_tool:
            return SYNC_TOOL_SECONDS
        self._deadline.give_up()
        return 0


def lock_for_edit(graph: CompiledBase, config: RunnableConfig) -> ThreadLock | nullcontext[None]:
    """`update_state` takes its turn too: a run that is under way would write over it."""
    config = full_config(graph, config)
    saver = graph.checkpointer_for(config)
    if not isinstance(saver, BaseCheckpointSaver):
        return nullcontext()
    lock = lock_thread(saver, config)
    return lock if is_nested(config) else lock.outside_its_run()
