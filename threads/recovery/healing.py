"""New input on a thread whose last turn was cut short.

LangGraph would drop what that turn's last tasks had finished, and leave its calls unanswered.
"""

import copy
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple

from glassloop.base.failures import not_run, outcome_unknown
from glassloop.base.io import Io
from glassloop.base.messages import as_messages, last_round, open_calls
from glassloop.base.tally import TURN
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.loops import unbound, writes_in
from glassloop.base.upstream.storage import Saver, Write
from glassloop.base.upstream.subtasks import outputs_of_unfinished
from glassloop.nodes.tools.gate import closing_result, finished_outputs
from glassloop.nodes.turn import Turn
from glassloop.threads.recovery.progress import never_started

logger = logging.getLogger("glassloop")

Channels = Mapping[str, Any]


async def healed(saved: CheckpointTuple, graph: Any, saver: Saver, io: Io) -> CheckpointTuple:
    """The checkpoint with its finished work kept, and a result for each open call.

    Nothing is written here. The run stores all this with its input, in one checkpoint.
    """
    return upstream.with_writes_before_input(saved, (await _heal(saved, graph, saver, io))[1])


async def _heal(
    saved: CheckpointTuple, graph: Any, saver: Saver, io: Io
) -> tuple[Channels, list[Write]]:
    """The checkpoint's channels, and the writes that heal them."""
    keys = graph.builder.channels.keys()
    before = await trial_channels(saved, graph, saver, io)
    calls_ended = [
        [w for w in writes_in(one) if w[0] in keys] for one in outputs_of_unfinished(saved)
    ]
    nested = await _said_in_subgraphs(saved, graph, before, saver, io)
    tasks = applicable([*upstream.unapplied_writes(saved, keys), *calls_ended, *nested], before)
    after = applied([write for task in tasks for write in task], before)
    turn = Turn.load(after[TURN].get() if TURN in after and after[TURN].is_available() else {})
    if kept := finished_outputs(messages_in(after), turn):  # by an `update_state`
        tasks = applicable([*tasks, *([*writes_in(output)] for output in kept)], before)
        after = applied([write for task in tasks for write in task], before)
    messages = messages_in(after)

    last = next((m for m in reversed(messages) if not isinstance(m, ToolMessage)), None)
    if isinstance(last, AIMessage) and (calls := open_calls(messages)):
        is_new = not open_calls(messages_in(before))
        otherwise: Any = outcome_unknown
        if await never_started(saved, is_new, graph, saver, io):
            otherwise = partial(not_run, why="a new message came first")
        result_for = closing_result(messages, turn, otherwise)
        if isinstance(after["messages"], LastValue):  # with no reducer, a write is the whole list
            tasks = [[write for write in task if write[0] != "messages"] for task in tasks]
            tasks.append([("messages", [*after["messages"].get(), *map(result_for, calls)])])
        else:
            tasks += [[("messages", [result_for(call)])] for call in calls]
        tasks = in_order_of_calls(tasks, messages)
    return before, [write for task in tasks for write in task]


async def _said_in_subgraphs(
    saved: CheckpointTuple, graph: Any, channels: Channels, saver: Saver, io: Io
) -> list[list[Write]]:
    """What each unfinished node that is itself a graph had added to `messages`, healed."""
    from glassloop.base.upstream.stored_tasks import namespace_of, tasks_of

    given, writes = {message.id for message in messages_in(channels)} - {None}, []
    for task in tasks_of(saved, None) if not isinstance(channels["messages"], LastValue) else ():
        child: Any = unbound(graph.nodes[task.node].bound) if task.node in graph.nodes else None
        if task.finished or not (getattr(child, "builder", None) and "messages" in child.channels):
            continue
        inside = f"{namespace_of(saved)}|{task.node}:{task.id}".removeprefix("|")
        where = {"thread_id": saved.config["configurable"]["thread_id"], "checkpoint_ns": inside}
        if latest := await io.either(saver.get_tuple, saver.aget_tuple, {"configurable": where}):
            before, healing = await _heal(latest, child, saver, io)
            thread = messages_in(applied(healing, before))
            said = list(takewhile(lambda message: message.id not in given, reversed(thread)))
            writes += [[("messages", said[::-1])]] if 0 < len(said) < len(thread) else []
    return writes


async def trial_channels(saved: CheckpointTuple, graph: Any, saver: Saver, io: Io) -> Channels:
    """The channels of a copy of the checkpoint, since a reducer may change its value in place."""
    trial = saved._replace(checkpoint=copy.deepcopy(saved.checkpoint))
    return await upstream.load_channels(graph.channels, trial, saver, io)


def applicable(tasks: list[list[Write]], channels: Channels) -> list[list[Write]]:
    """The tasks' writes, less any that fail. One of those may be what ended the run."""
    accepted: list[Write] = []

    def is_sound(write: Write) -> bool:
        try:
            applied([*(other for other in accepted if other[0] == write[0]), write], channels)
        except Exception as error:
            logger.warning("An unfinished turn's write to %r is dropped: %s", write[0], error)
            return False
        accepted.append(write)
        return True

    return [list(filter(is_sound, task)) for task in tasks]


def applied(writes: Sequence[Write], channels: Channels) -> Channels:
    """The channels after one superstep with these writes."""
    after = dict(channels)
    for key in {key for key, _ in writes}:
        after[key] = channels[key].copy()
        after[key].update(copy.deepcopy([item for name, item in writes if name == key]))
    return after


def messages_in(channels: Channels) -> list[BaseMessage]:
    return readable(channels["messages"].get() if channels["messages"].is_available() else [])


def in_order_of_calls(tasks: list[list[Write]], messages: list[BaseMessage]) -> list[list[Write]]:
    """Those tasks that write a result come last, in the order of the latest reply's calls."""
    calls = last_round(messages)[0]

    def place(task: list[Write]) -> int:
        written = (m for key, item in task if key == "messages" for m in readable(item))
        answered = {m.tool_call_id for m in written if isinstance(m, ToolMessage)}
        return next((index for index, call in enumerate(calls) if call["id"] in answered), -1)

    return sorted(tasks, key=place)


def readable(written: Any) -> list[BaseMessage]:
    """A reducer of the user's own may take, and keep, other things than messages."""
    try:
        return as_messages(written)
    except (NotImplementedError, ValueError, KeyError):
        return []
