"""The checkpointer as one run of an agent sees it. The run's own load is the only one made."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import START
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.pauses import questions_in
from glassloop.nodes.tools.decisions import requests_in
from glassloop.threads.history.channel import MessagesChannel
from glassloop.threads.history.checking import HistoryCheckingSaver, with_empty_start
from glassloop.threads.locks.thread_lock import ThreadLock
from glassloop.threads.recovery.healing import healed
from glassloop.threads.recovery.progress import Pace, is_latest
from glassloop.threads.stores.checkpointer import Checkpointer

_ANSWERED = (
    "The pause at this checkpoint was already answered. To decide anew, call invoke(None, config) "
    "with this checkpoint, which asks again on a new branch. Then send the answer with the "
    "thread_id alone, and no checkpoint_id."
)


@dataclass
class _Position:
    """Graphs inside the run get this saver too, but the first load is the agent's."""

    is_loaded: bool
    namespace: str | None = None
    due: set[str] = field(default_factory=set)


class RunSaver(HistoryCheckingSaver):
    """Makes the thread fit to go on as the run loads it, and notes the run's progress."""

    def __init__(
        self,
        graph: Any,
        input: Any,
        config: RunnableConfig,
        options: Mapping[str, Any],
        lock: ThreadLock | None,
    ) -> None:
        super().__init__(saver := graph.checkpointer_for(config))
        self._lock: ThreadLock | None = lock or (
            saver._lock if isinstance(saver, RunSaver) else None
        )
        """The root graph's."""
        self._graph, self._input, self._config = graph, input, config
        self._messages = graph.channels.get("messages")
        self._at = _Position(is_loaded=upstream.is_replayed(config))
        self._pace = Pace(
            upstream.durability_of(config, options.get("durability")),
            options.get("interrupt_before") or graph.interrupt_before_nodes,
            options.get("interrupt_after") or graph.interrupt_after_nodes,
        )

    async def load(self, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
        is_first, self._at.is_loaded = not self._at.is_loaded, True
        saved = await super().load(config, io)
        if not is_first:
            return saved
        self._at.namespace = config["configurable"].get("checkpoint_ns", "")
        if isinstance(self._input, Command):
            await self._check_command(config, saved, io)
        if not saved:
            return None
        if root := upstream.resumed_root(self._config):
            await self._check_root(root, io)
        due = upstream.due_nodes(saved.checkpoint)
        if not (due or saved.pending_writes):
            return saved
        if upstream.resumes(self._input, self._config, saved):
            saved = self._as_ours(saved)
            await self._pace.resume(saved, self.saver, io)
            self._at.due = upstream.due_nodes(saved.checkpoint)
            return saved
        if self._messages is None or not self._graph.builder:
            return saved
        if not await is_latest(config, self, io):
            return saved  # what followed it belongs to the branch that the user is leaving
        return await healed(saved, self._graph, self, io)

    async def history(self, config: RunnableConfig, channels: Sequence[str], io: Io) -> Any:
        """The agent's own messages need not be read again from their start."""
        saver, saved, where = self.saver, self._loaded, config["configurable"]
        if not (
            saved
            and saved.checkpoint["id"] == where.get("checkpoint_id")
            and where.get("checkpoint_ns") == self._at.namespace
            and "messages" in channels
            and isinstance(self._messages, MessagesChannel)
            and isinstance(saver, Checkpointer)
        ):
            return await super().history(config, channels, io)
        found = {}
        if saver.recent.has(saved):
            catch_up = partial(saver.recent.caught_up, saved, saver.get_tuple)
            if history := await io.either(catch_up, partial(saver.aside, catch_up)):
                found["messages"] = history
        if others := [key for key in channels if key not in found]:
            found |= await super().history(config, others, io)
        saver.recent.keep(saved, found["messages"])
        return found

    async def write(self, write: Callable[[], Awaitable[Any]], io: Io) -> Any:
        return await (self._lock.covering(write, io) if self._lock else write())

    def prepare(self, *put: Any) -> tuple[Any, ...]:
        config, checkpoint, metadata, new_versions = put
        where, at = config["configurable"], self._at
        if where["checkpoint_ns"] != at.namespace:
            return put
        if not where.get("checkpoint_id") and upstream.is_delta(self._messages):
            checkpoint, new_versions = with_empty_start(checkpoint, new_versions)
        ran, at.due = at.due, upstream.due_nodes(checkpoint)
        note = self._pace.note(metadata.get("source"), ran, at.due)
        return config, checkpoint, {**metadata, **note}, new_versions

    async def _check_command(
        self, config: RunnableConfig, saved: CheckpointTuple | None, io: Io
    ) -> None:
        """Refuse an answer that would not be obeyed, before anything is stored."""
        if self._input.resume is None:
            if self._input.update is None and not self._input.goto:
                raise UsageError(
                    "The Command is empty, and None is no answer to a pause. Give resume= another "
                    "value, or pass None as the input to go on without an answer."
                )
        elif not saved:
            raise UsageError(
                f"Thread {config['configurable']['thread_id']!r} has no pause to resume: nothing "
                "is stored there. Check the thread_id and the checkpointer."
            )
        elif upstream.was_answered(saved) and not await is_latest(config, self, io):
            raise UsageError(_ANSWERED)

    async def _check_root(self, root: RunnableConfig, io: Io) -> None:
        """A plain parent would take this agent's old outcome for that of the new answer."""
        saved = await super().load(root, io)
        if saved and upstream.got_past_pause(saved) and not await is_latest(root, self, io):
            raise UsageError(_ANSWERED)

    def _as_ours(self, saved: CheckpointTuple) -> CheckpointTuple:
        """Another agent may have begun the turn, and its nodes have other names."""
        builder = self._graph.builder
        nodes = builder.nodes if builder else self._graph.nodes
        absent = upstream.due_nodes(saved.checkpoint) - {START, *nodes}
        if absent and (questions := questions_in(saved.pending_writes or ()).values()):
            if absent <= self._graph.nodes.keys() and all(map(requests_in, questions)):
                return saved  # see graph/rewiring/dropped_approval.py
            raise UsageError(
                f"The thread is paused in the node {min(absent)!r}, which this agent lacks. "
                "Resume it with the graph that paused it, or send a new message."
            )
        agent = self._graph.layout.roles.agent
        return upstream.rerouted(saved, builder.nodes, builder.entry(agent)) if agent else saved
