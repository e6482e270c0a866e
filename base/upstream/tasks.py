"""A running graph: what its tasks can see and do, and what its config holds."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT as LANGCHAINS_LIMIT
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.types import TASKS
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.graph import END
from langgraph.pregel import Pregel
from langgraph.types import Command, Send, TracePolicy

from glassloop.base.upstream import private_names_of

with private_names_of("langgraph"):
    from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, ensure_config
    from langgraph._internal._constants import (
        CONFIG_KEY_CHECKPOINTER,
        CONFIG_KEY_DURABILITY,
        CONFIG_KEY_READ,
        CONFIG_KEY_SCRATCHPAD,
        CONFIG_KEY_SEND,
        CONFIG_KEY_TASK_ID,
    )

    _ = Pregel._defaults, Pregel._resolve_checkpointer, Pregel._state_checkpointer

Route = str | Send

TRIGGER = "branch:to:"

NO_LIMIT: RunnableConfig = {"recursion_limit": DEFAULT_RECURSION_LIMIT}
"""What a task's config leaves out, and LangChain would fill in as 25."""


class CompiledBase(Pregel[Any, Any, Any, Any]):
    """A compiled graph that saves each superstep before the next, unless told otherwise."""

    def checkpointer_for(self, config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
        """The graph's own checkpointer, or the one that it inherits in this run."""
        return self._resolve_checkpointer(config)

    def relay_for_state(self, saver: Any, config: RunnableConfig) -> BaseCheckpointSaver[Any]:
        """What `get_state`, `update_state` and their kin go through."""
        raise NotImplementedError

    def _state_checkpointer(self, config: RunnableConfig) -> BaseCheckpointSaver[Any]:
        return self.relay_for_state(super()._state_checkpointer(config), config)

    def _defaults(self, config: RunnableConfig, **kwargs: Any) -> Any:
        # Set here and not through `durability=`, which nested graphs inherit: "sync" crashes
        # any graph that has no checkpointer.
        *defaults, durability = super()._defaults(config, **kwargs)
        chosen = kwargs.get("durability") or CONFIG_KEY_DURABILITY in config["configurable"]
        if self.checkpointer_for(config) is None:
            return (*defaults, "async")
        return (*defaults, durability if chosen else "sync")


# The config


def full_config(graph: Any, config: RunnableConfig | None) -> RunnableConfig:
    """The config that a run of the graph gets: the surrounding run's, the graph's, the given.

    Each tool or chain on the way here fills in LangChain's limit of 25. That was nobody's choice
    if the surrounding graph has more supersteps left, or if there is none and no one passed it.
    """
    full = ensure_config(graph.config, config)
    if full["recursion_limit"] == LANGCHAINS_LIMIT:
        around = full["configurable"].get(CONFIG_KEY_SCRATCHPAD)
        was_passed = any("recursion_limit" in (given or {}) for given in (graph.config, config))
        if around.stop - around.step > LANGCHAINS_LIMIT + 1 if around else not was_passed:
            full.update(NO_LIMIT)
    return full


def is_nested(config: RunnableConfig) -> bool:
    return CONFIG_KEY_TASK_ID in config.get("configurable", {})


def is_default_limit(recursion_limit: int) -> bool:
    """Whether LangGraph filled this limit in, because the user gave none."""
    return isinstance(recursion_limit, type(DEFAULT_RECURSION_LIMIT))


def saver_of(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """Where this task's writes are stored."""
    return config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER) or None


def _traced(side: str, payload: Any) -> Any:
    """Nobody can have called LangChain's `configure_trace_policy` without importing it."""
    module = sys.modules.get("langchain.agents.middleware._trace_policy")
    process = getattr(getattr(module, "_DEFAULT_TRACE_POLICY", None), side, None)
    return process(payload) if process else payload


GLOBAL_TRACE_POLICY = TracePolicy(
    process_inputs=partial(_traced, "process_inputs"),
    process_outputs=partial(_traced, "process_outputs"),
)


# Pauses


def is_control_flow(error: BaseException) -> bool:
    """Whether an exception is LangGraph's way to pause or hand off, and must not be caught."""
    return isinstance(error, GraphBubbleUp) or is_invalid_resume(error)


# The state


def read_state(config: RunnableConfig, keys: Sequence[str], *, own_writes: bool) -> dict[str, Any]:
    """Those of the keys that the state has, whatever the task's input schema is."""
    if not (read := config.get("configurable", {}).get(CONFIG_KEY_READ)):
        return {}
    scratchpad, channels, managed, task = read.args
    state: dict[str, Any] = {}
    for key in keys:
        if key in managed:
            state[key] = managed[key].get(scratchpad)
        elif (channel := channels.get(key)) is not None:
            if own_writes and (written := [item for name, item in task.writes if name == key]):
                channel = channel.copy()  # LangGraph's own way copies every channel
                channel.update(written)
            if channel.is_available():
                state[key] = channel.get()
    return state


def write_state(config: RunnableConfig, update: Mapping[str, Any]) -> None:
    config["configurable"][CONFIG_KEY_SEND](list(update.items()))


def channels_of(config: RunnableConfig) -> Mapping[str, Any]:
    """The channels of the graph that this task is in. Empty outside a graph."""
    read = config.get("configurable", {}).get(CONFIG_KEY_READ)
    return read.args[1] if read else {}


def _writes_of(config: RunnableConfig) -> Any:
    """The task's own queue of what it has written so far, as pairs of a channel and a value."""
    return config["configurable"][CONFIG_KEY_READ].args[3].writes


def writes_to(config: RunnableConfig, key: str) -> list[tuple[str, Any]]:
    return [write for write in _writes_of(config) if write[0] == key]


# Routes


def take_routes(config: RunnableConfig) -> list[Route]:
    """Take back the nodes that this task's edges, routers and commands have chosen so far."""
    if routes := routes_of(config):
        take_back_writes(config, _is_route)
    return routes


def take_back_writes(config: RunnableConfig, is_unwanted: Callable[[str], bool]) -> None:
    """By their channel. A second write would instead turn the task's update into a list."""
    writes = _writes_of(config)
    others = [write for write in writes if not is_unwanted(write[0])]
    writes.clear()
    writes.extend(others)


def routes_of(config: RunnableConfig) -> list[Route]:
    writes = _writes_of(config)
    return [item if k == TASKS else k.removeprefix(TRIGGER) for k, item in writes if _is_route(k)]


def _is_route(channel: str) -> bool:
    return channel == TASKS or channel.startswith(TRIGGER)


def gotos_of(command: Command[Any]) -> list[Route]:
    return [command.goto] if isinstance(command.goto, str | Send) else list(command.goto)


def gotos_in(output: Any) -> list[Route]:
    """Where the commands that a node or a tool returned lead, in their own graph."""
    if isinstance(output, list):
        return [route for one in output for route in gotos_in(one)]
    return gotos_of(output) if isinstance(output, Command) and not output.graph else []


def put_routes(config: RunnableConfig, routes: Sequence[Route]) -> None:
    """Have these nodes run next."""
    config["configurable"][CONFIG_KEY_SEND](
        [(TASKS, r) if isinstance(r, Send) else (TRIGGER + r, None) for r in routes if r != END]
    )


def running_now(config: RunnableConfig, nodes: Collection[str]) -> set[str]:
    """Those of the nodes that run in this superstep."""
    found = read_state(config, [TASKS, *(TRIGGER + node for node in nodes)], own_writes=False)
    sent = {send.node for send in found.pop(TASKS, ())}
    return {node for node in nodes if node in sent or TRIGGER + node in found}
