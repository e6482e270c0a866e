"""`record=True`: keeping what each model call was sent.

A record is a write beside the step's checkpoint, so it is no part of the state, and goes when
that checkpoint goes. docs/replay.md has the format.
"""

import logging
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import zstandard
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.base.id import uuid6
from langgraph.runtime import get_runtime

from glassloop.base.io import Io
from glassloop.base.recorded import CHANNEL, as_json, dictionary, digest, outlines, plain
from glassloop.base.upstream.storage import CHECKPOINTER, Relay, Saver, durability_of, unwrapped
from glassloop.base.upstream.tasks import read_state
from glassloop.models.outline import as_asked, as_sent
from glassloop.models.request import Request, Sent

_latest: WeakKeyDictionary[Saver, bytes] = WeakKeyDictionary()
"""The last outline of each run. A run has a `Relay` of its own, and its thread to itself."""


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
    outline = _outline(request, calls)
    base = _latest.get(saver) or await _stored_outline(unwrapped(saver), where, io)
    packed = zstandard.ZstdCompressor(dict_data=dictionary(base)).compress(outline)
    record = {"task": task.task_id, "base": digest(base) if base else None, "outline": packed}
    # The id is a time, so that savers give the records of one checkpoint in order.
    await io.either(saver.put_writes, saver.aput_writes, where, [(CHANNEL, record)], str(uuid6()))
    if isinstance(saver, Relay):
        _latest[saver] = outline


def _outline(request: Request, calls: Sequence[Sent]) -> bytes:
    """The request as JSON, with a digest in the place of each message that the thread holds."""
    state = request.state or read_state(request.config, ["messages"], own_writes=False)
    thread = {m.id: m for m in state.get("messages", ()) if isinstance(m, BaseMessage) and m.id}

    def entry(message: BaseMessage) -> Any:
        form, held = plain(message), thread.get(message.id or "")
        return digest(as_json(form)) if held is message or (held and plain(held) == form) else form

    asked, *sent = parts = [as_asked(request), *map(as_sent, calls)]
    for part in parts:
        part["messages"] = [entry(message) for message in part["messages"]]
    differences = [{k: v for k, v in call.items() if v != asked.get(k)} for call in sent]
    return as_json({"asked": asked, "sent": differences})


async def _stored_outline(saver: Saver, where: RunnableConfig, io: Io) -> bytes:
    twins = saver.get_delta_channel_history, saver.aget_delta_channel_history
    history = await io.either(*twins, config=where, channels=[CHANNEL])
    last = b""
    for _, last in outlines(record for _, _, record in history[CHANNEL]["writes"]):  # noqa: B007
        pass
    return last
