"""`history="delta"`: a thread is stored as its writes, and now and then whole.

It is rebuilt at each load. So its reducer, `add_messages` made safe to replay, takes many writes
at once, and must give the same messages, ids included, however they are batched.
"""

import uuid
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.errors import UsageError
from glassloop.base.messages import as_messages
from glassloop.threads.history.copies import are_same, copies

SNAPSHOT_EVERY = 1000
"""Updates between two whole copies, at the most."""

FEW_WRITES = 24
"""A load may replay so many, however short the thread."""

SHARE = 1 / 3
"""A whole copy is due when a load replays, or a step makes void, more than this of the thread.

The copies of a thread that only grows then add up to three times its size.
"""

_id = attrgetter("id")


class MessagesChannel(DeltaChannel[Any]):
    """Asks for a whole copy when the writes are too many, or do not add up to the messages.

    A message that is edited in place makes no write. So beside the run's messages this keeps
    those that a load would give, and nobody else sees them. What it is loaded from stays as it is.
    """

    _stored: DeltaChannel[Any] | None = None
    """None until there is something to store: a run with no checkpointer never asks."""
    _is_due = _has_asked = False

    @property
    def snapshot_frequency(self) -> int:
        """LangGraph reads this as it makes a checkpoint, and obeys 0 at once."""
        if not self.is_available():
            return SNAPSHOT_EVERY
        if self._is_due or not (self._stored and are_same(self.value, self._stored.value)):
            self._stored = _plain(copies(self.value))
            self._is_due = self._has_asked = True
            return 0
        return SNAPSHOT_EVERY

    @snapshot_frequency.setter
    def snapshot_frequency(self, _: int) -> None:
        pass

    def from_checkpoint(self, checkpoint: Any) -> Self:
        loaded = super().from_checkpoint(checkpoint)
        if loaded.value:
            loaded._stored, loaded.value = _plain(loaded.value), copies(loaded.value)
        return loaded

    def replay_writes(self, writes: Sequence[Any]) -> None:
        self._stored = self._stored or _plain([])
        self._stored.replay_writes(writes)
        super().replay_writes(copies(writes))
        self._is_due = len(writes) > max(FEW_WRITES, len(self.value) * SHARE)

    def update(self, values: Sequence[Any]) -> bool:
        if not self._stored:
            return super().update(values)
        before, has_changed = len(self.value), super().update(values)
        written = sum(len(value) if type(value) is list else 1 for value in values)
        made_void = before + written - len(self.value)
        is_owed = self._is_due and not self._has_asked
        self._is_due, self._has_asked = is_owed or made_void > before * SHARE, False
        try:
            self._stored.update(copies(values))
        except UsageError:  # it removes a message that was added in place
            self._is_due = True
        return has_changed

    def copy(self) -> Any:
        """For a router, which reads the state with its node's writes. None of that is stored."""
        return _plain(list(self.value)) if self.is_available() else history_channel()


def history_channel() -> MessagesChannel:
    return MessagesChannel(apply_writes)


def _plain(messages: list[Any]) -> DeltaChannel[Any]:
    return DeltaChannel(apply_writes).from_checkpoint(messages)


def apply_writes(thread: Sequence[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
    """Append new messages, replace known ones by id, and honour each `RemoveMessage`."""
    if appended := _only_new(thread, writes):
        return [*thread, *appended]
    by_id = {getattr(message, "id", None): message for message in thread}
    if None in by_id:  # an `Overwrite` goes past the reducer, and may leave raw values
        by_id, writes = {}, [list(thread), *writes]
    for written in writes:
        _apply(by_id, as_messages(written))
    return list(by_id.values())


def _only_new(thread: Sequence[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
    """The written messages, if they are only to be appended: the case of each round."""
    new: list[Any] = [
        item for written in writes for item in (written if type(written) is list else [None])
    ]
    if not set(map(type, new)) <= {HumanMessage, AIMessage, ToolMessage}:
        return []
    ids = set(map(_id, new))
    try:
        is_new = len(ids) == len(new) and None not in ids and ids.isdisjoint(map(_id, thread))
    except AttributeError:
        return []
    return new if is_new else []


def _apply(by_id: dict[str | None, BaseMessage], messages: list[BaseMessage]) -> None:
    removed: set[str | None] = set()
    for message in messages:
        if not isinstance(message, RemoveMessage):
            if message.id is None:
                message = _with_id(message, after=next(reversed(by_id), None))
            by_id[message.id] = message
            removed.discard(message.id)
        elif message.id == REMOVE_ALL_MESSAGES:
            by_id.clear()
            removed.clear()
        elif message.id in by_id:
            removed.add(message.id)
        else:
            raise UsageError(
                f"Cannot remove message {message.id!r}: the thread has no message with that id. "
                "Take the id from state['messages']."
            )
    for message_id in removed:
        del by_id[message_id]


def _with_id(message: BaseMessage, after: str | None) -> BaseMessage:
    """Tuples and strings are stored without an id, and a random one would change at each load."""
    derived = uuid.uuid5(uuid.NAMESPACE_OID, ascii((after, message.type, message.content)))
    return message.model_copy(update={"id": str(derived)})
