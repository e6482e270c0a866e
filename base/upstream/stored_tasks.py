"""What a stored checkpoint says about its tasks, read without the graph that wrote it.

tests/diagrams/test_reading_threads.py fails when LangGraph's format changes.
"""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from langchain_core.messages import ToolCall
from langgraph.checkpoint.base import ChannelVersions, CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS
from langgraph.graph import START

from glassloop.base.upstream import private_names_of

with private_names_of("langgraph"):
    from langgraph._internal._constants import NULL_TASK_ID
    from langgraph.channels.binop import _get_overwrite
    from langgraph.pregel._algo import _xxhash_str
with private_names_of("langgraph-checkpoint"):
    from langgraph.checkpoint.serde.types import _DeltaSnapshot

# These are part of the stored format, which LangGraph cannot change without losing old threads.
_TRIGGER, _JOIN = "branch:to:", "join:"
_PULL, _PUSH = "__pregel_pull", "__pregel_push"
_NO_RESULT = (ERROR, "__error_source_node__", INTERRUPT, RESUME)
_HANDLER, _DEFAULT_HANDLER = "__error_handler__", "__default_error_handler__"
# And these are part of ours: see subtasks.py and pauses.py.
_SUBTASK_OF, _APPROVALS = "glassloop_subtask_of", " dialogue approval"

NO_TASK: str = NULL_TASK_ID
"""What the writes of a `Command` that is given as input are stored under."""

CALLING_TASK = "glassloop_caller "
"""With the namespace of a tool that remembers, a key in its checkpoints' metadata: a task's id."""

EDITED_CALLS = "hitl_edited_tool_calls"
"""The key of the state in which `HumanInTheLoopMiddleware` keeps edits, by their calls' ids."""


class Caller(NamedTuple):
    """The task that ran a nested graph."""

    namespace: str
    checkpoint_id: str
    node: str
    task_id: str
    """Empty for a graph with `checkpointer=True`, which has one namespace for all of its runs."""


@dataclass(frozen=True)
class StoredTask:
    """One run of a node, and what it wrote."""

    node: str
    id: str
    writes: list[tuple[str, Any]]
    sent: Any = None
    """Its input, if a `Send` made it."""
    send_index: int | None = None
    approvals: list[Any] = field(default_factory=list)
    """What the call gate or a `@task` asked in it and was told, as pairs."""
    parts: list[Any] = field(default_factory=list)
    """The outputs of those of its calls that were stored on their own."""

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
    def answers(self) -> list[Any]:
        return next((list(given) for given in self.written(RESUME)), [])

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls that were sent to it, by our agent or a prebuilt one."""
        sent = [self.sent.get("tool_call")] if isinstance(self.sent, dict) else self.sent
        calls: Any = sent if isinstance(sent, list) else []
        return tuple(c for c in calls if isinstance(c, dict) and c.keys() >= {"id", "name", "args"})  # type: ignore[misc]

    @property
    def error(self) -> str | None:
        return next((str(error) for error in self.written(ERROR)), None)

    @property
    def was_handled(self) -> bool:
        """Whether it failed, and an error handler took over."""
        return any(node.startswith((_HANDLER, _DEFAULT_HANDLER)) for node in self.went_to)

    @property
    def went_to(self) -> tuple[str, ...]:
        """The nodes that it routed to: once for each `Send`."""
        triggered = dict.fromkeys(_node_of(name) for name, _ in self.writes)
        return *filter(None, triggered), *(send.node for send in self.written(TASKS))

    def callers(self, saved: CheckpointTuple) -> list[Caller]:
        """What `caller_of` gives for a graph that this task ran."""
        namespace, start = namespace_of(saved), saved.checkpoint["id"]
        return [Caller(namespace, start, self.node, task_id) for task_id in (self.id, "")]


def tasks_of(
    saved: CheckpointTuple, following: CheckpointTuple | None, before: CheckpointTuple | None = None
) -> list[StoredTask]:
    """The tasks that start from a checkpoint.

    `following` is its superstep's result, if any, and `before` the end of the turn before its own.
    """
    writes, parts = defaultdict(list), defaultdict(list)
    for task_id, channel, item in saved.pending_writes or ():
        writes[task_id].append((channel, item))
        if isinstance(item, dict) and _SUBTASK_OF in item:
            parts[item[_SUBTASK_OF]].append(item["output"])

    own_namespace = namespace_of(saved)

    def task(node: str, *path: str, namespace: str = own_namespace) -> StoredTask:
        task_id = _xxhash_str(
            uuid.UUID(saved.checkpoint["id"]).bytes,
            f"{namespace}|{node}" if namespace else node,
            str(saved.metadata["step"] + 1),
            node,
            *path,
        )
        inside = f"{namespace}|{node}:{task_id}".removeprefix("|")
        slot = writes.get(str(uuid.uuid5(uuid.NAMESPACE_OID, inside + _APPROVALS)), ())
        approvals = list(dict(slot).get(RESUME, []))
        return StoredTask(node, task_id, writes[task_id], approvals=approvals, parts=parts[task_id])

    def with_handler(found: StoredTask) -> list[StoredTask]:
        inside = f"{own_namespace}|{found.node}:{found.id}".removeprefix("|")
        names = (_HANDLER + found.node, _DEFAULT_HANDLER)
        for name in names if found.error else ():
            handler = task(name, _PUSH, "node_error_handler", found.id, namespace=inside)
            if handler.writes:
                return [replace(found, writes=[*found.writes, (_TRIGGER + name, None)]), handler]
        return [found]

    values, channels = _news(saved, before), saved.checkpoint["channel_versions"]
    values |= {key: item for key, item in given_writes(saved) if key.startswith(_TRIGGER)}  # a goto
    joins = [channel for channel in channels if channel.startswith(_JOIN)]
    tasks: list[StoredTask] = []
    for node in sorted({node for channel in values if (node := _node_of(channel))}):
        own_joins = [join for join in joins if _node_of(join) == node]
        triggers = [START] if node == START else sorted([_TRIGGER + node, *own_joins])
        node = _entry(following or saved) if node == START else node
        found = task(node, _PULL, *triggers)
        if following:
            is_due = _seen(following, node) != _seen(saved, node)
        else:
            is_due = bool(found.writes) or any(_is_ready(name, values) for name in triggers)
        if is_due:
            tasks += with_handler(found)
    for index, send in enumerate(values.get(TASKS, ())):
        found = task(send.node, _PUSH, str(index))
        tasks += with_handler(replace(found, sent=send.arg, send_index=index))

    # A `@task` does not name its caller. That is known if only one task has paused with it.
    match [one for one in tasks if one.paused]:
        case [only] if (only.finished or only.error) and not (only.calls or only.parts):
            inner = (StoredTask("", id, own) for id, own in writes.items() if id != only.id)
            only.approvals.extend((q, a) for t in inner for q in t.questions for a in t.answers)
    return tasks


def given_writes(saved: CheckpointTuple) -> list[tuple[str, Any]]:
    """What the caller wrote with a `Command` as it took the run up, apart from its answer."""
    writes = saved.pending_writes or ()
    return [(key, item) for task, key, item in writes if task == NO_TASK and key != RESUME]


def as_edited(call: ToolCall, state: Mapping[str, Any]) -> ToolCall:
    """The call as it runs. That middleware leaves the model's reply as it was."""
    edit = (state.get(EDITED_CALLS) or {}).get(call["id"])
    return {**call, "name": edit["name"], "args": edit["args"]} if edit else call


def took_input(before: CheckpointTuple, after: CheckpointTuple) -> bool:
    return _seen(before, _entry(after)) != _seen(after, _entry(after))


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


def depth(namespace: str) -> int:
    return namespace.count("|")


def caller_of(saved: CheckpointTuple) -> Caller:
    """The task that ran the nested graph whose checkpoint this is."""
    own, parents = namespace_of(saved), saved.metadata.get("parents", {})
    # A `@task` is listed like a graph, with the checkpoint of the graph that it is in.
    graphs = {parents[name]: name for name in sorted(parents.keys() - {own}, key=len, reverse=True)}
    around = max(graphs.values(), key=len, default="")
    parts = [part for part in own.split("|") if not part.isdecimal()]  # which numbers a task's runs
    outer = [part for part in around.split("|") if part and not part.isdecimal()]
    node, _, task_id = parts[min(len(outer), len(parts) - 1)].partition(":")
    task_id = task_id or str(saved.metadata.get(CALLING_TASK + own, ""))
    return Caller(around, parents.get(around, ""), node, task_id)


def agent_name(saved: CheckpointTuple) -> str:
    return str(saved.metadata.get("lc_agent_name", ""))


def namespace_of(saved: CheckpointTuple) -> str:
    return str(saved.config["configurable"].get("checkpoint_ns", ""))


def _news(saved: CheckpointTuple, before: CheckpointTuple | None) -> dict[str, Any]:
    """The values of this turn. An older trigger stays for good in a graph that lacks its node."""
    versions = saved.checkpoint["channel_versions"]
    old = before.checkpoint["channel_versions"] if before else {}
    values = saved.checkpoint["channel_values"].items()
    return {key: item for key, item in values if key not in old or old[key] != versions.get(key)}


def _entry(saved: CheckpointTuple) -> str:
    """The node that takes the input: `START`, or the function of an `@entrypoint`."""
    seen = saved.checkpoint["versions_seen"].items()
    takers = [
        (channels[START], node)
        for node, channels in seen
        if START in channels and node != INTERRUPT
    ]
    return max(takers)[1] if takers else START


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
