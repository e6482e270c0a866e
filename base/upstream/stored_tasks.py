"""What a stored checkpoint says about its tasks, read without the graph that wrote it.

tests/diagrams/test_reading_threads.py fails when LangGraph's format changes.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from langgraph._internal._config import recast_checkpoint_ns
from langgraph._internal._constants import (
    ERROR,
    ERROR_SOURCE_NODE,
    INTERRUPT,
    NS_END,
    NS_SEP,
    PULL,
    PUSH,
    RESUME,
    TASKS,
)
from langgraph.channels.binop import _get_overwrite
from langgraph.checkpoint.base import ChannelVersions, CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.graph import START
from langgraph.graph.state import _DEFAULT_ERROR_HANDLER_NODE
from langgraph.pregel._algo import _xxhash_str

_TRIGGER, _JOIN = "branch:to:", "join:"
_NO_RESULT = (ERROR, ERROR_SOURCE_NODE, INTERRUPT, RESUME)


@dataclass(frozen=True)
class Task:
    """One run of a node, and what it wrote."""

    node: str
    id: str
    writes: list[tuple[str, Any]]
    sent: Any = None
    """Its input, if a `Send` made it."""

    def written(self, channel: str) -> list[Any]:
        return [item for name, item in self.writes if name == channel]

    @property
    def finished(self) -> bool:
        return any(name not in _NO_RESULT for name, _ in self.writes)

    @property
    def paused(self) -> bool:
        return bool(self.written(INTERRUPT))

    @property
    def questions(self) -> list[Any]:
        """What it paused to ask."""
        return [pause.value for pauses in self.written(INTERRUPT) for pause in pauses]

    @property
    def call_ids(self) -> list[str]:
        """The tool calls that were sent to it, by our agent or a prebuilt one."""
        sent = [self.sent.get("tool_call")] if isinstance(self.sent, dict) else self.sent
        calls = sent if isinstance(sent, list) else []
        return [call["id"] for call in calls if isinstance(call, dict) and "id" in call]

    @property
    def error(self) -> str | None:
        return next((str(error) for error in self.written(ERROR)), None)

    @property
    def went_to(self) -> list[str]:
        """The nodes that it routed to: once for each `Send`."""
        triggered = dict.fromkeys(_node_of(name) for name, _ in self.writes)
        return [*filter(None, triggered), *(send.node for send in self.written(TASKS))]


def tasks_of(saved: CheckpointTuple, following: CheckpointTuple | None) -> Iterator[Task]:
    """The tasks that start from a checkpoint. `following` is its superstep's result, if any."""
    writes = defaultdict(list)
    for task_id, channel, item in saved.pending_writes or ():
        writes[task_id].append((channel, item))

    own_namespace = saved.config["configurable"].get("checkpoint_ns", "")

    def task(node: str, *path: str, namespace: str = own_namespace) -> Task:
        task_id = _xxhash_str(
            uuid.UUID(saved.checkpoint["id"]).bytes,
            f"{namespace}{NS_SEP}{node}" if namespace else node,
            str(saved.metadata["step"] + 1),
            node,
            *path,
        )
        return Task(node, task_id, writes[task_id])

    def with_handler(found: Task) -> list[Task]:
        inside = task_namespace(own_namespace, found.node, found.id, 0)
        names = (f"__error_handler__{found.node}", _DEFAULT_ERROR_HANDLER_NODE)
        for name in names if found.error else ():
            handler = task(name, PUSH, "node_error_handler", found.id, namespace=inside)
            if handler.writes:
                return [replace(found, writes=[*found.writes, (_TRIGGER + name, None)]), handler]
        return [found]

    values, channels = saved.checkpoint["channel_values"], saved.checkpoint["channel_versions"]
    joins = [channel for channel in channels if channel.startswith(_JOIN)]
    for node in sorted({node for channel in values if (node := _node_of(channel))}):
        own_joins = [join for join in joins if _node_of(join) == node]
        triggers = [START] if node == START else sorted([_TRIGGER + node, *own_joins])
        found = task(node, PULL, *triggers)
        if following:
            is_due = _seen(following, node) != _seen(saved, node)
        else:
            is_due = bool(found.writes) or any(_is_ready(name, values) for name in triggers)
        if is_due:
            yield from with_handler(found)
    for index, send in enumerate(values.get(TASKS, ())):
        yield from with_handler(replace(task(send.node, PUSH, str(index)), sent=send.arg))


def took_input(before: CheckpointTuple, after: CheckpointTuple) -> bool:
    return _seen(before, START) != _seen(after, START)


def was_resumed(before: CheckpointTuple, after: CheckpointTuple) -> bool:
    """Whether the run stopped between two checkpoints, and another took it up."""
    return _seen(before, INTERRUPT) != _seen(after, INTERRUPT)


def stored_value(saved: CheckpointTuple, channel: str) -> Any:
    """A channel's whole value. None where it is empty, or is stored as its writes."""
    value = saved.checkpoint["channel_values"].get(channel)
    return value.value if isinstance(value, _DeltaSnapshot) else value


def overwritten(write: Any) -> tuple[bool, Any]:
    """Whether a write is an `Overwrite`, and with what."""
    return _get_overwrite(write)


def task_namespace(parent: str, node: str, task_id: str, call: int) -> str:
    """Where a task's subgraph is stored. A task that runs several numbers them from 0."""
    return NS_SEP.join(filter(None, [parent, f"{node}{NS_END}{task_id}", str(call or "")]))


def kept_namespace(parent: str, node: str) -> str:
    """Where a subgraph with `checkpointer=True` is stored, whichever task runs it."""
    return NS_SEP.join(filter(None, [recast_checkpoint_ns(parent), node]))


def _seen(saved: CheckpointTuple, node: str) -> ChannelVersions:
    return saved.checkpoint["versions_seen"].get(node) or {}


def _node_of(channel: str) -> str | None:
    """The node that a channel triggers."""
    if channel.startswith((_TRIGGER, _JOIN)):
        return channel.rpartition(":")[2]
    return START if channel == START else None


def _is_ready(trigger: str, values: dict[str, Any]) -> bool:
    if trigger not in values:
        return False
    value = values[trigger]
    if isinstance(value, list | tuple) and trigger != START:  # a deferred node's: (value, is due)
        return bool(value[-1:] and value[-1] is True)
    return not trigger.startswith(_JOIN) or set(value) == set(trigger.split(":")[1].split("+"))
