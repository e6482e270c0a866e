"""What compiling does to an `AgentGraph`'s edges, so that no rewiring loses a protection.

- Whatever follows the agent, a limit goes to the guard first.
- Whatever leads to the tool node does so with one `Send` for each call. A finished call is then
  stored on its own, so an interrupt or a crash in one never reruns another.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START
from langgraph.types import Send

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.io import Io
from glassloop.base.upstream import Branch, Node, function_of, read_state
from glassloop.graph.routers import route_agent, route_guard
from glassloop.graph.shape import Shape
from glassloop.nodes.pairing import open_calls
from glassloop.nodes.state import TURN, AgentState
from glassloop.nodes.tools import ToolsNode
from glassloop.nodes.turn import Turn, limit_reached

if TYPE_CHECKING:
    from glassloop.graph.agent_graph import AgentGraph

ROUTER = route_agent.__name__
"""The name of the branch that decides where a reply goes, whoever's function it holds."""

Override = Callable[[Any], list[Hashable] | None]


def protected(builder: "AgentGraph") -> "AgentGraph":
    """A copy of the builder with the protections wired in."""
    graph = copy.copy(builder)
    graph.nodes, graph.edges = dict(builder.nodes), set(builder.edges)
    graph.branches = defaultdict(dict, {node: dict(b) for node, b in builder.branches.items()})
    graph.register(AgentState)
    shape = Shape(graph)
    if shape.agent and shape.node(shape.agent).limits and not shape.guard:
        raise UsageError("The agent has limits but no guard. Add a GuardNode, or pass limits=None.")
    sends_to = shape.tools if isinstance(shape.node(shape.tools), ToolsNode) else None
    for name in {shape.agent, shape.guard, shape.tools} - {sends_to}:
        if name:
            graph.nodes[name] = replace(graph.nodes[name], input_schema=graph.merged.state)

    for source in [START, *graph.nodes]:
        branches = graph.branches[source]
        after_agent = source == shape.agent and not branches
        for end in shape.fixed_exits(source):
            if (source, end) in graph.edges and (after_agent or end == sends_to):
                graph.edges.remove((source, end))
                branches[f"to_{end}"] = _always(end)
        for index, (name, branch) in enumerate(branches.items()):
            override: Override | None = None
            if after_agent:
                override = _before_hooks if index == 0 else _not_beside
            elif name == ROUTER or (source == shape.agent and not index and ROUTER not in branches):
                override = _before_router
            if not isinstance(branch.path, _Route):
                branches[name] = _wire(graph, shape, branch, override, sends_to)
        if not branches:
            del graph.branches[source]

    for node in [START, *graph.nodes]:
        for end in shape.declared_exits(node):
            check_choice("node", end, [*graph.nodes, END])
    for node in {start for start, _ in graph.edges} | set(graph.branches):
        check_choice("node", node, [START, *graph.nodes])
    return graph


def _before_hooks(state: Any) -> list[Hashable] | None:
    """Nodes that follow the agent are skipped at a limit, and when there is no reply for them."""
    turn = Turn.of(state)
    if limit_reached(state):
        return ["guard"]
    if turn.outcome and not turn.replied and not open_calls(state["messages"]):
        return [] if turn.stopped else [END]
    return None


def _not_beside(state: Any) -> list[Hashable] | None:
    return None if _before_hooks(state) is None else []


def _before_router(state: Any) -> list[Hashable] | None:
    """Nor is a router asked when the model has to put its structured result right."""
    if Turn.of(state).correction and not limit_reached(state) and not open_calls(state["messages"]):
        return ["agent"]
    return _before_hooks(state)


def _always(end: str) -> Branch:
    async def go(*_: Any) -> str:
        return end

    return Branch(Node(go), {end: end}, AgentState)


def _wire(
    graph: "AgentGraph",
    shape: Shape,
    branch: Branch,
    override: Override | None,
    sends_to: str | None,
) -> Branch:
    """The branch with its true destinations, and with `_Route` around it where it needs that."""
    is_ours = function_of(branch.path) in (route_agent, route_guard)
    roles = {"agent": shape.agent, "tools": shape.tools, "guard": shape.guard}
    ends = _Ends(graph, roles)
    if branch.ends is None and override is None:
        return branch._replace(path=_Route(branch, None, {}, sends_to))
    for route, end in (branch.ends or _undeclared(shape)).items():
        if end in graph.nodes or end not in roles:
            ends[route] = end
        elif roles[end]:  # a role that goes by another name; one that is absent is left out
            ends[route] = ends[end]
    agent = shape.node(shape.agent)
    if override in (_before_hooks, _before_router):
        needed = {
            "guard": shape.guard,
            END: override is _before_router or agent.can_end_without_reply,
            "agent": override is _before_router and agent and agent.asker.output,
        }
        ends.update({route: ends[route] for route, is_needed in needed.items() if is_needed})
    if not (is_ours or override or sends_to in ends.values()):
        return branch._replace(ends=dict(ends))
    return branch._replace(path=_Route(branch, override, ends, sends_to), ends=ends)


def _undeclared(shape: Shape) -> dict[Hashable, str]:
    """The likely destinations of a router that names none."""
    graph: Any = shape.graph
    reached = {end for node in [START, *graph.nodes] for end in shape.declared_exits(node)}
    ways = {"tools": graph.entry(shape.tools or "tools"), END: graph.entry(END)}
    taken = {*reached, *ways.values(), graph.entry(shape.guard or "guard")}
    return {**ways, **{node: node for node in graph.nodes if node not in taken}}


class _Ends(dict[Hashable, str]):
    """A branch's destinations. A node that was not declared is still found."""

    def __init__(self, graph: "AgentGraph", roles: dict[str, str | None]) -> None:
        super().__init__()
        self._graph, self._roles = graph, roles

    def __missing__(self, route: Any) -> str:
        if route not in self._graph.nodes and route in self._roles:
            return self._graph.entry(self._roles[route] or END)
        check_choice("route", route, dict.fromkeys([*self, *self._graph.nodes, END]))
        return self._graph.entry(route)


class _Route(Node):
    """Asks the override, then the branch's own function, and fans "tools" out into `Send`s."""

    def __init__(
        self,
        branch: Branch,
        override: Override | None,
        ends: dict[Hashable, str],
        sends_to: str | None,
    ) -> None:
        super().__init__(name=branch.path.name)
        self._path, self._override, self._ends, self._sends_to = (
            branch.path,
            override,
            ends,
            sends_to,
        )
        function: Any = function_of(branch.path)
        self._ours = function if function in (route_agent, route_guard) else None

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> list[Hashable]:
        state = input if self._ours else read_state(config, ["messages", TURN], own_writes=True)
        chosen: Any = self._override(state) if self._override else None
        if chosen is None:
            chosen = self._ours(state) if self._ours else await io.invoke(self._path, input, config)
        routes: list[Any] = []
        for route in chosen if isinstance(chosen, list | tuple) else [chosen]:
            end = route if isinstance(route, Send) or not self._ends else self._ends[route]
            calls = open_calls(state["messages"]) if end == self._sends_to else []
            routes += [Send(end, [{**call, "type": "tool_call"}]) for call in calls] or [route]
        return routes
