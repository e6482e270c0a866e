"""The loop that runs a task: what it knows of the graph and of the current superstep."""

import inspect
import threading
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.channels import LastValue
from langgraph.types import Command

from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.tasks import TRIGGER

with private_names_of("langgraph"):
    from langgraph._internal._constants import (
        CONFIG_KEY_CALL,
        CONFIG_KEY_RUNTIME,
        CONFIG_KEY_TASK_ID,
        NULL_TASK_ID,
    )
    from langgraph.channels.binop import _get_overwrite

_LOCK = threading.Lock()


def loop_of(config: RunnableConfig) -> Any:
    """None outside a graph."""
    call = config.get("configurable", {}).get(CONFIG_KEY_CALL)
    while isinstance(call, FunctionType):  # a node's `timeout=` wraps it
        call = inspect.getclosurevars(call).nonlocals["call"]
    return call and call.keywords["schedule_task"].__self__


def up_to_root(loop: Any) -> list[Any]:
    """The loop, and those of the graphs around its graph. The outermost comes last."""
    outer = loop.is_nested and loop_of(loop.config)
    return [loop, *up_to_root(outer)] if outer else [loop]


def task_id_of(config: RunnableConfig) -> str:
    return str(config["configurable"][CONFIG_KEY_TASK_ID])


def may_have_run_before(config: RunnableConfig) -> bool:
    """Whether an earlier run, or an earlier attempt of this one, can have started this task."""
    if not (loop := loop_of(config)):
        return False
    loaded = loop._initial_checkpoint_config["configurable"].get("checkpoint_id")
    attempt = config["configurable"][CONFIG_KEY_RUNTIME].execution_info.node_attempt
    return bool(loop.checkpoint["id"] == loaded or attempt > 1)


def unbound(runnable: Any) -> Any:
    """What is inside any `with_retry` or `with_config`."""
    while isinstance(runnable, RunnableBindingBase):
        runnable = runnable.bound
    return runnable


def nodes_with_role(graph: Any, role: str) -> dict[str, Any]:
    """Of a compiled graph, or of a loop that runs one."""
    nodes = {name: unbound(node.bound) for name, node in (graph.nodes if graph else {}).items()}
    return {name: node for name, node in nodes.items() if getattr(node, "loop_role", "") == role}


def inputs_now(config: RunnableConfig) -> list[tuple[str, Any]]:
    """The node and the input of each task of this superstep."""
    return [(task.name, task.input) for task in list(loop_of(config).tasks.values())]


def nodes_after(graph: Any, node: str) -> list[str]:
    """The nodes that plain edges lead to from this one, directly or not."""
    found = [node]
    for name in found:
        writes = (w for writer in graph.nodes[name].writers for w in getattr(writer, "writes", ()))
        channels = (getattr(write, "channel", "") for write in writes)
        ends = {c.removeprefix(TRIGGER) for c in channels if c.startswith(TRIGGER)}
        found += ends - set(found)
    return found[1:]


def writes_in(output: Any) -> list[tuple[str, Any]]:
    """What a tool's output, which is results and commands, writes to the state of its graph."""
    if isinstance(output, list):
        return [write for item in output for write in writes_in(item)]
    if isinstance(output, Command):
        return [] if output.graph else list(output._update_as_tuples())
    return [("messages", [output])]


def reserve(config: RunnableConfig, writes: Iterable[tuple[str, Any]], owner: Any) -> str | None:
    """Reserve the keys that take one write in a superstep, or name one that is taken already."""
    if not (loop := loop_of(config)):
        return None

    def exclusive(writes: Iterable[tuple[str, Any]]) -> set[str]:
        channels = ((key, loop.channels.get(key), item) for key, item in writes)
        return {
            key
            for key, channel, item in channels
            if isinstance(channel, LastValue)
            or getattr(channel, "guard", False)
            or _get_overwrite(item)[0]
        }

    if not (keys := exclusive(writes)):
        return None
    not_others = (NULL_TASK_ID, task_id_of(config))
    finished = exclusive(w[1:] for w in loop.checkpoint_pending_writes if w[0] not in not_others)
    with _LOCK:
        step, owners = vars(loop).get("glassloop_reserved", (None, {}))
        owners = owners if step == loop.step else {}
        if taken := [key for key in keys if key in finished or owners.get(key, owner) != owner]:
            return min(taken)
        loop.glassloop_reserved = loop.step, owners | dict.fromkeys(keys, owner)
    return None
