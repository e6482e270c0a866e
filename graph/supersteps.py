"""How many of LangGraph's supersteps a graph needs, so that the guard is reached in time."""

from langgraph.graph import START

from glassloop.graph.rewiring.own_nodes import reviewers
from glassloop.graph.roles import LoopGraph


def supersteps(graph: LoopGraph) -> tuple[int, int, int]:
    """What the agent needs left to call the model and to start a round, and what a turn needs.

    From either point every way on must be able to get to the guard and from there to the end.
    The plain loop needs 2 (agent, guard) and 4 (agent, tools, agent, guard); each added node on
    the way needs one more.
    """
    agent, tools, guard = graph.roles.agent, graph.roles.tools, graph.roles.guard
    if not (agent and guard):
        return 0, 0, 0
    ours = {agent, tools, guard}
    without_tools = graph.reach(graph.exits(agent), stop_at=ours)
    with_tools = graph.reach(graph.exits(agent), stop_at={agent, guard})
    # Only a tool's `goto` can lead to these. Beside other calls it waits for a visit to the agent.
    detours = graph.nodes.keys() - graph.reach(graph.exits(START)) - ours
    held = len(graph.reach(graph.exits(tools), ours) - {guard}) if tools and detours else 0
    with_tools |= graph.reach(detours, stop_at=ours) if held else set()
    # The way back after a grant does not count: a resumed run has its supersteps anew.
    way_back = {(b.ends or {}).get("agent") for b in graph.branches.get(guard, {}).values()}
    ending = graph.reach(graph.exits(guard) - way_back, stop_at=ours) - ours
    twice = {node for node in ending & with_tools if agent in graph.reach([node])}

    for_model = 2 + len((without_tools | ending) - ours) + (agent in without_tools) + len(twice)
    for_tools = 4 + len((with_tools | ending) - ours) + len(twice) + held
    review = len(without_tools.intersection(reviewers(graph)))  # of the wrap-up's answer
    for_model, for_tools = for_model + review, for_tools + review
    limits = graph.node(agent).limits
    steps = (limits and limits.max_steps) or 0
    return for_model, for_tools, (steps + 1) * len(graph.nodes) + for_tools
