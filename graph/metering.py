"""How a durable graph gets its meter, and how each of its nodes stores what it has spent."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.graph import START

from glassloop.base.budget import Budget
from glassloop.base.io import Io, Node
from glassloop.base.limits_in_config import AGENT_NAMES, check_names, if_limits
from glassloop.base.meter import Meter
from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import is_nested, write_state
from glassloop.nodes.run import Run
from glassloop.nodes.state import PRIVATE_KEYS


def meter_for(graph: Any, config: RunnableConfig, depth: int) -> Meter:
    """The meter of one run of the graph."""
    settings, built_in = config["configurable"], (graph.config or {}).get("configurable", {})
    # A server's client must not get rid of these by sending something else under their keys.
    if "limits" in built_in and not if_limits(settings.get("limits")):
        settings = {**settings, "limits": built_in["limits"]}
    if "budget" in built_in and not isinstance(settings.get("budget"), Budget):
        settings = {**settings, "budget": built_in["budget"]}
    config = {**config, "configurable": settings}
    nodes = [_bare(spec.runnable) for spec in graph.builder.nodes.values()] if graph.builder else []
    roles = {getattr(n, "loop_role", None): n for n in reversed(nodes)}  # the first of each
    name = None if graph.name == "LangGraph" else graph.name
    if agent := roles.get("agent"):
        name = name or agent.model_call.name
    if "limits" in built_in and not is_nested(config):  # nor by another name in the metadata
        name = name or "agent"
    meter = Meter(config, name, config["metadata"].get("langgraph_node"), depth=depth)
    meter.is_durable = True
    if not meter.outer:
        check_names(meter.setting, meter.name, config, graph)
    if agent:
        meter.own_limits, meter.counts_steps = agent.limits, False
    else:
        meter.own_limits = getattr(roles.get("tools"), "limits", None)
    meter.is_workflow = not (agent or "tools" in roles)
    meter.is_stoppable |= graph.checkpointer_for(config) is not None
    return meter


def store_spending(graph: Any) -> None:
    """For a plain graph, what `Start` and `Exit` do for ours: each turn's totals are kept."""
    AGENT_NAMES.update({graph.name} - {"LangGraph"})
    if TURN not in graph.channels or START not in graph.nodes:
        return
    nodes = {name: [*node.writers, _Store()] for name, node in graph.nodes.items()}
    nodes[START].insert(1, _Reset())  # after the input, and before any router
    graph.nodes = {name: graph.nodes[name].copy({"writers": nodes[name]}) for name in nodes}
    for shown in ("stream_channels", "output_channels"):
        if isinstance(keys := getattr(graph, shown), list):
            setattr(graph, shown, [key for key in keys if key not in PRIVATE_KEYS])


class _Reset(Node):
    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        write_state(config, {TURN: {}})
        return input


class _Store(Node):
    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        Run.of(config).meter.store(config)
        return input


def _bare(node: Any) -> Any:
    return _bare(node.bound) if isinstance(node, RunnableBindingBase) else node
