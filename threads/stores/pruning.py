"""Making a checkpoint stand alone, so that those before it can be dropped."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from glassloop.base.branches import StoredThread
from glassloop.base.errors import UsageError
from glassloop.base.io import SYNC, run_now
from glassloop.base.upstream import storage as upstream
from glassloop.threads.errors import StorageError
from glassloop.threads.history.channel import history_channel
from glassloop.threads.history.checking import HistoryCheckingSaver
from glassloop.threads.stores.checkpointer import Checkpointer
from glassloop.threads.stores.serializer import LEAVES_OBJECTS_PACKED


class Pruning(NamedTuple):
    """Checkpoints, by their ids."""

    newest: str
    kept: list[str]
    forked_from: list[str]
    """Those that are kept without their writes, which belong to a branch that was left."""


def make_latest_stand_alone(saver: Checkpointer, thread_id: str, graph: Any) -> Pruning:
    """Those of the root graph, of memories and of open tasks. Nothing that can be read changes."""
    latest = {name: _latest(saver, thread_id, name) for name in saver.namespaces(thread_id)}
    ids = {saved.checkpoint["id"] for saved in latest.values()}
    thread, kept = StoredThread(saver, thread_id, SYNC), list[CheckpointTuple]()
    for name, saved in latest.items():
        if name and "" in latest and _has_memory(name):
            end = run_now(thread.end_on_branch(name, latest[""].checkpoint["id"]))
            kept += filter(None, [run_now(thread.before(name, end))])
        elif ids.issuperset(saved.metadata.get("parents", {}).values()):
            kept.append(saved)
    for saved in kept:
        make_stand_alone(saver, saved, graph)
    kept_ids = [saved.checkpoint["id"] for saved in kept]
    return Pruning(max(ids, default=""), kept_ids, [id for id in kept_ids if id not in ids])


def make_stand_alone(saver: Checkpointer, saved: CheckpointTuple, graph: Any = None) -> None:
    """Store in a checkpoint what a load would rebuild from its ancestors."""
    if keys := list(upstream.since_whole_copy(saved)):
        name, thread_id = (saved.config["configurable"][k] for k in ("checkpoint_ns", "thread_id"))
        _store_whole(saver, saved, _channels(graph, name, keys, thread_id))
        stored = saver.get_tuple(saved.config)
        if not (stored and stored.checkpoint["channel_values"].keys() >= {*keys}):
            raise StorageError(f"Thread {thread_id!r} was not pruned: a copy was not stored.")


def _latest(saver: Checkpointer, thread_id: str, namespace: str) -> CheckpointTuple:
    saved = saver.get_tuple({"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}})
    assert saved
    return saved


def _has_memory(namespace: str) -> bool:
    return not any(task_id for _, task_id in upstream.nesting(namespace))


def _channels(graph: Any, namespace: str, keys: list[str], thread_id: str) -> Mapping[str, Any]:
    """The channels that can replay these keys. Without the graph, only `messages` is known."""
    for node, _ in upstream.nesting(namespace):
        graph = graph and dict(graph.get_subgraphs()).get(node)
    known = {"messages": history_channel()}
    known |= graph.channels if graph else {}
    if unknown := [key for key in keys if key not in known]:
        raise UsageError(
            f"Thread {thread_id!r} stores {unknown[0]!r} as changes that only its graph can add "
            "up. Name that: --graph agent.py:agent, or Threads(graph).prune()."
        )
    return {key: known[key] for key in keys}


def _store_whole(saver: Checkpointer, saved: CheckpointTuple, specs: Mapping[str, Any]) -> None:
    channels = run_now(upstream.load_channels(specs, saved, HistoryCheckingSaver(saver), SYNC))
    # The other values stay packed: this process may lack their classes, or not be allowed them.
    unpacks_nothing = copy.copy(saver)
    unpacks_nothing.serde = LEAVES_OBJECTS_PACKED
    packed = unpacks_nothing.get_tuple(saved.config)
    assert packed
    whole = upstream.with_whole_values(packed, {key: channels[key].get() for key in specs})
    versions = {key: saved.checkpoint["channel_versions"][key] for key in specs}
    root: Any = {"configurable": {**saved.config["configurable"], "checkpoint_id": None}}
    saver.put(saved.parent_config or root, whole.checkpoint, whole.metadata, versions)
