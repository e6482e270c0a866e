"""The ways out of a node: its edges, its routers and its `Command`s."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

from langgraph.graph import END

from glassloop.base.errors import UsageError
from glassloop.base.upstream.drawing import Compiled, body_of, tools_of
from glassloop.base.upstream.graphs import Branch
from glassloop.diagrams.destinations import (
    SENDS,
    Unnamed,
    Way,
    annotated_on,
    commanded_by,
    is_update,
    returned_by,
    without_goto,
)
from glassloop.diagrams.picture import Picture
from glassloop.diagrams.reasons import LIMIT, REPLY, reasons, router_of, said_by
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.compile import gotos_of
from glassloop.graph.rewiring.own_nodes import reviewers
from glassloop.graph.routing import OurRouter

MAX_GUESSES = 12
"""In a graph with more nodes, a way that could lead anywhere is one edge, to `ANY_NODE`."""
ANY_NODE = "(any node)"


def add_exits(picture: Picture, builder: Any, source: str, subgraphs: list[Compiled]) -> None:
    for target in sorted(end for start, end in builder.edges if start == source):
        picture.connect(source, target)
    for starts, target in sorted(builder.waiting_edges):
        if source in starts:
            picture.connect(source, target).reasons.append("waits for all")
    for name, branch in builder.branches.get(source, {}).items():
        _add_branch(picture, builder, source, name, branch)
    if spec := builder.nodes.get(source):
        _add_commands(picture, builder, source, subgraphs)
        if spec.error_handler_node:
            if not _leaves(picture, source):
                picture.connect(source, END)
            picture.connect(source, spec.error_handler_node, "on error")
    if isinstance(builder, AgentGraph) and source == builder.roles.guard:
        _add_review(picture, builder, source)


def add_ways_out_of_loops(picture: Picture, builder: Any) -> None:
    """A loop that does not pass the agent is left for the guard, from any of its nodes."""
    if not (isinstance(builder, AgentGraph) and builder.roles.agent and builder.roles.guard):
        return
    apart = {builder.roles.agent, builder.roles.guard}
    for (source, target), edge in list(picture.edges.items()):
        if target not in apart and source in picture.reach(target, without=apart):
            edge.conditional = True
            picture.connect(source, builder.entry(builder.roles.guard), LIMIT)


def _add_review(picture: Picture, builder: AgentGraph, guard: str) -> None:
    """A wrap-up passes the nodes that follow any reply, before it takes the guard's own way."""
    limits = getattr(builder.nodes[guard].runnable, "limits", None)
    if limits and limits.on_limit in ("wrap_up", "ask") and (nodes := reviewers(builder)):
        for edge in (edge for (start, _), edge in picture.edges.items() if start == guard):
            edge.conditional, edge.reasons = True, edge.reasons or ["no reply"]
        for target in sorted(builder.declared_exits(str(builder.roles.agent)) & {*nodes}):
            picture.connect(guard, target, REPLY)


def _add_branch(picture: Picture, builder: Any, source: str, name: str, branch: Branch) -> None:
    ways = returned_by(router_of(branch))
    targets = [way.target for way in ways]
    routes: dict[Hashable, str] = dict(branch.ends or {})
    if branch.ends is None:
        routes = {end: str(end) for end in targets if _exists(builder, end)}
    elif isinstance(builder, AgentGraph) and not isinstance(branch.path, OurRouter):
        # It also follows a route that was not declared. Ours declare all that they can take.
        for key in (key for key in targets if isinstance(key, str)):
            with suppress(KeyError, UsageError):
                if (end := branch.ends[key]) not in routes.values():
                    routes[key] = end
    words = reasons(picture, builder, source, name, branch._replace(ends=routes))
    is_computed = branch.ends is None and Unnamed.COMPUTED in targets
    is_optional = Unnamed.NOTHING in targets
    for route, target in routes.items():
        if len(set(routes.values())) > 1 or is_computed:
            picture.connect(source, target, words[route])
        else:
            edge = picture.connect(source, target, "" if is_optional else None)
            edge.reasons += [SENDS] * any(way.fan_out == SENDS for way in ways)
    if is_computed:
        _add_guesses(picture, builder, source)
    elif is_optional and END not in routes.values() and not _has_plain_edge(builder, source):
        picture.connect(source, END, "nothing to send")


def _add_commands(picture: Picture, builder: Any, source: str, subgraphs: list[Compiled]) -> None:
    """The ways that a node, its tools or its subgraph take with a `Command`, declared or not."""
    spec = builder.nodes[source]
    body, has_edges = body_of(spec.runnable), _leaves(picture, source)
    own, others = commanded_by(body), without_goto(body)
    annotated = [Way(name) for name in annotated_on(body)]
    handoffs = _handoffs(spec.runnable, subgraphs)
    if has_managed_edges := _has_managed_edges(builder, source):
        own, annotated, handoffs = (
            [_followed(builder, source, way) for way in ways] for ways in (own, annotated, handoffs)
        )
    declared = [*(spec.ends or ()), *(way.target for way in annotated)]
    found = [way.target for way in [*own, *handoffs]]
    targets: list[Any] = [*declared, *found]
    if has_edges or not targets or END in found:
        ending = None
    elif Unnamed.NOTHING in found:
        ending = "nothing to send"
    elif subgraphs:
        ending = "no handoff" if others or not own else None
    else:
        may_update = tools_of(spec.runnable) or (own and any(map(is_update, others)))
        ending = "no goto" if may_update else None

    words = said_by(own) | ({END: ending} if ending else {})
    if isinstance(spec.ends, Mapping):
        words |= {target: str(label) for target, label in spec.ends.items()}
    is_certain = bool(own) and len(set(targets)) == 1 and not (others or subgraphs)
    for target in (target for target in [*targets, *words] if _exists(builder, target)):
        picture.connect(
            source, str(target), words.get(target, "goto")
        ).conditional &= not is_certain
    if Unnamed.COMPUTED in found and not declared:
        _add_guesses(picture, builder, source)
    if has_managed_edges and targets:
        _add_detours(picture, builder, source, targets)


def _has_managed_edges(builder: Any, source: str) -> bool:
    """Whether glassloop made this node's edges, so that a `goto` is taken in their place."""
    return isinstance(builder, AgentGraph) and source in {
        *builder.nodes_with_managed_edges,
        *builder.with_role("tools"),
    }


def _followed(builder: AgentGraph, source: str, way: Way) -> Way:
    """A `goto` passes what was inserted before its destination, such as the approval."""
    with suppress(UsageError):
        if isinstance(way.target, str) and way.fan_out != SENDS:
            return way._replace(target=gotos_of(builder, source)[way.target])
    return way


def _add_detours(picture: Picture, builder: AgentGraph, source: str, targets: list[Any]) -> None:
    """Beside a `goto`, an edge is conditional. At a limit, the guard replaces the tools."""
    jumps = isinstance(builder.nodes[source].ends, Mapping)
    for target in builder.fixed_exits(source) - {*targets}:
        edge = picture.connect(source, target, "no jump" if jumps else "no goto")
        edge.conditional = True
    tools, guard = builder.roles.tools, builder.roles.guard
    if not (tools and guard and (entry := builder.entry(tools)) in targets):
        return
    if source not in builder.reach([entry], stop_at={tools}):  # there, the limits were checked
        picture.connect(source, builder.entry(guard), LIMIT)


def _handoffs(runnable: Any, subgraphs: list[Compiled]) -> list[Way]:
    """The ways that a node's tools take, and that its subgraphs take in their parent."""
    inner = [node.bound for subgraph in subgraphs for node in subgraph.nodes.values()]
    parts = [part for node in inner for part in (node, *_tools(node))]
    return [
        *(way for tool in _tools(runnable) for way in commanded_by(body_of(tool))),
        *(way for part in parts for way in commanded_by(body_of(part), in_parent=True)),
    ]


def _add_guesses(picture: Picture, builder: Any, source: str) -> None:
    """A destination that is computed and not declared can be any node."""
    picture.node(source).note("destinations not declared")
    for target in [*builder.nodes, END] if len(builder.nodes) <= MAX_GUESSES else [ANY_NODE, END]:
        if (source, target) not in picture.edges:
            picture.connect(source, target, "?")


def _tools(runnable: Any) -> list[Any]:
    return list((tools_of(runnable) or {}).values())


def _leaves(picture: Picture, source: str) -> bool:
    return any(start == source for start, _ in picture.edges)


def _has_plain_edge(builder: Any, source: str) -> bool:
    joined = (start for starts, _ in builder.waiting_edges for start in starts)
    return source in {*joined, *(start for start, _ in builder.edges)}


def _exists(builder: Any, name: object) -> bool:
    return name == END or name in builder.nodes
