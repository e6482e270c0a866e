"""A thread may wait in an approval node that its agent has since lost, with its `approve=`."""

from dataclasses import replace
from typing import Any

from glassloop.nodes.approval import ApprovalNode


def with_idle_approval(agent: Any) -> Any:
    """A copy for a resume, with approval nodes that no edge leads to and that only take answers."""
    graph, roles = agent.builder, agent.layout.roles
    if roles.approval or not (roles.agent and roles.tools) or "approve" in agent.nodes:
        return agent
    names = graph.with_role("tools")
    tools = {key: tool for name in names for key, tool in graph.node(name).tools_by_name.items()}
    node = ApprovalNode((), [*tools.values()])
    spec = replace(graph.nodes[roles.agent], runnable=node, ends=(), cache_policy=None)
    copy = agent.copy({"nodes": dict(agent.nodes), "channels": dict(agent.channels)})
    for name in names:
        before = "approve" if name == roles.tools else f"approve_{name}"
        if before not in copy.nodes:
            copy.attach_node(before, spec)
            copy.attach_edge(before, graph.entry(name))
    return copy.validate()
