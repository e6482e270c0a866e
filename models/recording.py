"""`record=True`: keeping what each model call was sent.

A record is a write beside the step's checkpoint, so it is no part of the state, and goes when
that checkpoint goes. docs/replay.md has the format.
"""

import logging
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import zstandard
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.base.id import uuid6
from langgraph.runtime import get_runtime

from glassloop.base.io import Io
from glassloop.base.recorded import (
    CHANNEL,
    REACH,
    as_json,
    dictionary,
    digest,
    digest_of,
    outlines,
    plain,
    reply_digest,
    sendable_parts,
)
from glassloop.base.upstream.storage import CHECKPOINTER, Relay, Saver, durability_of, unwrapped
from glassloop.base.upstream.tasks import read_state
from glassloop.models.outline import as_asked, as_sent
from glassloop.models.request import Request, Sent

THREADS = 64
"""For so many, this process keeps the last record. That of any other is read from the store."""


Digests = dict[str, tuple[Any, str]]
"""By a message's id: a copy of its parts, and their digest. Comparing is quicker than hashing."""


class _Last(NamedTuple):
    outline: bytes
    digests: Digests
    step: int
    where: RunnableConfig
    run: ref[Saver]
    """A run has a `Relay` of its own, and its thread to itself."""


_last: WeakKeyDictionary[Saver, dict[tuple[Any, str], _Last]] = WeakKeyDictionary()


async def record(request: Request, calls: Sequence[Sent], io: Io) -> None:
    try:
        await _store(request, calls, io)
    except Exception:
        logging.getLogger("glassloop").warning("A call was not recorded.", exc_info=True)


async def _store(request: Request, calls: Sequence[Sent], io: Io) -> None:
    saver = request.config.get("configurable", {}).get(CHECKPOINTER)
    if not isinstance(saver, BaseCheckpointSaver) or durability_of(request.config, None) == "exit":
        return
    if not (task := get_runtime().execution_info):
        return
    namespace = task.checkpoint_ns.rpartition("|")[0]
    where: RunnableConfig = {
        "configurable": {
            "thread_id": task.thread_id,
            "checkpoint_ns": namespace,
            "checkpoint_id": task.checkpoint_id,
        }
    }
    known = _last.setdefault(unwrapped(saver), {})
    thread, step = (task.thread_id, namespace), request.config["metadata"]["langgraph_step"]
    last = known.pop(thread, None)
    outline, digests = _outline(request, calls, last.digests if last else {})
    if last and await _can_build_on(last, saver, step, io):
        base = last.outline
    else:
        base = await _stored_outline(unwrapped(saver), where, io)
    packed = zstandard.ZstdCompressor(dict_data=dictionary(base)).compress(outline)
    record = {"task": task.task_id, "base": digest(base) if base else None, "outline": packed}
    # The id is a time, so that savers give the records of one checkpoint in order.
    await io.either(saver.put_writes, saver.aput_writes, where, [(CHANNEL, record)], str(uuid6()))
    if len(known) >= THREADS:
        known.clear()
    known[thread] = _Last(outline, digests, step, where, ref(saver))


async def _can_build_on(last: _Last, saver: Saver, step: int, io: Io) -> bool:
    """Since another run wrote it, the thread may have been pruned, or gone on far elsewhere."""
    if isinstance(saver, Relay) and last.run() is saver:
        return True
    if not 0 <= step - last.step < REACH // 4:
        return False
    # Pruning keeps only the latest checkpoint, so it would have taken any before the record's.
    store = unwrapped(saver)
    thread: Any = {"configurable": {**last.where["configurable"], "checkpoint_id": None}}
    if io.is_async:
        return bool([saved async for saved in store.alist(thread, before=last.where, limit=1)])
    return bool(list(store.list(thread, before=last.where, limit=1)))


def _outline(request: Request, calls: Sequence[Sent], known: Digests) -> tuple[bytes, Digests]:
    """The request as JSON, with a digest in the place of each message that the thread holds."""
    state = request.state or read_state(request.config, ["messages"], own_writes=False)
    digests: Digests = {}
    by_object: dict[int, str] = {}
    for message in state.get("messages", ()):
        if key := getattr(message, "id", None):
            parts, before = sendable_parts(message), known.get(key)
            is_same = before and before[0] == parts
            digests[key] = before if before and is_same else (deepcopy(parts), digest_of(message))
            by_object[id(message)] = digests[key][1]

    def entry(message: BaseMessage) -> Any:
        held = digests.get(message.id or "")
        return held[1] if held and held[0] == sendable_parts(message) else plain(message)

    asked, *sent = outlined = [as_asked(request), *map(as_sent, calls)]
    for each in outlined:
        each["messages"] = [by_object.get(id(m)) or entry(m) for m in each["messages"]]
    differences = [{k: v for k, v in call.items() if v != asked.get(k)} for call in sent]
    reply = reply_digest(calls[-1].reply) if calls and calls[-1].reply else None
    return as_json({"asked": asked, "sent": differences, "reply": reply}), digests


async def _stored_outline(saver: Saver, where: RunnableConfig, io: Io) -> bytes:
    twins = saver.get_delta_channel_history, saver.aget_delta_channel_history
    history = await io.either(*twins, config=where, channels=[CHANNEL])
    last = b""
    for _, last in outlines(record for _, _, record in history[CHANNEL]["writes"]):  # noqa: B007
        pass
    return last
