"""The words on a conditional edge."""

from collections.abc import Hashable
from typing import Any

from langgraph.graph import END

from glassloop.base.upstream import Branch
from glassloop.diagrams.picture import Picture
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.protect import ROUTER
from glassloop.graph.routers import route_guard

_LIMIT = "limit reached"
_CALLS = "tool calls"
_DIRECT = "direct result"
_JUMPS = {"agent": "jump to model", "tools": "jump to tools", END: "jump to end"}
_PLAIN_EDGE = "next"
"""The name of a branch that was a plain edge, until a limit or a jump had to come before it."""


def reasons(
    picture: Picture, builder: Any, source: str, name: str, branch: Branch
) -> dict[Hashable, str]:
    """Why the branch `name` takes each of its routes."""
    routes = branch.ends or {}
    found = {route: _guessed(picture, source, name, routes, route) for route in routes}
    if isinstance(builder, AgentGraph):
        found |= _ours(picture, builder, source, name, branch)
    return found


def _guessed(
    picture: Picture, source: str, name: str, routes: dict[Hashable, str], route: Hashable
) -> str:
    """The route's key, or what it means beside a tool node, or else the router's name."""
    target, tools = routes[route], picture.of_kind("tools")
    if route not in (target, END):
        return str(route)
    if target in tools:
        return _CALLS
    if target == END and source in tools:
        return _DIRECT
    if target == END and any(end in tools for end in routes.values()):
        return "no tool calls"
    return "" if name in ("condition", "<lambda>") else name


def _ours(
    picture: Picture, builder: AgentGraph, source: str, name: str, branch: Branch
) -> dict[Hashable, str]:
    """The routes that glassloop wires in. Their keys are roles, whatever node they lead to."""
    if name == route_guard.__name__:
        return {"agent": "more granted", END: "stopped"}
    words: dict[Hashable, str] = {}
    if name == _PLAIN_EDGE and picture.node(source).kind == "model":
        words = dict.fromkeys(branch.ends or (), "reply") | {END: _DIRECT}
    elif name == _PLAIN_EDGE:
        words = dict.fromkeys(branch.ends or (), "no jump")
    if source in builder.shortcuts:
        words |= {route: _JUMPS[route] for route in builder.shortcuts[source].routes}
    if name == ROUTER:
        words["tools"] = _CALLS
    if name == ROUTER == branch.path.name:
        words = {"agent": "invalid output", **words, END: "answer"}
    if picture.of_kind("guard"):
        words["guard"] = _LIMIT
    return words
