"""From a graph to its picture: the nodes, what they hold, and every way between them."""

import dataclasses
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel

from glassloop.base.errors import UsageError
from glassloop.base.upstream.drawing import Compiled, body_of, subgraph_of, unwrapped
from glassloop.base.upstream.graphs import Branch
from glassloop.diagrams.destinations import (
    Names,
    commanded_by,
    makes_sends,
    may_choose_nothing,
    may_only_update,
    returned_by,
)
from glassloop.diagrams.picture import WIDTH, Node, Picture, plain
from glassloop.diagrams.reasons import reasons, router_of
from glassloop.graph.agent_graph import AgentGraph
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.limits import Limits
from glassloop.tools.convert import IS_AGENT

MAX_TOOL_NAMES = 30
MAX_GUESSES = 12
"""In a graph with more nodes, a way that could lead anywhere is one edge, to `ANY_NODE`."""
ANY_NODE = "(any node)"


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
    subgraphs = {name: subgraph_of(graph, name) for name in graph.nodes if name != START}
    for name, subgraph in subgraphs.items():
        node = picture.node(name)
        _describe(node, graph)
        if subgraph and (depth == 0 or subgraph in (graph, *around)):
            node.note("subgraph")
        elif subgraph:
            node.inside = picture_of(subgraph, depth and depth - 1, (*around, graph))
    if builder := getattr(graph, "builder", None):
        for name in [START, *subgraphs]:
            _add_exits(picture, builder, name, subgraphs.get(name))
    else:  # the functional API, or a bare Pregel
        for edge in graph.get_graph().edges:
            picture.connect(edge.source, edge.target, "" if edge.conditional else None)
        entered = {target for _, target in picture.edges}
        for name in (name for name in subgraphs if name not in entered):
            picture.connect(START, name)
    left = {source for source, _ in picture.edges}
    for name in (name for name in subgraphs if name not in left):
        picture.connect(name, END)
    if END in picture.nodes:
        picture.nodes[END] = picture.nodes.pop(END)  # last
    return picture


def _describe(node: Node, graph: Compiled) -> None:
    runnable = unwrapped(graph.nodes[node.name].bound)
    if isinstance(runnable, GuardNode):
        node.kind = "guard"
        for line in _limits(runnable.limits):
            node.note(line)
    elif isinstance(tools := getattr(runnable, "tools_by_name", None), Mapping):
        node.kind = "tools"
        for line in _tool_names(tools):
            node.note(line)
    elif isinstance(runnable, AgentNode):
        node.kind = "model"
        node.note("calls the model")
    if _is_among(node.name, graph.interrupt_before_nodes):
        node.note("interrupt before", "pause")
    if getattr(runnable, "needs_checkpointer", None):
        node.note("interrupts to ask a person", "pause")
    if _is_among(node.name, graph.interrupt_after_nodes):
        node.note("interrupt after", "pause")


def _is_among(name: str, interrupts: Any) -> bool:
    return interrupts == "*" or name in interrupts


def _limits(limits: Limits) -> list[str]:
    names = [f.name for f in dataclasses.fields(limits) if f.name.startswith(("max_", "on_"))]
    return [f"{name} = {value}" for name in names if (value := getattr(limits, name)) is not None]


def _tool_names(tools: Mapping[str, Any]) -> list[str]:
    shown = [
        plain(name, 80)
        + (" (agent)" if IS_AGENT in (getattr(tool, "metadata", None) or ()) else "")
        for name, tool in list(tools.items())[:MAX_TOOL_NAMES]
    ]
    if len(tools) > len(shown):
        shown.append(f"and {len(tools) - len(shown)} more")
    if len(shown) <= 6:
        return shown
    return textwrap.wrap(", ".join(shown), WIDTH, break_long_words=False, break_on_hyphens=False)


def _add_exits(picture: Picture, builder: Any, source: str, subgraph: Compiled | None) -> None:
    for target in sorted(end for start, end in builder.edges if start == source):
        picture.connect(source, target)
    for starts, target in sorted(builder.waiting_edges):
        if source in starts:
            picture.connect(source, target).reasons.append("waits for all")
    for name, branch in builder.branches.get(source, {}).items():
        _add_branch(picture, builder, source, name, branch)
    if spec := builder.nodes.get(source):
        for target in spec.ends or ():
            label = spec.ends[target] if isinstance(spec.ends, Mapping) else "goto"
            picture.connect(source, target, str(label))
        if not spec.ends:
            _add_commands(picture, builder, source, subgraph)
        if spec.error_handler_node:
            if not any(start == source for start, _ in picture.edges):
                picture.connect(source, END)
            picture.connect(source, spec.error_handler_node, "on error")


def _add_branch(picture: Picture, builder: Any, source: str, name: str, branch: Branch) -> None:
    router = router_of(branch)
    routes = dict(branch.ends or {})
    if branch.ends is None:
        if (returned := returned_by(router)) is None:
            _add_guesses(picture, builder, source)
        routes = {end: end for end in returned or () if _exists(builder, end)}
    elif isinstance(builder, AgentGraph):  # which also follows a route that was not declared
        for key in returned_by(router) or ():
            with suppress(KeyError, UsageError):
                if (end := branch.ends[key]) not in routes.values():
                    routes[key] = end
    words = reasons(picture, builder, source, name, branch._replace(ends=routes))
    is_optional = makes_sends(router) and may_choose_nothing(router)
    for route, target in routes.items():
        if len(set(routes.values())) > 1:
            picture.connect(source, target, words[route])
        else:
            edge = picture.connect(source, target, "" if is_optional else None)
            edge.reasons += ["one run per Send"] * makes_sends(router)
    if is_optional and END not in routes.values() and not _has_plain_edge(builder, source):
        picture.connect(source, END, "nothing to send")


def _has_plain_edge(builder: Any, source: str) -> bool:
    joined = (start for starts, _ in builder.waiting_edges for start in starts)
    return source in {*joined, *(start for start, _ in builder.edges)}


def _add_commands(picture: Picture, builder: Any, source: str, subgraph: Compiled | None) -> None:
    """The ways that a node, its tools or its subgraph take with an undeclared `Command`."""
    found: list[Names] = [commanded_by(body) for body in _bodies(builder.nodes[source].runnable)]
    for inner in subgraph.nodes.values() if subgraph else ():
        found += [commanded_by(body, in_parent=True) for body in _bodies(inner.bound)]
    for target in (name for names in found for name in names or () if _exists(builder, name)):
        picture.connect(source, target, "goto")
    if None in found:
        _add_guesses(picture, builder, source)
        return
    has_edges = builder.branches.get(source) or _has_plain_edge(builder, source)
    if any(found) and not has_edges and may_only_update(body_of(builder.nodes[source].runnable)):
        picture.connect(source, END, "no goto")


def _add_guesses(picture: Picture, builder: Any, source: str) -> None:
    """A destination that is computed and not declared can be any node."""
    picture.node(source).note("destinations not declared")
    for target in [*builder.nodes, END] if len(builder.nodes) <= MAX_GUESSES else [ANY_NODE, END]:
        if (source, target) not in picture.edges:
            picture.connect(source, target, "?")


def _bodies(runnable: Any) -> list[Any]:
    tools = getattr(runnable, "tools_by_name", None)
    return [body_of(one) for one in (tools.values() if isinstance(tools, Mapping) else [runnable])]


def _exists(builder: Any, name: str) -> bool:
    return name == END or name in builder.nodes
