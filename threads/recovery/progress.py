"""Whether the open calls of a stored thread can have started.

A checkpoint before the tools looks the same after a pause as after a crash in them, and under
`durability="async"` the store lags behind the run. So runs leave notes. Without proof that a
call never started, its outcome is unknown.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import START

from glassloop.base.io import Io
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.loops import nodes_with_role
from glassloop.base.upstream.storage import Saver

NOTE = "glassloop"
"""The key of a checkpoint's metadata that holds one of the next two."""

IN_STEP = "sync"
"""The run goes past the next superstep only after it has stored that."""

PAUSED = "paused"
"""The run stops here, at `interrupt_before` or `interrupt_after`."""

RESUMED = "676c6173-736c-4f6f-8070-726573756d65"
"""A flag on a checkpoint: a run has gone on from here, so the note no longer holds."""


@dataclass(frozen=True)
class Pace:
    """How a run stores its steps, and where it stops."""

    durability: str
    before: Collection[str]
    after: Collection[str]

    def note(self, source: str | None, ran: set[str], due: set[str]) -> dict[str, str]:
        """The metadata for a checkpoint between the nodes that ran and those that are due."""
        is_in_step = self.durability == "sync"
        stops = _among(due, self.before) or (is_in_step and _among(ran, self.after))
        if stops and source == "loop":
            return {NOTE: PAUSED}
        return {NOTE: IN_STEP} if is_in_step else {}

    async def resume(self, saved: CheckpointTuple, saver: Saver, io: Io) -> None:
        """Call this before a run goes on from a checkpoint."""
        waited = _note(saved) == PAUSED or saved.metadata.get("source") == "update"
        if waited or self.durability != "sync":
            await upstream.put_flag(saver, saved, RESUMED, io)


async def never_started(
    saved: CheckpointTuple, calls_are_new: bool, graph: Any, saver: Saver, io: Io
) -> bool:
    """Whether that is certain. New calls are those that only the pending writes hold."""
    if was_left(saved):
        return False
    due = upstream.due_nodes(saved.checkpoint)
    if _note(saved) == PAUSED:
        return True
    ours = nodes_without_calls(graph)
    if _note(saved) == IN_STEP and (calls_are_new or due <= ours):
        return True
    if upstream.is_interrupted(saved):  # a tool that pauses has started
        return all(node in ours or _comes_before_tools(graph, node) for node in due)
    if saved.metadata.get("source") == "update" and saved.parent_config:
        edited = await io.either(saver.get_tuple, saver.aget_tuple, saved.parent_config)
        return edited is not None and await never_started(edited, False, graph, saver, io)
    return False


async def is_latest(config: RunnableConfig, saver: Saver, io: Io) -> bool:
    """Whether the config means its thread's latest checkpoint. From any other, a run is a fork."""
    where = config["configurable"]
    if not (wanted := where.get("checkpoint_id")):
        return True
    thread = {"checkpoint_ns": "", **where, "thread_id": str(where["thread_id"])}
    del thread["checkpoint_id"]
    latest = await io.either(saver.get_tuple, saver.aget_tuple, {"configurable": thread})
    return latest is not None and latest.checkpoint["id"] == wanted


def nodes_without_calls(graph: Any) -> set[str]:
    """Those that come between a reply and its results, and are known to run no tool."""
    return {*nodes_with_role(graph, "guard"), *nodes_with_role(graph, "approval")}


def is_paused(saved: CheckpointTuple) -> bool:
    return _note(saved) == PAUSED and not was_left(saved)


def was_left(saved: CheckpointTuple) -> bool:
    """Whether a run has gone on from a checkpoint at which the thread had waited."""
    return upstream.has_flag(saved, RESUMED)


def _comes_before_tools(graph: Any, node: str) -> bool:
    """Whether a node is known to leave the calls to another. One of the user's may run them."""
    builder, tool_nodes = getattr(graph, "builder", None), nodes_with_role(graph, "tools")
    if not builder or node not in builder.nodes:  # another agent has paused here
        return node in ("approve", "guard") or node.endswith(".after_model")
    if node in tool_nodes or node in getattr(builder, "nodes_with_managed_edges", ()):
        return node not in tool_nodes
    onward = {end for start, end in builder.edges if start == node}
    onward.update(
        *((branch.ends or {}).values() for branch in builder.branches.get(node, {}).values())
    )
    onward.update(builder.nodes[node].ends or ())
    return not onward.isdisjoint([*tool_nodes, *nodes_with_role(graph, "approval")])


def _note(saved: CheckpointTuple) -> Any:
    return saved.metadata.get(NOTE)


def _among(nodes: set[str], chosen: Collection[str]) -> bool:
    return bool(nodes - {START}) if chosen == "*" else not nodes.isdisjoint(chosen)
