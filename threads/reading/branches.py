"""A thread's checkpoints: the current branch of each of its graphs, and the messages in them."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.messages import as_messages
from glassloop.base.upstream import stored_tasks
from glassloop.base.upstream.loops import writes_in
from glassloop.threads.history.checking import history_lost
from glassloop.threads.history.copies import are_same
from glassloop.threads.history.reducer import apply_writes

Branch = list[CheckpointTuple]
"""A graph's latest checkpoint and its ancestors, oldest first."""


def read_branches(
    newest_first: Iterable[CheckpointTuple], *, to_whole_copy: bool = False
) -> dict[str, Branch]:
    """By namespace. The thread's own graph has the empty one."""
    found: dict[str, Branch] = {}
    shared: dict[str | None, BaseMessage] = {}
    for saved in newest_first:
        branch = found.setdefault(stored_tasks.namespace_of(saved), [])
        if branch and saved.checkpoint["id"] != _parent_id(branch[-1]):
            continue
        branch.append(saved)
        if (copy := whole_copy(saved)) is not None:
            if to_whole_copy:
                break
            # Under history="full" each checkpoint repeats the thread. Hold each message once.
            copy = [_shared(message, shared) for message in copy]
            saved.checkpoint["channel_values"]["messages"] = copy
    for *_, oldest in found.values():
        has_messages = "messages" in oldest.checkpoint["channel_versions"]
        if _parent_id(oldest) and has_messages and whole_copy(oldest) is None:
            raise history_lost(oldest.config["configurable"]["thread_id"], oldest.checkpoint["id"])
    return {namespace: branch[::-1] for namespace, branch in found.items()}


def messages_at(branch: Branch) -> list[BaseMessage]:
    """The thread as the branch's last checkpoint has it: a whole copy, and the writes since."""
    copied = (i for i in reversed(range(len(branch))) if whole_copy(branch[i]) is not None)
    start = next(copied, 0)
    writes = [write for saved in branch[start:-1] for write in message_writes(saved)]
    return apply_writes([], [whole_copy(branch[start]) or [], *writes])


def whole_copy(saved: CheckpointTuple) -> list[BaseMessage] | None:
    value = stored_tasks.stored_value(saved, "messages")
    return None if value is None else _readable(value)


def message_writes(saved: CheckpointTuple, but: Collection[str] = ()) -> list[list[BaseMessage]]:
    """The changes to the messages that are stored on a checkpoint, but for some tasks'."""
    writes = saved.pending_writes or ()
    return [changes(item) for task, key, item in writes if key == "messages" and task not in but]


def early_results(task: stored_tasks.StoredTask) -> list[BaseMessage]:
    """Those that the finished calls of an unfinished task have given."""
    writes = [] if task.finished else writes_in(task.parts)
    return [message for key, item in writes if key == "messages" for message in changes(item)]


def changes(write: Any) -> list[BaseMessage]:
    is_overwrite, value = stored_tasks.overwritten(write)
    if is_overwrite:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *_readable(value or [])]
    return _readable(write)


def time_of(saved: CheckpointTuple) -> datetime:
    return datetime.fromisoformat(saved.checkpoint["ts"])


def _shared(message: BaseMessage, known: dict[str | None, BaseMessage]) -> BaseMessage:
    """The object that is known for this message, unless one of the two was edited."""
    if not are_same([known.get(message.id)], [message]):
        known[message.id] = message
    return known[message.id]


def _parent_id(saved: CheckpointTuple) -> str:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else ""


def _readable(value: Any) -> list[BaseMessage]:
    with suppress(ValueError, NotImplementedError, KeyError, TypeError):
        return as_messages(value)
    return []  # this graph's `messages` holds something else
