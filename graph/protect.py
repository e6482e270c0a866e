"""What compiling does to an `AgentGraph`'s edges, so that no rewiring loses a protection.

- Whatever follows the agent, a limit goes to the guard first.
- Whatever leads to the tools passes the approval, if there is one, and arrives as one `Send` for
  each call. A finished call is then stored on its own, so an interrupt or a crash in one never
  reruns another.
"""

import copy
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langgraph.graph import END, START

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.upstream.graphs import Branch, CompiledBase
from glassloop.base.upstream.nodes import Node
from glassloop.graph.route import Ends, Route, Shortcut
from glassloop.graph.routing import route_agent
from glassloop.graph.shape import Shape
from glassloop.nodes.pairing import open_calls
from glassloop.nodes.state import AgentState
from glassloop.nodes.tools import ToolsNode
from glassloop.nodes.turn import Turn

if TYPE_CHECKING:
    from glassloop.graph.agent_graph import AgentGraph

ROUTER = route_agent.__name__
"""The name of the branch that decides where a reply goes, whoever's function it holds."""


def protected(builder: "AgentGraph") -> "AgentGraph":
    """A copy of the builder with the protections wired in."""
    graph = copy.copy(builder)
    graph.nodes, graph.edges = dict(builder.nodes), set(builder.edges)
    graph.branches = defaultdict(dict, {node: dict(b) for node, b in builder.branches.items()})
    graph.fitted = set(builder.fitted)
    graph.register(AgentState)
    shape = Shape(graph)
    if shape.agent and shape.node(shape.agent).limits and not shape.guard:
        raise UsageError("The agent has limits but no guard. Add a GuardNode, or pass limits=None.")
    if (tools := shape.tools) and isinstance(shape.node(tools), ToolsNode):
        decides = graph.branches.get(tools) or shape.fixed_exits(tools) <= {END}
        if decides:  # which takes the whole round, and each `Send` sees only its own call
            graph.insert_after(tools, "round_done", lambda _: None)
    for name, spec in graph.nodes.items():
        if name in shape.roles and not isinstance(spec.runnable, ToolsNode):
            graph.nodes[name] = replace(spec, input_schema=graph.merged.state)
    if shape.approval and shape.tools:
        behind_approval = shape.reach([shape.approval], stop_at={shape.tools})
        graph.redirect(shape.tools, shape.approval, but_not_from=behind_approval - {shape.tools})
    for source in [START, *graph.nodes]:
        _protect_exits(graph, shape, source)
    _check_names(graph, shape)
    return graph


def spare_state_reads(compiled: CompiledBase, shape: Shape) -> None:
    """Where our router follows the agent directly, it works from the agent's update alone."""
    for branch in shape.graph.branches.get(shape.agent or "", {}).values():
        if shape.agent and isinstance(branch.path, Route) and branch.path.needs_no_state:
            compiled.route_on_output(shape.agent, branch.path)


def _protect_exits(graph: "AgentGraph", shape: Shape, source: str) -> None:
    branches = dict(graph.branches.get(source, {}))
    shortcuts = [graph.shortcuts[source]] if source in graph.shortcuts else []
    if source == shape.agent:
        ends_early = [END] if shape.node(source).can_end_without_reply else []
        shortcuts.insert(0, Shortcut(_without_reply, ["guard", *ends_early]))

    # Plain edges beside a router are side branches, and stay as they are.
    fixed = sorted(end for start, end in graph.edges if start == source)
    chosen = fixed if shortcuts and not branches else [end for end in fixed if end == shape.tools]
    if chosen:
        graph.edges -= {(source, end) for end in chosen}
        branches["next"] = _always(chosen)

    main = ROUTER if ROUTER in branches else next(iter(branches), None)
    if main == ROUTER or (source == shape.agent and main != "next"):
        asks_again = shape.agent and shape.node(shape.agent).asker.output
        shortcuts.append(Shortcut(_to_correct, ["guard", *(["agent"] if asks_again else [])]))
    for name, branch in branches.items():
        if not isinstance(branch.path, Route):  # as it is in a compiled graph's builder
            graph.branches[source][name] = _wire(
                graph, shape, branch, shortcuts if name == main else []
            )


def _without_reply(state: Any) -> list[Hashable] | None:
    """When the agent did not call the model, what follows it has nothing to work on."""
    turn = Turn.of(state)
    if turn.limit:
        return ["guard"]
    if turn.outcome and not turn.replied and not open_calls(state["messages"]):
        return [] if turn.stopped else [END]
    return None


def _to_correct(state: Any) -> list[Hashable] | None:
    """No router is asked while the model has to put its structured result right."""
    return ["agent"] if Turn.of(state).correction and not open_calls(state["messages"]) else None


def _always(ends: list[str]) -> Branch:
    async def go(*_: Any) -> list[str]:
        return ends

    return Branch(Node(go), {end: end for end in ends}, AgentState)


def _wire(graph: "AgentGraph", shape: Shape, branch: Branch, shortcuts: list[Shortcut]) -> Branch:
    """The branch with its true destinations, and with `Route` around its function."""
    ends = Ends(graph, shape)
    if branch.ends is None and not shortcuts:  # it may go anywhere, and names its nodes outright
        return branch._replace(path=Route(branch, [], ends, shape))
    for route, end in (branch.ends or _undeclared(graph, shape)).items():
        if end in graph.nodes or end not in ends.roles:
            ends[route] = end
        elif ends.roles[end]:  # a role that goes by another name; one that is absent is left out
            ends[route] = ends[end]
    routes = [route for shortcut in shortcuts for route in shortcut.routes]
    for route in [*routes, "guard"] if "tools" in routes else routes:  # as `follow` may
        if ends.roles.get(route, END):
            ends[route] = ends[route]
    return branch._replace(path=Route(branch, shortcuts, ends, shape), ends=ends)


def _undeclared(graph: "AgentGraph", shape: Shape) -> dict[Hashable, str]:
    """The likely destinations of a router that names none."""
    reached = {end for node in [START, *graph.nodes] for end in shape.declared_exits(node)}
    ways: dict[Hashable, str] = {
        "tools": graph.entry(shape.tools or "tools"),
        END: graph.entry(END),
    }
    taken = {*reached, *ways.values(), graph.entry(shape.guard or "guard"), shape.agent}
    return {**ways, **{node: node for node in graph.nodes if node not in taken}}


def _check_names(graph: "AgentGraph", shape: Shape) -> None:
    for node in {start for start, _ in graph.edges} | set(graph.branches):
        check_choice("node", node, [START, *graph.nodes])
    for node in [START, *graph.nodes]:
        for end in shape.declared_exits(node):
            check_choice("node", end, [*graph.nodes, END])
