"""The checkpointer as `update_state` sees it.

An edit drops the tasks of the superstep that was under way. What must outlast them is noted in
the state: the tokens that they had used, the outputs of the calls that had ended, and which of the
other calls may have run.
"""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from glassloop.base.failures import outcome_unknown
from glassloop.base.fates import Unknown, fate_of
from glassloop.base.io import Io
from glassloop.base.messages import open_calls
from glassloop.base.tally import COUNT, TURN, with_count
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.endings import left_in
from glassloop.base.upstream.storage import Saver
from glassloop.base.upstream.subtasks import outputs_of_unfinished
from glassloop.nodes.tools.gate import closing_result, with_finished
from glassloop.nodes.turn import Turn
from glassloop.threads.history.checking import HistoryCheckingSaver
from glassloop.threads.recovery.healing import messages_in, readable
from glassloop.threads.recovery.progress import never_started, nodes_without_calls

_SPENT = ("usage", "unpriced")
"""The part of a count that is not counted again when its task runs anew."""


class EditSaver(HistoryCheckingSaver):
    def __init__(self, saver: Saver, graph: Any) -> None:
        super().__init__(saver)
        self._graph, self._has_note = graph, False

    async def load(self, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
        saved = await super().load(config, io)
        if not (saved and TURN in self._graph.channels and upstream.due_nodes(saved.checkpoint)):
            return saved
        values, outputs = saved.checkpoint["channel_values"], []
        turn = stored = values.get(TURN, {})
        if saved.pending_writes and await self._is_latest(config, saved, io):  # a fork starts anew
            saved, turn = _with_tokens_moved(saved, turn)
            outputs = [*_outputs_of_finished(saved, self._graph), *outputs_of_unfinished(saved)]
        if await self._was_cut_off(saved, io):
            channels = await upstream.load_channels(self._graph.channels, saved, self, io)
            turn = _with_calls_noted(turn, messages_in(channels), outputs)
        if turn is stored:
            return saved
        self._has_note, values = True, values | {TURN: turn}
        return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})

    async def _is_latest(self, config: RunnableConfig, saved: CheckpointTuple, io: Io) -> bool:
        if not config["configurable"].get("checkpoint_id"):
            return True
        thread: Any = {"configurable": {**config["configurable"], "checkpoint_id": None}}
        latest = await io.either(self.saver.get_tuple, self.saver.aget_tuple, thread)
        return latest is not None and latest.checkpoint["id"] == saved.checkpoint["id"]

    async def _was_cut_off(self, saved: CheckpointTuple, io: Io) -> bool:
        graph = self._graph
        due = upstream.due_nodes(saved.checkpoint) - nodes_without_calls(graph)
        is_ours = not due.isdisjoint(graph.nodes)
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


def _with_tokens_moved(
    saved: CheckpointTuple, turn: dict[str, Any]
) -> tuple[CheckpointTuple, dict[str, Any]]:
    """From the pending writes to the turn. An edit `as_node=END` would apply them once more."""
    if left := left_in(saved.pending_writes or ()):
        turn = with_count(turn, left)
    writes = []
    for task_id, channel, item in saved.pending_writes or ():
        if channel == TURN and (count := item.get(COUNT)):
            turn = with_count(turn, {key: count[key] for key in count if key in _SPENT})
            item = item | {COUNT: {key: count[key] for key in count if key not in _SPENT}}
        writes.append((task_id, channel, item))
    return saved._replace(pending_writes=writes), turn


def _outputs_of_finished(saved: CheckpointTuple, graph: Any) -> Iterator[Any]:
    """The finished tasks' results, as tools' outputs. A task's other writes go with its first."""
    for writes in upstream.unapplied_writes(saved, graph.builder.channels):
        said = [m for key, item in writes if key == "messages" for m in readable(item)]
        results = [message for message in said if isinstance(message, ToolMessage)]
        others = [("messages", [m]) for m in said if not isinstance(m, ToolMessage)]
        others += [w for w in writes if w[0] != "messages" and not (w[0] == TURN and COUNT in w[1])]
        if results and others:
            yield [results.pop(0), *(Command(update={key: item}) for key, item in others)]
        yield from results


def _with_calls_noted(turn: dict[str, Any], messages: list[Any], outputs: list[Any]) -> Any:
    """All code that would run a call again, or say "not run" of it, looks here."""
    if outputs:
        turn = turn | {"approved": with_finished(messages, Turn.load(turn), outputs)}
    result_for = closing_result(messages, Turn.load(turn), outcome_unknown)
    ids = [call["id"] for call in open_calls(messages) if fate_of(result_for(call)) == Unknown()]
    return turn | {"cut_off": ids} if ids else turn
