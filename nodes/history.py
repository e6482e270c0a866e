"""The reducer behind `history="delta"`: `add_messages`, made safe to replay.

A delta thread is stored as its writes and rebuilt at each load. So this reducer takes many
writes at once, and must give the same messages, ids included, however they are batched.
"""

import uuid
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.errors import UsageError

SNAPSHOT_EVERY = 1000
"""Writes between whole copies of the thread. Fewer cost bytes; more make a load replay more."""

_id = attrgetter("id")
_ROLES = {"human", "user", "ai", "assistant", "system", "developer"}


def as_messages(written: Any) -> list[BaseMessage]:
    """One write, in any of LangChain's forms, as a list of whole messages."""
    items = written if isinstance(written, list) and not _is_pair(written) else [written]
    return [message_chunk_to_message(message) for message in convert_to_messages(items)]


def _is_pair(items: list[Any]) -> bool:
    """A lone `("ai", "text")` comes back from storage as a list, and is still one message."""
    is_role = len(items) == 2 and isinstance(items[0], str) and items[0] in _ROLES
    return is_role and isinstance(items[1], str | list)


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
    """The written messages, if they are replies and results to append: the case of each round."""
    new: list[Any] = [
        item for written in writes for item in (written if type(written) is list else [None])
    ]
    if not set(map(type, new)) <= {AIMessage, ToolMessage}:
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
