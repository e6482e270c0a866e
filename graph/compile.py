"""What compiling adds to an `AgentGraph`: the passes in `compile_agent`, and nothing else."""

import copy
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from langgraph.graph import END, START, StateGraph

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.io import Node
from glassloop.base.tally import TURN
from glassloop.base.upstream.graphs import Branch, BranchWithoutState
from glassloop.base.upstream.node_tasks import with_last_writer
from glassloop.base.upstream.nodes import function_of
from glassloop.graph.rewiring import own_nodes, passes
from glassloop.graph.rewiring.own_routers import OwnRouter, Undeclared
from glassloop.graph.roles import Ends, LoopGraph
from glassloop.graph.routing import Exit, Loop, OurRouter, Start, route_agent, route_guard
from glassloop.graph.runner import CompiledAgent, durable
from glassloop.graph.schema import Schemas
from glassloop.graph.steering import add_steering
from glassloop.graph.supersteps import supersteps
from glassloop.nodes.model_call import MODEL_INPUT
from glassloop.nodes.run import Layout
from glassloop.nodes.state import PRIVATE_KEYS, AgentState
from glassloop.nodes.tools.node import ToolsNode


def compile_agent(
    builder: LoopGraph, schemas: Schemas, *args: Any, **options: Any
) -> CompiledAgent:
    graph = _copy(builder)
    passes.gate_every_tool_node(graph)
    passes.approve_on_every_way(graph)
    passes.join_the_round(graph)
    resolve_routes(graph)
    passes.skip_hooks_without_a_reply(graph)

    agent = _compiled(graph, schemas, *args, **options)
    start_each_turn_fresh(agent, graph)
    follow_every_route(agent, graph)
    own_nodes.review_the_wrap_up(agent, graph)
    own_nodes.catch_denials(agent, graph)
    add_steering(agent, graph.roles.agent)
    return agent


def resolve_routes(graph: LoopGraph) -> None:
    """A route names a role, whatever that node is called and whatever was inserted before it."""
    main = graph.router()
    for source, branches in graph.branches.items():
        for name, branch in branches.items():
            branches[name] = _resolved(graph, branch, is_main=(source, name) == main)
    for name in graph.nodes_with_managed_edges:
        if declared := graph.nodes[name].ends:
            ends = gotos_of(graph, name)
            labels = declared if isinstance(declared, dict) else {}
            moved = {ends[route]: label for route, label in labels.items()}
            graph.nodes[name].ends = moved or tuple(ends[route] for route in declared)


def start_each_turn_fresh(agent: CompiledAgent, graph: LoopGraph) -> None:
    """New input resets the turn's counts. A resume does not pass this way."""
    fresh: dict[str, Any] = {"step_count": 0, "stop_reason": None, TURN: {}, MODEL_INPUT: None}
    if graph.has_output:
        fresh["structured_response"] = None
    writer = Start({key: item for key, item in fresh.items() if key in graph.channels})
    agent.nodes[START] = agent.nodes[START].copy({"writers": [writer, *agent.nodes[START].writers]})


def follow_every_route(agent: CompiledAgent, graph: LoopGraph) -> None:
    """Each task ends in an `Exit`, which costs no node and no superstep."""
    roles, tool_nodes = graph.roles, graph.with_role("tools")
    loop = Loop(
        to_agent=[roles.agent, graph.entry(roles.agent)] if roles.agent else [],
        to_tools={*tool_nodes, *map(graph.entry, tool_nodes)},
        guard=graph.entry(roles.guard or END),
        call_by_call=[name for name in tool_nodes if isinstance(graph.node(name), ToolsNode)],
        can_rewrite=agent.builder.layout.can_rewrite,
    )
    in_loop = {
        n for n in graph.nodes if graph.declared_exits(n) and roles.agent in graph.reach([n])
    }
    in_loop |= {roles.guard} if roles.guard else set()
    bypass = {
        n: graph.reach(graph.exits(n), {roles.agent}) for n in graph.nodes if n != roles.agent
    }
    own = graph.nodes.keys() - {*loop.to_agent, *loop.to_tools, loop.guard, graph.entry(END)}
    for name in [START, *graph.nodes]:
        is_ours = name in (roles.agent, *tool_nodes, roles.guard)
        own_loop = {n for n in bypass.get(name, ()) if name in bypass.get(n, ())}
        if name != START and not is_ours:  # an undeclared `goto` may close one too
            own_loop |= (own | {name}) - graph.exits(name)
        feeds_join = any(name in starts for starts, _ in graph.waiting_edges)
        exit = Exit(
            loop,
            gotos=gotos_of(graph, name)
            if is_ours or name in graph.nodes_with_managed_edges
            else None,
            own_loop=own_loop,
            agent=graph.node(roles.agent) if roles.guard else None,
            parallel_loop_nodes=None if feeds_join else () if is_ours else in_loop - {name},
        )
        agent.nodes[name] = with_last_writer(agent.nodes[name], exit)


def _copy(builder: LoopGraph) -> LoopGraph:
    graph = copy.copy(builder)
    graph.nodes = {name: replace(spec) for name, spec in builder.nodes.items()}
    graph.branches = defaultdict(dict, {node: dict(b) for node, b in builder.branches.items()})
    graph.edges, graph.inserted_before = set(builder.edges), dict(builder.inserted_before)
    graph.compiled = False
    graph.register(AgentState)
    if (agent := graph.node(graph.roles.agent)) and agent.limits and not graph.roles.guard:
        raise UsageError("The agent has limits but no guard. Add a GuardNode, or pass limits=None.")
    return graph


def _resolved(graph: LoopGraph, branch: Branch, *, is_main: bool) -> Branch:
    path, ends = branch.path, Ends(graph)
    if isinstance(path, Node):  # as it is in a compiled graph's builder
        return branch
    if branch.ends is None and not is_main:
        return branch._replace(path=Undeclared(path, ends))
    function: Any = function_of(path)
    declared = dict(branch.ends or _likely_ends(graph))
    if function is route_agent and not graph.has_output:
        declared.pop("agent", None)
    for route, end in declared.items():
        if end in graph.nodes or end not in ends.roles:
            ends[route] = end
        elif ends.roles[end]:  # a role that goes by another name; one that is absent is left out
            ends[route] = ends[end]
    if function in (route_agent, route_guard):
        path = OurRouter(function)
    elif is_main:
        path = OwnRouter(path, ends)
    if is_main:
        again: dict[Hashable, str] = {"agent": ends["agent"]} if graph.has_output else {}
        ends.update(again | graph.ends_without_reply() | ends)
    kind = BranchWithoutState if isinstance(path, OurRouter) else Branch
    return kind(path, ends, branch.input_schema)


def _likely_ends(graph: LoopGraph) -> dict[Hashable, str]:
    """For a router that names none: the tools, the end, and each node that nothing leads to."""
    roles = graph.roles
    ways: dict[Hashable, str] = {
        "tools": graph.entry(roles.tools or "tools"),
        END: graph.entry(END),
    }
    reached = {end for node in [START, *graph.nodes] for end in graph.declared_exits(node)}
    taken = {*reached, *ways.values(), graph.entry(roles.guard or "guard"), roles.agent}
    return ways | {node: node for node in graph.nodes if node not in taken}


def gotos_of(graph: LoopGraph, node: str) -> Ends:
    """A node that was inserted on the way to its destination goes on by its own edge."""
    ends = Ends(graph)
    for destination in graph.inserted_before:
        way = [graph.entry(destination)]
        while way[-1] != destination and len(exits := graph.fixed_exits(way[-1]) - {*way}) == 1:
            way += exits
        if node in way[:-1]:
            ends[destination] = way[way.index(node) + 1]
    return ends


def _compiled(graph: Any, schemas: Schemas, *args: Any, **options: Any) -> CompiledAgent:
    """LangGraph's own compiling, with our names checked first, and into our class."""
    roles, node = graph.roles, graph.node(graph.roles.agent)
    for source in {start for start, _ in graph.edges} | set(graph.branches):
        check_choice("node", source, [START, *graph.nodes])
        for end in graph.declared_exits(source):
            check_choice("node", end, [*graph.nodes, END])
    for pause in ("interrupt_before", "interrupt_after"):
        for given in () if options.get(pause) == "*" else options.get(pause) or ():
            check_choice(f"node in {pause}", given, graph.nodes)
    for name in graph.nodes:  # a `ToolsNode` shows its tools the user's own state
        if hasattr(ours := graph.node(name), "loop_role") and not isinstance(ours, ToolsNode):
            graph.nodes[name].input_schema = schemas.state

    graph.layout = Layout(
        roles,
        *supersteps(graph),
        can_rewrite=schemas.can_rewrite,
        state_schema=graph.state_schema,
    )
    own_name = node.model_call.name if node else None
    options["name"] = options.get("name") or own_name
    graph.state_schema = schemas.state  # the user's own may lack our keys
    plain = StateGraph.compile(graph, *args, **options)
    graph.state_schema = graph.layout.state_schema

    agent: CompiledAgent = durable(plain)
    agent.stream_channels = [key for key in graph.channels if key not in PRIVATE_KEYS]
    if own_name:  # where streams and traces look for it
        agent.config = {"metadata": {"lc_agent_name": own_name}}
    return agent
