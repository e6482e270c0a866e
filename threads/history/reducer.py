"""`add_messages`, made safe to replay.

A thread is rebuilt from its writes at each load. So the reducer takes many writes at once, and
must give the same messages, ids included, however they are batched.
"""

import uuid
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.errors import UsageError
from glassloop.base.messages import as_messages


def apply_writes(thread: Sequence[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
    """Append new messages, replace known ones by id, and honour each `RemoveMessage`."""
    by_id = {getattr(message, "id", None): message for message in thread}
    if None in by_id:  # an `Overwrite` goes past the reducer, and may leave raw values
        by_id, writes = {}, [list(thread), *writes]
    for written in writes:
        _apply(by_id, as_messages(written))
    return list(by_id.values())


class IndexedReducer:
    """`apply_writes` for one growing thread. A round only appends, and then nothing is scanned."""

    def __init__(self) -> None:
        self._index: tuple[list[BaseMessage], dict[object, None]] = [], {}
        """The thread as last seen, and at least its `_keys`. A set would take twice the memory."""

    def __call__(self, thread: list[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
        new: list[Any]
        new = [item for write in writes for item in (write if type(write) is list else [None])]
        return [*thread, *new] if self._are_new(new, thread) else apply_writes(thread, writes)

    def _are_new(self, messages: list[Any], thread: list[BaseMessage]) -> bool:
        if not set(map(type, messages)) <= {HumanMessage, AIMessage, ToolMessage}:
            return False
        keys, (seen, known) = set(_keys(messages)), self._index
        try:
            if thread != seen:  # this compares addresses, while they are the same
                if thread[: len(seen)] != seen:
                    seen, known = [], {}
                known.update(dict.fromkeys(_keys(thread[len(seen) :])))
                self._index = thread.copy(), known
        except Exception:  # a raw value, or an artifact that does not compare
            self._index = [], {}
            return False
        are_distinct = len(keys) == 2 * len(messages) and None not in keys
        return are_distinct and known.keys().isdisjoint(keys)


def _keys(messages: list[BaseMessage]) -> Iterator[object]:
    """Each message's id, and its address: it may get another id in place, and be written again."""
    return chain(map(attrgetter("id"), messages), map(id, messages))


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
