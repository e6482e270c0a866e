"""The checkpointer as `update_state` sees it.

An edit drops the tasks of the superstep that was under way. What must outlast them is noted in
the state: the tokens that they had used, what the calls that had ended gave, and which of the other
calls may have run. The results wait in the turn's records for the tools node, since the edit runs
a router again, and that expects the thread to end in the reply. An edit `as_node` that node
delivers them itself.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command

from glassloop.base.failures import outcome_unknown
from glassloop.base.fates import Unknown, fate_of
from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls
from glassloop.base.tally import COUNT, TURN, with_count
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.endings import left_in
from glassloop.base.upstream.loops import nodes_with_role, writes_in
from glassloop.base.upstream.storage import Saver, Write
from glassloop.base.upstream.subtasks import outputs_of_unfinished
from glassloop.base.upstream.tasks import (
    gotos_in,
    put_routes,
    read_state,
    take_back_writes,
    write_state,
    writes_to,
)
from glassloop.nodes.tools.gate import closing_result, finished_outputs, with_finished
from glassloop.nodes.tools.outputs import results_in
from glassloop.nodes.turn import Turn, used
from glassloop.threads.history.checking import HistoryCheckingSaver
from glassloop.threads.recovery.healing import (
    Channels,
    applicable,
    applied,
    in_order_of_calls,
    messages_in,
    readable,
    trial_channels,
)
from glassloop.threads.recovery.progress import is_latest, never_started, nodes_without_calls

_SPENT = ("usage", "unpriced")
"""The part of a count that is not counted again when its task runs anew."""


class EditSaver(HistoryCheckingSaver):
    def __init__(self, saver: Saver, graph: Any) -> None:
        super().__init__(saver)
        self._graph, self._changed = graph, set[str]()

    async def load(self, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
        saved = await super().load(config, io)
        if not (saved and TURN in self._graph.channels and upstream.due_nodes(saved.checkpoint)):
            return saved
        has_work_to_keep = saved.pending_writes and await is_latest(config, self.saver, io)
        if has_work_to_keep:  # a fork from an earlier checkpoint starts anew
            saved = self._keep_tokens(saved)
        if not await self._was_cut_off(saved, io):
            return saved
        channels = await upstream.load_channels(self._graph.channels, saved, self, io)
        messages = messages_in(channels)
        if has_work_to_keep and open_calls(messages):
            saved = await self._keep_finished_calls(saved, channels, io)
        result_for = closing_result(messages, Turn.load(_turn_in(saved)), outcome_unknown)
        ids = [c["id"] for c in open_calls(messages) if fate_of(result_for(c)) == Unknown()]
        return self._with(saved, {TURN: _turn_in(saved) | {"cut_off": ids}}) if ids else saved

    def _keep_tokens(self, saved: CheckpointTuple) -> CheckpointTuple:
        """They leave the pending writes, which an edit `as_node=END` would apply once more."""
        counts, writes = [left_in(saved.pending_writes or ())], []
        for task_id, channel, item in saved.pending_writes or ():
            if channel == TURN and (count := item.get(COUNT)):
                counts.append({key: count[key] for key in count if key in _SPENT})
                item = item | {COUNT: {key: count[key] for key in count if key not in _SPENT}}
            writes.append((task_id, channel, item))
        if not any(counts):
            return saved
        turn = reduce(with_count, filter(None, counts), _turn_in(saved))
        return self._with(saved._replace(pending_writes=writes), {TURN: turn})

    async def _keep_finished_calls(
        self, saved: CheckpointTuple, channels: Channels, io: Io
    ) -> CheckpointTuple:
        """Their changes to the state come before the edit, as `get_state` has shown them."""
        keys = {
            k for k in self._graph.builder.channels if not isinstance(channels[k], UntrackedValue)
        }
        outputs, tasks = [], []
        for output in outputs_of_unfinished(saved):
            outputs.append(_without_changes(output))
            tasks.append(writes_in(output))
        for writes in upstream.unapplied_writes(saved, keys):
            if said := _outputs_in(writes):
                outputs += said
                tasks.append([w for w in writes if not (w[0] == TURN and COUNT in w[1])])
        if not outputs:
            return saved
        tasks = [[write for write in task if write[0] in keys - {"messages"}] for task in tasks]
        trial = await trial_channels(saved, self._graph, self, io)
        changes = [write for task in applicable(tasks, trial) for write in task]
        after = applied(changes, channels)
        values = {key: _stored_form(after[key]) for key, _ in changes}
        turn = values.get(TURN, _turn_in(saved))
        records = with_finished(messages_in(channels), Turn.load(turn), outputs)
        return self._with(
            _with_writes_spent(saved, changes), values | {TURN: turn | {"approved": records}}
        )

    def _with(self, saved: CheckpointTuple, values: dict[str, Any]) -> CheckpointTuple:
        self._changed |= values.keys()
        checkpoint = saved.checkpoint.copy()
        versions = checkpoint["channel_versions"]
        checkpoint["channel_values"] = checkpoint["channel_values"] | values
        checkpoint["channel_versions"] = dict.fromkeys(values, max(versions.values())) | versions
        return saved._replace(checkpoint=checkpoint)

    async def _was_cut_off(self, saved: CheckpointTuple, io: Io) -> bool:
        graph = self._graph
        due = upstream.due_nodes(saved.checkpoint) - nodes_without_calls(graph)
        is_ours = not due.isdisjoint(graph.nodes)
        return is_ours and not await never_started(saved, False, graph, self.saver, io)

    def prepare(self, *put: Any) -> tuple[Any, ...]:
        """A store keeps only the values that have a new version."""
        config, checkpoint, metadata, new_versions = put
        if not (unstored := self._changed - new_versions.keys()):
            return put
        versions = checkpoint["channel_versions"]
        new = dict.fromkeys(unstored, self.get_next_version(max(versions.values()), None))
        checkpoint = {**checkpoint, "channel_versions": versions | new}
        return config, checkpoint, metadata, new_versions | new


def delivering_finished_calls(graph: Any) -> Any:
    """The copy of a graph that an edit is made on. An edit runs only its node's writers."""
    nodes, deliver = dict(graph.nodes), _FinishedCalls(not nodes_with_role(graph, "agent"))
    for name in nodes_with_role(graph, "tools") if TURN in graph.channels else ():
        update, *routers = nodes[name].writers
        nodes[name] = nodes[name].copy({"writers": [update, deliver, *routers]})
    return graph.copy({"nodes": nodes})


@dataclass(eq=False)
class _FinishedCalls(Node):
    """Ends the round as the tools node would, for the calls that the edit has left as they were."""

    counts_calls: bool
    """False where an `AgentNode` counts each round."""

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        state = read_state(config, ["messages", TURN], own_writes=True)
        thread = readable(state.get("messages", []))
        if outputs := finished_outputs(thread, Turn.of(state)):
            edit = writes_to(config, "messages")
            take_back_writes(config, lambda key: key == "messages")
            for task in in_order_of_calls([edit, *map(writes_in, outputs)], thread):
                for key, item in task:
                    write_state(config, {key: item})
            delivered = [c["id"] for c in open_calls(thread) if any(results_in(outputs, c))]
            write_state(config, used(delivered))
            put_routes(config, gotos_in(outputs))
        if self.counts_calls and (answered := _open(config, False) - _open(config, True)) > 0:
            write_state(config, {TURN: {COUNT: {"tool_calls": answered}}})
        return input


def _open(config: RunnableConfig, after_edit: bool) -> int:
    state = read_state(config, ["messages"], own_writes=after_edit)
    return len(open_calls(readable(state.get("messages", []))))


def _turn_in(saved: CheckpointTuple) -> dict[str, Any]:
    return dict(saved.checkpoint["channel_values"].get(TURN, {}))


def _outputs_in(writes: list[Write]) -> list[Any]:
    """A finished task's results, as tools' outputs. Its other messages go with the last."""
    said = [message for key, item in writes if key == "messages" for message in readable(item)]
    outputs: list[Any] = [message for message in said if isinstance(message, ToolMessage)]
    if outputs and (others := [m for m in said if not isinstance(m, ToolMessage)]):
        outputs[-1] = Command(update={"messages": [outputs[-1], *others]})
    return outputs


def _without_changes(output: Any) -> Any:
    """A tool's output with just its messages and its routes."""
    if isinstance(output, list):
        return [*map(_without_changes, output)]
    if not isinstance(output, Command) or output.graph:
        return output
    said = [m for key, item in writes_in(output) if key == "messages" for m in readable(item)]
    return replace(output, update={"messages": said})


def _stored_form(channel: Any) -> Any:
    return channel.get() if upstream.is_delta(channel) else channel.checkpoint()


def _with_writes_spent(saved: CheckpointTuple, changes: list[Write]) -> CheckpointTuple:
    """No task has these any more. They stay in sight, so that a delta channel is stored whole."""
    rest = [
        w
        for w in saved.pending_writes or ()
        if not any(w[1] == key and w[2] is item for key, item in changes)
    ]
    return saved._replace(pending_writes=[*rest, *(("spent", *write) for write in changes)])
