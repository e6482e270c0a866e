"""The threads of a store, one at a time, so that the first few cost the same in any store."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from langgraph.checkpoint.base import CheckpointTuple

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.storage import Saver
from glassloop.threads.errors import StorageError
from glassloop.threads.reading.source import read_messages, read_turns, thread_ids
from glassloop.threads.stores.checkpointer import Checkpointer

Status = Literal["finished", "paused", "unfinished", "damaged"]


@dataclass(frozen=True)
class ThreadInfo:
    id: str
    updated: datetime
    status: Status
    """Unfinished: it is running, or was cut short. Damaged: its history cannot be read."""
    stop_reason: str | None
    message_count: int
    title: str
    """The start of the first question."""


def each_thread(saver: Saver) -> Iterator[ThreadInfo]:
    """The most recently used first."""
    for thread_id in _each_id(saver) if isinstance(saver, Checkpointer) else thread_ids(saver):
        if saved := saver.get_tuple({"configurable": {"thread_id": thread_id}}):  # or just deleted
            yield thread_info(saver, saved)


def _each_id(saver: Checkpointer) -> Iterator[str]:
    """Each query starts from the top, so a thread that moves up meanwhile is not missed."""
    seen: set[str] = set()
    for limit in (32, 1024, None):
        ids = saver.thread_ids(limit)
        yield from (one for one in ids if one not in seen)
        if len(ids) != limit:
            return
        seen.update(ids)


def thread_info(saver: Saver, saved: CheckpointTuple) -> ThreadInfo:
    """For the thread whose latest checkpoint this is."""
    thread_id = str(saved.config["configurable"]["thread_id"])
    try:
        messages, status = read_messages(saver, thread_id), _status(saver, thread_id, saved)
    except (StorageError, UsageError):
        messages, status = [], "damaged"
    question = next((message.text for message in messages if message.type == "human"), "")
    return ThreadInfo(
        thread_id,
        datetime.fromisoformat(saved.checkpoint["ts"]),
        status,
        saved.checkpoint["channel_values"].get("stop_reason") if status == "finished" else None,
        len(messages),
        one_line(question, 60),
    )


def _status(saver: Saver, thread_id: str, saved: CheckpointTuple) -> Status:
    """Only a thread that has something left to do needs its steps read."""
    if not (upstream.due_nodes(saved.checkpoint) or upstream.is_interrupted(saved)):
        return "finished"
    is_paused = any(turn.status == "paused" for turn in read_turns(saver, thread_id)[-1:])
    return "paused" if is_paused else "unfinished"
