"""The checkpointer as `update_state` sees it.

An edit drops the tasks that were under way, and with them the sign that their calls may have run.
So that is noted in the state, where all code that would say "not run" looks.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from glassloop.base.failures import outcome_unknown
from glassloop.base.fates import Unknown, fate_of
from glassloop.base.io import Io
from glassloop.base.messages import open_calls
from glassloop.base.tally import TURN
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.storage import Saver
from glassloop.nodes.tools.gate import closing_result
from glassloop.nodes.turn import Turn
from glassloop.threads.history.checking import HistoryCheckingSaver
from glassloop.threads.recovery.healing import messages_in
from glassloop.threads.recovery.progress import never_started, nodes_without_calls


class EditSaver(HistoryCheckingSaver):
    def __init__(self, saver: Saver, graph: Any) -> None:
        super().__init__(saver)
        self._graph, self._has_note = graph, False

    async def load(self, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
        saved = await super().load(config, io)
        if not (saved and await self._was_cut_off(saved, io)):
            return saved
        channels = await upstream.load_channels(self._graph.channels, saved, self, io)
        values = saved.checkpoint["channel_values"]
        stored, messages = values.get(TURN, {}), messages_in(channels)
        result_for = closing_result(messages, Turn.load(stored), outcome_unknown)
        ids = [c["id"] for c in open_calls(messages) if fate_of(result_for(c)) == Unknown()]
        if not ids:
            return saved
        self._has_note, values = True, values | {TURN: stored | {"cut_off": ids}}
        return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})

    async def _was_cut_off(self, saved: CheckpointTuple, io: Io) -> bool:
        graph = self._graph
        due = upstream.due_nodes(saved.checkpoint) - nodes_without_calls(graph)
        is_ours = TURN in graph.channels and not due.isdisjoint(graph.nodes)
        return is_ours and not await never_started(saved, False, graph, self.saver, io)

    def prepare(self, *put: Any) -> tuple[Any, ...]:
        """A store keeps only the values that have a new version."""
        config, checkpoint, metadata, new_versions = put
        if not self._has_note or TURN in new_versions:
            return put
        versions = checkpoint["channel_versions"]
        new = {TURN: self.get_next_version(max(versions.values()), None)}
        checkpoint = {**checkpoint, "channel_versions": versions | new}
        return config, checkpoint, metadata, new_versions | new
