"""Reading back what the model calls of a recorded thread were sent."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, messages_from_dict

from glassloop.base.recorded import CHANNEL, as_json, digest, digest_of, outlines
from glassloop.base.upstream.storage import Saver
from glassloop.threads.reading.branches import changes, whole_copy

Messages = list[BaseMessage | None]
"""The system prompt comes first. Equal messages are one object; None is one that is not stored."""


@dataclass(frozen=True)
class RecordedCall:
    """One call of a model, as its client got it."""

    model: str
    messages: Messages
    tools: list[dict[str, Any]]
    settings: dict[str, Any]
    failed: bool


@dataclass(frozen=True)
class RecordedRequest:
    """One request as the graph made it, and the calls that it took."""

    messages: Messages
    note: str | None
    tools: list[dict[str, Any]]
    settings: dict[str, Any]
    calls: list[RecordedCall]
    reply: str | None
    """The `reply_digest` of what the model gave, if that is recorded."""


def read_requests(
    saver: Saver, thread_id: str, namespace: str = ""
) -> dict[str, list[RecordedRequest]]:
    """Each request by its task's id. A task makes several when it tries again."""
    records, pool = _stored(saver, thread_id, namespace)
    known_tools: dict[bytes, list[Any]] = {}

    def message(entry: Any) -> BaseMessage | None:
        if isinstance(entry, str):
            return pool.get(entry)
        if (key := digest(as_json(entry))) not in pool:
            (pool[key],) = messages_from_dict([{"type": entry["type"], "data": entry}])
        return pool[key]

    def filled(part: dict[str, Any]) -> dict[str, Any]:
        if "messages" in part:
            part["messages"] = list(map(message, part["messages"]))
        if "tools" in part:
            part["tools"] = known_tools.setdefault(as_json(part["tools"]), part["tools"])
        return part

    found = defaultdict(list)
    for task, outline in outlines(records):
        parts = json.loads(outline)
        asked = filled(parts["asked"])
        shared = {key: asked[key] for key in ("messages", "tools", "settings")}
        calls = [RecordedCall(**shared | filled(call)) for call in parts["sent"]]
        found[task].append(RecordedRequest(**asked, calls=calls, reply=parts.get("reply")))
    return dict(found)


def _stored(
    saver: Saver, thread_id: str, namespace: str
) -> tuple[list[Any], dict[str, BaseMessage]]:
    """The records, oldest first, and each form that a message has had, by its digest."""
    records: list[tuple[str, Any]] = []
    messages: list[BaseMessage] = []
    copied: dict[tuple[str | None, int], BaseMessage] = {}
    where: Any = {"configurable": {"thread_id": str(thread_id), "checkpoint_ns": namespace}}
    for saved in saver.list(where):
        for message in whole_copy(saved) or ():
            copied[message.id, len(message.content)] = message
        for write_id, channel, item in saved.pending_writes or ():
            if channel == CHANNEL:
                records.append((write_id, item))
            elif channel == "messages":
                messages += changes(item)
    pool = {digest_of(m): m for m in [*copied.values(), *messages]} if records else {}
    return [record for _, record in sorted(records, key=lambda pair: pair[0])], pool
