"""Reading stored threads from any checkpointer, without the graph that wrote them."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph import START
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.errors import UsageError
from glassloop.base.metadata_keys import DURATION
from glassloop.base.text import one_line
from glassloop.base.upstream import stored_tasks
from glassloop.base.upstream.stored_tasks import Task
from glassloop.nodes.history import apply_writes, as_messages
from glassloop.nodes.state import TURN
from glassloop.threads import recovery
from glassloop.threads.checkpointer import Checkpointer
from glassloop.threads.history import history_lost

Saver = BaseCheckpointSaver[Any]

_UNREADABLE = (ValueError, NotImplementedError, KeyError, TypeError)
"""What a `messages` key raises when it holds something else."""


@dataclass(frozen=True)
class Visit:
    """One run of a node. Each `Send` is one, and so is `START`, which takes the input."""

    node: str
    task_id: str
    started: datetime
    seconds: float | None
    """A tool call's own time, or else its superstep's. Never a wait for a person; may be None."""
    status: Literal["finished", "paused", "failed", "waiting", "pending"]
    """Waiting: an interrupt point holds it back. Pending: it left no result, and may have begun."""
    went_to: list[str]
    messages: list[BaseMessage]
    error: str | None = None
    """What it raised. A finished visit was run again, or handed over to an error handler."""
    call_ids: list[str] = field(default_factory=list)
    """The tool calls that a `Send` gave it."""

    @property
    def was_cancelled(self) -> bool:
        """By Ctrl-C, or by whoever had started the run."""
        return (self.error or "").startswith(("CancelledError(", "KeyboardInterrupt("))


@dataclass
class StoredTurn:
    """All that followed from one input, across pauses and resumes."""

    started: datetime
    ended: datetime
    messages: list[BaseMessage] = field(default_factory=list)
    """Those that this turn added, the question included, even if they were removed later."""
    stored_at: list[datetime] = field(default_factory=list)
    """When each of the messages was stored."""
    visits: list[Visit] = field(default_factory=list)
    """In order. A run under `durability="exit"` stores none."""
    step_count: int = 0
    """For another's graph, the model's replies."""
    stop_reason: str | None = None
    """None if the turn is unfinished. For another's graph, "done" if it ran to its end."""
    supersteps: int = 0
    """0 if they are unknown, because the thread was pruned."""


def thread_ids(checkpointer: Saver) -> list[str]:
    """Every thread's id, the most recently used first."""
    if isinstance(checkpointer, Checkpointer):
        return checkpointer.thread_ids()
    latest: dict[str, str] = {}
    for saved in checkpointer.list(None):
        thread_id = saved.config["configurable"]["thread_id"]
        latest[thread_id] = max(latest.get(thread_id, ""), saved.checkpoint["id"])
    return sorted(latest, key=latest.__getitem__, reverse=True)


def read_messages(checkpointer: Saver, thread_id: str) -> list[BaseMessage]:
    """The thread as it stands, with the results of the calls that finished before a stop."""
    branch = _branch(checkpointer, thread_id, "", to_whole_copy=True)
    writes = [_whole_copy(branch[0]) or []]
    for saved in branch[:-1]:
        writes += _writes(saved)
    thread = apply_writes([], writes)
    with suppress(UsageError):  # the write that crashed the run may be among these
        thread = apply_writes(thread, _writes(branch[-1]))
    return thread


def read_turns(checkpointer: Saver, thread_id: str, namespace: str = "") -> list[StoredTurn]:
    """The turns of the thread's current branch, oldest first. A subgraph has a namespace."""
    if not (branch := _branch(checkpointer, thread_id, namespace)):
        return []
    turns: list[StoredTurn] = []
    known: set[Hashable] = set()
    starts = [i for i, saved in enumerate(branch) if not i or _starts_turn(branch[i - 1], saved)]
    for start, end in zip(starts, [*starts[1:], len(branch)], strict=True):
        before, own = branch[start - 1] if start else None, branch[start:end]
        turn = StoredTurn(_time(own[0]), _time(own[-1]), visits=_visits(own))
        _add_messages(turn, before, own, known, is_latest=end == len(branch))
        _add_outcome(turn, before, own)
        lacks_start = not before and own[0].metadata.get("source") != "input"
        if lacks_start and (asked := _latest_question(turn.messages)):  # pruning merged its turns
            turn.messages, turn.stored_at = turn.messages[asked:], turn.stored_at[asked:]
            turn.supersteps = 0
        if turn.visits or turn.messages or turn.supersteps:
            turns.append(turn)
    return turns


def awaiting_approval(checkpointer: Saver, thread_id: str) -> list[str]:
    """The tools whose calls the thread's `approve=` pause asks about, if it has one."""
    saved = checkpointer.get_tuple({"configurable": {"thread_id": str(thread_id)}})
    tasks = stored_tasks.tasks_of(saved, None) if saved else ()
    asking = (task for task in tasks if task.node == "approve" and not task.finished)
    questions = (one for task in asking for one in task.questions if isinstance(one, dict))
    calls = (call for question in questions for call in question.get("action_requests", ()))
    return list(dict.fromkeys(call["name"] for call in calls))


def _branch(
    checkpointer: Saver, thread_id: str, namespace: str, *, to_whole_copy: bool = False
) -> list[CheckpointTuple]:
    """The latest checkpoint and its ancestors, oldest first."""
    where: Any = {"configurable": {"thread_id": str(thread_id), "checkpoint_ns": namespace}}
    if not (latest := checkpointer.get_tuple(where)):
        if namespace:
            return []
        raise _unknown(checkpointer, thread_id)
    if to_whole_copy and _whole_copy(latest) is not None:
        return [latest]
    branch: list[CheckpointTuple] = []
    wanted, shared = latest.checkpoint["id"], dict[str, BaseMessage]()
    for saved in checkpointer.list(where):  # newest first, so each parent is yet to come
        if saved.checkpoint["id"] != wanted:
            continue
        branch.append(saved)
        wanted = saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else ""
        if (copy := _whole_copy(saved)) is not None:
            if to_whole_copy:
                break
            # Under history="full" each checkpoint repeats the thread. Hold each message once.
            copy = [shared.setdefault(m.id, m) if m.id else m for m in copy]
            saved.checkpoint["channel_values"]["messages"] = copy
    oldest = branch[-1]
    is_lost = "messages" in oldest.checkpoint["channel_versions"] and _whole_copy(oldest) is None
    if wanted and is_lost:
        raise history_lost(thread_id)
    return branch[::-1]


def _unknown(checkpointer: Saver, thread_id: str) -> UsageError:
    ids = thread_ids(checkpointer)
    some = ", ".join(repr(one_line(known, 60)) for known in ids[:5])
    more = f", and {len(ids) - 5} more" if len(ids) > 5 else ""
    stored = f"The stored ones are {some}{more}." if ids else "No thread is stored there yet."
    return UsageError(f"There is no thread {thread_id!r}. {stored}")


def _starts_turn(before: CheckpointTuple, saved: CheckpointTuple) -> bool:
    """New input has a checkpoint of its own, unless only the run's end was stored."""
    source = saved.metadata.get("source")
    if source != "loop":
        return source == "input"
    had_input = START in before.checkpoint["channel_values"]
    return not had_input and stored_tasks.took_input(before, saved)


def _visits(own: list[CheckpointTuple]) -> list[Visit]:
    visits: list[Visit] = []
    unfinished: list[Visit] = []
    for saved, after in zip_longest(own, own[1:]):
        source = after.metadata.get("source") if after else None
        if source == "fork":
            continue  # the fork runs these tasks anew
        if source == "loop" and after.metadata["step"] > saved.metadata["step"] + 1:
            unfinished = []
            continue  # the supersteps between the two were not stored
        result = after if source == "loop" else None
        found = [_visit(task, saved, result) for task in stored_tasks.tasks_of(saved, result)]
        visits += [visit for visit in found if visit.status == "finished"]
        left = [visit for visit in found if visit.status != "finished"]
        is_edit = saved.metadata.get("source") == "update" and not recovery.was_left(saved)
        if not (is_edit and unfinished and left and all(v.status == "pending" for v in left)):
            unfinished = left
    return visits + unfinished


def _visit(task: Task, saved: CheckpointTuple, result: CheckpointTuple | None) -> Visit:
    messages = [m for write in task.written("messages") for m in _added(write)]
    only = messages[0] if len(messages) == 1 and task.node != START else None
    seconds = only.response_metadata.get(DURATION) if only else None
    is_exact = isinstance(only, ToolMessage) and seconds is not None
    if result and not is_exact and not stored_tasks.was_resumed(saved, result):
        seconds = (_time(result) - _time(saved)).total_seconds()
    status: Any = "finished"
    if not (result or task.finished):
        silent = "waiting" if recovery.is_paused(saved) else "pending"
        status = "failed" if task.error else "paused" if task.paused else silent
    outcome = status, task.went_to, messages, task.error
    return Visit(task.node, task.id, _time(saved), seconds, *outcome, task.call_ids)


def _add_messages(
    turn: StoredTurn,
    before: CheckpointTuple | None,
    own: list[CheckpointTuple],
    known: set[Hashable],
    *,
    is_latest: bool,
) -> None:
    """Give the turn the messages that no earlier turn had, each in its latest form."""
    found: dict[Hashable, tuple[BaseMessage, datetime]] = {}

    def note(keyed: Iterator[tuple[Hashable, BaseMessage]], when: datetime) -> None:
        for key, message in keyed:
            if key not in known:
                found[key] = message, found[key][1] if key in found else when

    for parent, saved in zip([before, *own], own, strict=False):
        if (copy := _whole_copy(saved)) is not None:
            note(((m.id or (i, m.type, m.text), m) for i, m in enumerate(copy)), _time(saved))
        elif parent:
            note(_keyed_writes(parent), _time(saved))
    if is_latest:
        note(_keyed_writes(own[-1]), turn.ended)
    known.update(found)
    turn.messages = [message for message, _ in found.values()]
    turn.stored_at = [when for _, when in found.values()]


def _add_outcome(
    turn: StoredTurn, before: CheckpointTuple | None, own: list[CheckpointTuple]
) -> None:
    last = own[-1].checkpoint
    step = before.metadata["step"] if before else -2
    for saved in own:
        if saved.metadata.get("source") == "loop":
            turn.supersteps += saved.metadata["step"] - step
        step = saved.metadata["step"]
    took_input = own[0].metadata.get("source") == "input"
    turn.supersteps = max(turn.supersteps - (1 if took_input else 2), 0)  # less taking the input
    earlier = before.checkpoint["channel_versions"].get(TURN) if before else None
    if last["channel_versions"].get(TURN) != earlier:
        turn.step_count = last["channel_values"].get("step_count", 0)
        turn.stop_reason = last["channel_values"].get("stop_reason")
    else:
        # The input can hold earlier replies. Where it was not stored, it ends at the question.
        ran = (i for i, when in enumerate(turn.stored_at) if when > _time(own[1]))
        first = next(ran, len(turn.messages)) if took_input and own[1:] else None
        first = _latest_question(turn.messages) if first is None else first
        turn.step_count = sum(isinstance(m, AIMessage) for m in turn.messages[first:])
        turn.stop_reason = "done" if all(v.status == "finished" for v in turn.visits) else None


def _latest_question(messages: list[BaseMessage]) -> int:
    return max((i for i, message in enumerate(messages) if message.type == "human"), default=0)


def _whole_copy(saved: CheckpointTuple) -> list[BaseMessage] | None:
    value = stored_tasks.stored_value(saved, "messages")
    return None if value is None else _readable(value)


def _writes(saved: CheckpointTuple) -> list[list[BaseMessage]]:
    """The changes to the messages that a checkpoint's tasks made."""
    writes = saved.pending_writes or ()
    return [_changes(write) for _, channel, write in writes if channel == "messages"]


def _keyed_writes(saved: CheckpointTuple) -> Iterator[tuple[Hashable, BaseMessage]]:
    for write in _writes(saved):
        yield from ((m.id or object(), m) for m in write if not isinstance(m, RemoveMessage))


def _added(write: Any) -> list[BaseMessage]:
    return [message for message in _changes(write) if not isinstance(message, RemoveMessage)]


def _changes(write: Any) -> list[BaseMessage]:
    is_overwrite, value = stored_tasks.overwritten(write)
    if is_overwrite:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *_readable(value or [])]
    return _readable(write)


def _readable(value: Any) -> list[BaseMessage]:
    try:
        return as_messages(value)
    except _UNREADABLE:
        return []


def _time(saved: CheckpointTuple) -> datetime:
    return datetime.fromisoformat(saved.checkpoint["ts"])
