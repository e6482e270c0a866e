"""The four node hooks: each becomes a node, and its jumps become edges."""

from collections.abc import Hashable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import Runnable
from langgraph.graph import END, START

from glassloop.base.upstream.middleware import declared_jumps, trace_policy_of
from glassloop.base.upstream.nodes import twin_node
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.protect import ROUTER
from glassloop.graph.route import Shortcut
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.pairing import open_calls
from glassloop.nodes.turn import Turn

ROUTES = {"model": "agent", "tools": "tools", "end": END}


def overriding(middleware: Sequence[Any], hook: str) -> list[Any]:
    """Those that have the hook, sync or async."""
    return [item for item in middleware if _own(item, hook) or _own(item, f"a{hook}")]


def add_hook_nodes(
    graph: AgentGraph, middleware: Sequence[Any], agent_name: str, agent: AgentNode
) -> None:
    """The `before_` hooks run in the list's order, and the `after_` hooks against it."""
    places = [
        ("before_agent", graph.insert_after, START, middleware[::-1]),
        ("before_model", graph.insert_before, agent_name, middleware),
        ("after_model", graph.insert_after, agent_name, middleware),
        ("after_agent", graph.insert_before, END, middleware[::-1]),
    ]
    for hook, insert, beside, ordered in places:
        for item in overriding(ordered, hook):
            name, node = f"{item.name}.{hook}", hook_node(item, hook)
            insert(beside, name, agent.unless_settled(node) if hook == "before_model" else node)
            graph.nodes[name].trace_policy = trace_policy_of(item)
            jumps = declared_jumps(item, hook)
            routes = [ROUTES[to] for to in jumps if (hook, to) != ("after_agent", "end")]
            # LangChain lets the hook that comes last before the tools jump without declaring it.
            is_last = hook == "after_model" and ROUTER in graph.branches.get(name, ())
            if routes or (is_last and "tools" in graph.nodes):
                graph.shortcuts[name] = Shortcut(_jump(hook), routes, reads=["jump_to"])


def _own(middleware: Any, method: str) -> Any:
    is_own = getattr(type(middleware), method) is not getattr(AgentMiddleware, method)
    return getattr(middleware, method) if is_own else None


def hook_node(middleware: Any, hook: str) -> Runnable[Any, Any]:
    return twin_node(_own(middleware, hook), _own(middleware, f"a{hook}"))


def _jump(hook: str) -> Any:
    def route(state: Any) -> list[Hashable] | None:
        jump = state.get("jump_to")
        if jump == "tools" and not open_calls(state["messages"]):
            return None
        if hook == "after_agent" and (jump == "end" or Turn.of(state).stopped):
            return None  # it is on its way to the end, and a limit cannot be jumped over
        return [ROUTES[jump]] if jump else None

    return route
