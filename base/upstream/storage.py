"""What LangGraph's loop and savers do that they do not promise.

tests/threads/test_storage_upstream.py fails by name when one of these changes.
"""

import copy
import inspect
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.channels.base import BaseChannel
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointTuple
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS
from langgraph.graph import START
from langgraph.types import Command, Send

from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.tasks import TRIGGER, is_nested

with private_names_of("langgraph"):
    from langgraph._internal._constants import (
        CONFIG_KEY_CHECKPOINTER,
        CONFIG_KEY_DURABILITY,
        CONFIG_KEY_REPLAY_STATE,
        CONFIG_KEY_RESUMING,
        NO_WRITES,
        NS_END,
        NS_SEP,
        NULL_TASK_ID,
    )
    from langgraph.pregel._checkpoint import (
        achannels_from_checkpoint,
        channels_from_checkpoint,
        put_writes_accepts_task_path,
    )
with private_names_of("langgraph-checkpoint"):
    _ = checkpoint_ids._last_v6_timestamp

Saver = BaseCheckpointSaver[Any]
Write = tuple[str, Any]

CHECKPOINTER = CONFIG_KEY_CHECKPOINTER
"""The key of `configurable` that gives a run its checkpointer."""

COMMAND_TASK = NULL_TASK_ID
"""The task that the writes of a `Command` given as input are stored under."""

_COUNTERS = "counters_since_delta_snapshot"
_NO_TASK = str(uuid.UUID(int=1))


class Relay(Saver):
    """Stands before a saver and passes all on. A subclass steps in once, for sync and async."""

    def __init__(self, saver: Saver) -> None:
        self.saver = unwrapped(saver)

    async def load(self, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
        return await io.either(self.saver.get_tuple, self.saver.aget_tuple, config)

    async def history(self, config: RunnableConfig, channels: Sequence[str], io: Io) -> Any:
        twins = self.saver.get_delta_channel_history, self.saver.aget_delta_channel_history
        return await io.either(*twins, config=config, channels=channels)

    def prepare(self, *put: Any) -> tuple[Any, ...]:
        """The arguments of `put`, as they are to be stored."""
        return put

    async def write(self, write: Callable[[], Awaitable[Any]], io: Io) -> Any:
        return await write()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_now(self.load(config, SYNC))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.load(config, ASYNC)

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        return run_now(self.history(config, channels, SYNC))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Any:
        return await self.history(config, channels, ASYNC)

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return run_now(self._put(SYNC, config, checkpoint, metadata, new_versions))

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return await self._put(ASYNC, config, checkpoint, metadata, new_versions)

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        run_now(self._put_writes(SYNC, config, writes, task_id, task_path))

    async def aput_writes(
        self, config: Any, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await self._put_writes(ASYNC, config, writes, task_id, task_path)

    async def _put(self, io: Io, *put: Any) -> Any:
        twins = self.saver.put, self.saver.aput
        return await self.write(partial(io.either, *twins, *self.prepare(*put)), io)

    async def _put_writes(self, io: Io, *put: Any) -> None:
        twins = self.saver.put_writes, self.saver.aput_writes
        kind: type = type(self.saver)
        put = put if _takes_task_path(kind, io.is_async) else put[:3]
        await self.write(partial(io.either, *twins, *put), io)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy.copy(self)
        clone.saver = self.saver.with_allowlist(extra_allowlist)
        return clone


for _name in vars(BaseCheckpointSaver):
    if not (_name.startswith("_") or _name in vars(Relay)):
        setattr(Relay, _name, property(attrgetter(f"saver.{_name}")))


@cache
def _takes_task_path(saver: Any, is_async: bool) -> bool:
    return put_writes_accepts_task_path(saver.aput_writes if is_async else saver.put_writes)


def unwrapped(saver: Saver) -> Saver:
    return saver.saver if isinstance(saver, Relay) else saver


# How a run starts


def resumes(input: Any, config: RunnableConfig, saved: CheckpointTuple) -> bool:
    """Whether the loop will go on from this checkpoint, rather than drop its tasks for input."""
    run_id = config["metadata"].get("run_id")
    is_retry = run_id and not is_nested(config) and run_id == saved.metadata.get("run_id")
    by_input = input is None or isinstance(input, Command) or is_retry
    return bool(config["configurable"].get(CONFIG_KEY_RESUMING, by_input))


def is_replayed(config: RunnableConfig) -> bool:
    """Whether a parent graph is travelling in time."""
    return bool(config["configurable"].get(CONFIG_KEY_REPLAY_STATE))


def resumed_root(config: RunnableConfig) -> RunnableConfig | None:
    """The root graph's checkpoint, if this run is nested in one that is being resumed."""
    given = config["configurable"]
    root = given.get("checkpoint_map", {}).get("")
    if not (root and is_nested(config) and given.get(CONFIG_KEY_RESUMING)):
        return None
    where = {"thread_id": given["thread_id"], "checkpoint_ns": "", "checkpoint_id": root}
    return {"configurable": where}


def durability_of(config: RunnableConfig, given: str | None) -> str:
    return given or str(config["configurable"].get(CONFIG_KEY_DURABILITY, "sync"))


def announces_pause(chunk: Any) -> bool:
    """Whether a chunk of a stream, in any mode and version, carries an interrupt."""
    data = chunk[-1] if isinstance(chunk, tuple) and chunk else chunk
    if isinstance(data, dict) and data.keys() >= {"type", "ns", "data"}:
        return bool(data.get("interrupts")) or announces_pause(data["data"])
    return isinstance(data, dict) and INTERRUPT in data


def keep_ids_after(checkpoint_id: str) -> None:
    """Ids are times, and the greatest is the latest. Ours must win even if our clock is behind."""
    ids: Any = checkpoint_ids
    made = ids.UUID(checkpoint_id)
    if made.version == 6 and made.time > (ids._last_v6_timestamp or 0):
        ids._last_v6_timestamp = made.time


# A stored checkpoint


def due_nodes(checkpoint: Checkpoint) -> set[str]:
    """The nodes that an edge, a `Send` or an input has made due."""
    values = checkpoint["channel_values"]
    due = {send.node for send in values.get(TASKS, ())} | ({START} & values.keys())
    triggers = (key for key, item in values.items() if item is None and key.startswith(TRIGGER))
    return due | {trigger.removeprefix(TRIGGER) for trigger in triggers}


def nesting(namespace: str) -> list[tuple[str, str]]:
    """The nodes that a nested graph ran in, outermost first, each with its task's id or ""."""
    parts = (part.partition(NS_END) for part in namespace.split(NS_SEP) if part)
    return [(node, task_id) for node, _, task_id in parts if task_id or not node.isdecimal()]


def is_interrupted(saved: CheckpointTuple) -> bool:
    return any(channel == INTERRUPT for _, channel, _ in saved.pending_writes or ())


def was_answered(saved: CheckpointTuple) -> bool:
    """Whether a pause here has had an answer, which LangGraph would prefer to any new one."""
    channels = (channel for _, channel, _ in saved.pending_writes or ())
    return RESUME in channels or got_past_pause(saved)


def got_past_pause(saved: CheckpointTuple) -> bool:
    """Whether a task that paused here has since finished."""
    writes = saved.pending_writes or ()
    paused = {task_id for task_id, channel, _ in writes if channel == INTERRUPT}
    results = (
        task_id for task_id, channel, _ in writes if channel not in (INTERRUPT, RESUME, ERROR)
    )
    return not paused.isdisjoint(results)


def unapplied_writes(saved: CheckpointTuple, keys: Collection[str]) -> list[list[Write]]:
    """What each finished task wrote to these keys, or else the input that was yet to be taken."""
    by_task: dict[str, list[Write]] = {}
    for task_id, channel, item in saved.pending_writes or ():
        if channel in keys:
            by_task.setdefault(task_id, []).append((channel, item))
    input = saved.checkpoint["channel_values"].get(START)
    if input is not None and not by_task.keys() - {NULL_TASK_ID}:
        fields = input if isinstance(input, Mapping) else getattr(input, "__dict__", {})
        by_task[START] = [(key, item) for key, item in fields.items() if key in keys]
    return list(by_task.values())


def with_writes_before_input(saved: CheckpointTuple, writes: Iterable[Write]) -> CheckpointTuple:
    """The checkpoint such that the loop applies just these writes, and stores them with its input.

    The stored writes stay in sight, which makes the loop store delta channels whole. Otherwise
    each later load would replay them.
    """
    stored = [(_NO_TASK, *write) for _, *write in saved.pending_writes or ()]
    pending: Any = [*stored, *((NULL_TASK_ID, *write) for write in writes)]
    return saved._replace(pending_writes=pending)


def rerouted(saved: CheckpointTuple, nodes: Collection[str], to: str) -> CheckpointTuple:
    """Another graph's checkpoint, in which each route to a node that we lack leads to `to`."""

    def renamed(channel: str) -> str:
        is_lost = channel.startswith(TRIGGER) and channel.removeprefix(TRIGGER) not in nodes
        return TRIGGER + to if is_lost else channel

    checkpoint = saved.checkpoint.copy()
    values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
    checkpoint["channel_values"] = {renamed(key): item for key, item in values.items()}
    checkpoint["channel_versions"] = versions | {
        renamed(key): versions[key] for key in values if key in versions
    }
    if updated := checkpoint.get("updated_channels"):
        checkpoint["updated_channels"] = list(map(renamed, updated))
    if TASKS in values:
        checkpoint["channel_values"][TASKS] = list(map(_with_bare_call, values[TASKS]))
    writes = [
        (task_id, renamed(channel), _with_bare_call(item) if channel == TASKS else item)
        for task_id, channel, item in saved.pending_writes or ()
    ]
    return saved._replace(checkpoint=checkpoint, pending_writes=writes)


def _with_bare_call(send: Send) -> Send:
    """`create_react_agent` sends a call together with the state."""
    if isinstance(send.arg, dict) and send.arg.get("__type") == "tool_call_with_context":
        return Send(send.node, [send.arg["tool_call"]])
    return send


async def put_flag(saver: Saver, saved: CheckpointTuple, flag: str, io: Io) -> None:
    """Set a flag, which is a UUID, on a checkpoint. To LangGraph it is a task that did nothing."""
    await io.either(saver.put_writes, saver.aput_writes, saved.config, [(NO_WRITES, None)], flag)


def has_flag(saved: CheckpointTuple, flag: str) -> bool:
    return any(task_id == flag for task_id, _, _ in saved.pending_writes or ())


# Channels that are stored as their writes


async def load_channels(
    specs: Mapping[str, Any], saved: CheckpointTuple, saver: Saver, io: Io
) -> dict[str, BaseChannel[Any, Any, Any]]:
    """A checkpoint's channels, without its pending writes."""
    twins = channels_from_checkpoint, achannels_from_checkpoint
    channels, _ = await io.either(*twins, specs, saved.checkpoint, saver=saver, config=saved.config)
    return dict(channels)


def is_delta(channel: object) -> bool:
    return isinstance(channel, DeltaChannel)


def since_whole_copy(saved: CheckpointTuple) -> dict[str, Sequence[int]]:
    """For each channel that is stored as writes, the updates and supersteps since its copy."""
    checkpoint, metadata = saved.checkpoint, dict[str, Any](saved.metadata)
    absent = checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys()
    counters = {"messages": (0, 0), **metadata.get(_COUNTERS, {})}  # another graph drops them
    return {key: count for key, count in counters.items() if key in absent}


def with_whole_values(saved: CheckpointTuple, values: Mapping[str, Any]) -> CheckpointTuple:
    """The checkpoint with these values in it, so that it needs no ancestor."""
    checkpoint = saved.checkpoint.copy()
    checkpoint["channel_values"] = {**checkpoint["channel_values"], **values}
    metadata: Any = {key: item for key, item in saved.metadata.items() if key != _COUNTERS}
    return saved._replace(checkpoint=checkpoint, metadata=metadata)


# Savers


def aiosqlite_file(connection: object) -> str | None:
    """The path that an `aiosqlite` connection was opened with. Asking it takes its event loop."""
    connector: Callable[..., Any] | None = getattr(connection, "_connector", None)
    path = inspect.getclosurevars(connector).nonlocals.get("database") if connector else None
    return None if path is None else str(path)
