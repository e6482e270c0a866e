"""From a graph to its picture: the nodes, what they hold, and every way between them."""

import dataclasses
import textwrap
from collections.abc import Mapping
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel

from glassloop.base.errors import UsageError
from glassloop.base.limits import Limits
from glassloop.base.upstream.drawing import Compiled, tools_of, unwrapped
from glassloop.diagrams.exits import ANY_NODE, add_exits, add_ways_out_of_loops
from glassloop.diagrams.picture import WIDTH, DrawnNode, Picture, plain
from glassloop.diagrams.reach import Reach
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.tools.convert import IS_AGENT

MAX_TOOL_NAMES = 30
MAX_SUBGRAPH_NAMES = 5


def compiled(graph: Any) -> Compiled:
    """A graph or its builder, as the compiled graph, whose edges are the true ones."""
    graph = unwrapped(graph)
    if isinstance(graph, StateGraph):
        try:
            return graph.compile()
        except ValueError as error:
            raise UsageError(f"This graph does not compile: {error}") from error
    if not isinstance(graph, Pregel):
        raise UsageError(
            f"A {type(graph).__name__} is no graph that can be drawn. Give a StateGraph, compiled "
            "or not, or what create_agent returns."
        )
    return graph


def picture_of(graph: Compiled, depth: int | None, around: tuple[Compiled, ...] = ()) -> Picture:
    """The graph, with its subgraphs opened `depth` levels down, or all the way if that is None."""
    picture = Picture()
    picture.node(START)
    subgraphs: dict[str, list[Compiled]] = {}
    for name in (name for name in graph.nodes if name != START):
        node, reach = picture.node(name), Reach(graph.nodes[name].bound)
        _describe(node, graph, reach)
        subgraphs[name] = list(reach.graphs)
        match subgraphs[name]:
            case [only] if depth != 0 and only not in (graph, *around):
                node.inside = picture_of(only, depth and depth - 1, (*around, graph))
            case [_]:
                node.note("subgraph")
            case _:
                for line in _first(sorted(reach.graphs.values()), MAX_SUBGRAPH_NAMES):
                    node.note(f"subgraph: {line}")
    if builder := getattr(graph, "builder", None):
        for name in [START, *subgraphs]:
            add_exits(picture, builder, name, subgraphs.get(name, []))
        add_ways_out_of_loops(picture, builder)
    else:  # the functional API, or a bare Pregel
        for edge in graph.get_graph().edges:
            is_choice = edge.conditional and len(subgraphs) > 1
            picture.connect(edge.source, edge.target, "" if is_choice else None)
        entered = {target for _, target in picture.edges}
        for name in (name for name in subgraphs if name not in entered):
            picture.connect(START, name)
    left = {source for source, _ in picture.edges}
    for name in (name for name in subgraphs if name not in left):
        picture.connect(name, END)
    entered = {target for source, target in picture.edges if source != target}
    for name in (name for name in subgraphs if not {name, ANY_NODE} & entered):
        picture.node(name).note("no known way in")
    if END in picture.nodes:
        picture.nodes[END] = picture.nodes.pop(END)  # last
    return picture


def _describe(node: DrawnNode, graph: Compiled, reach: Reach) -> None:
    runnable = unwrapped(graph.nodes[node.name].bound)
    tools = tools_of(runnable)
    if isinstance(runnable, GuardNode):
        node.kind = "guard"
        for line in _limits(runnable.limits):
            node.note(line)
    elif tools is not None:
        node.kind = "tools"
        for line in _tool_names(tools):
            node.note(line)
    elif isinstance(runnable, AgentNode):
        node.kind = "model"
        node.note("calls the model")
    elif reach.builds_a_graph and not reach.graphs:
        node.note("builds a subgraph as it runs")
    elif reach.calls_a_model and not reach.graphs:
        node.note("calls a model")
    for line in _first(reach.tasks, MAX_TOOL_NAMES):
        node.note(f"task: {line}")
    if _is_among(node.name, graph.interrupt_before_nodes):
        node.note("interrupt before", "pause")
    asks = reach.interrupts or any(Reach(tool).interrupts for tool in (tools or {}).values())
    if asks or getattr(runnable, "needs_checkpointer", None):
        node.note("interrupts to ask a person", "pause")
    if _is_among(node.name, graph.interrupt_after_nodes):
        node.note("interrupt after", "pause")


def _is_among(name: str, interrupts: Any) -> bool:
    return interrupts == "*" or name in interrupts


def _limits(limits: Limits) -> list[str]:
    names = [f.name for f in dataclasses.fields(limits) if f.name.startswith(("max_", "on_"))]
    lines = [f"{name} = {value}" for name in names if (value := getattr(limits, name)) is not None]
    if rule := limits.stop_when:
        lines.append(f"stop_when = {getattr(rule, '__name__', type(rule).__name__)}")
    return lines


def _tool_names(tools: Mapping[str, Any]) -> list[str]:
    names = [plain(name, 80) + " (agent)" * _is_agent(tool) for name, tool in tools.items()]
    shown = _first(names, MAX_TOOL_NAMES)
    if len(shown) <= 6:
        return shown
    return textwrap.wrap(", ".join(shown), WIDTH, break_long_words=False, break_on_hyphens=False)


def _is_agent(tool: Any) -> bool:
    return IS_AGENT in (getattr(tool, "metadata", None) or ()) or bool(Reach(tool).graphs)


def _first(names: list[str], count: int) -> list[str]:
    return [*names[:count], f"and {len(names) - count} more"] if len(names) > count else names
