"""The passes of compiling that change nothing in the standard loop."""

from langgraph.graph import END

from glassloop.base.upstream.graphs import Branch
from glassloop.base.upstream.tool_node import is_for_messages
from glassloop.graph.rewiring.own_routers import PastHooks
from glassloop.graph.rewiring.replacing import further_tools
from glassloop.graph.roles import Ends, LoopGraph
from glassloop.graph.routing import OurRouter, route_agent
from glassloop.nodes.state import AgentState
from glassloop.nodes.tools.node import ToolsNode


def gate_every_tool_node(graph: LoopGraph) -> None:
    """A further tools node, be it LangGraph's own, has the protections of the first."""
    first, agent = graph.roles.tools, graph.node(graph.roles.agent)
    for name, spec in graph.nodes.items():
        if name != first and is_for_messages(graph.node(name)):
            spec.runnable = further_tools(graph.node(first), agent, spec)


def approve_on_every_way(graph: LoopGraph) -> None:
    """Each way to a tools node passes the approval, and gets a copy of that node if need be."""
    if not (approval := graph.roles.approval):
        return
    tool_nodes = graph.with_role("tools")
    for tools in tool_nodes:
        for before in graph.with_role("approval"):
            if tools in (behind := graph.reach([before], {*tool_nodes, graph.roles.agent})):
                graph.redirect(
                    tools, before, but_not_from=behind - {*tool_nodes, graph.roles.agent}
                )
                break
        else:
            graph.add_node(copy := f"{approval}_{tools}", graph.nodes[approval].runnable)
            graph.put_before(tools, copy)


def join_the_round(graph: LoopGraph) -> None:
    """What decides after the tools needs the whole round, and each call is a task of its own."""
    tool_nodes = graph.with_role("tools")
    for tools in (name for name in tool_nodes if isinstance(graph.node(name), ToolsNode)):
        exits = graph.fixed_exits(tools)
        if graph.branches.get(tools) or exits <= {END} or not exits.isdisjoint(tool_nodes):
            join = "round_done" if tools == tool_nodes[0] else f"{tools}_done"
            graph.add_node(join, lambda _: None)
            graph.pass_exits(tools, join)


def skip_hooks_without_a_reply(graph: LoopGraph) -> None:
    """At a limit or a `return_direct` result, what follows the agent has nothing to work on."""
    agent = graph.roles.agent
    hooks = sorted(end for start, end in graph.edges if start == agent)
    if not (agent and hooks) or graph.branches.get(agent):  # beside a router, they are side ways
        return
    router = Branch(OurRouter(route_agent), None, AgentState)
    if main := graph.router():
        router = graph.branches[main[0]][main[1]]
    ends = Ends(graph)
    ends.update({hook: hook for hook in hooks} | graph.ends_without_reply())
    graph.edges -= {(agent, hook) for hook in hooks}
    graph.branches[agent]["next"] = Branch(PastHooks(hooks, router.path), ends, router.input_schema)
