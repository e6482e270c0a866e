"""The words on a conditional edge."""

from collections.abc import Hashable
from typing import Any

from langgraph.graph import END

from glassloop.base.upstream.drawing import body_of
from glassloop.base.upstream.graphs import Branch
from glassloop.diagrams.destinations import conditions
from glassloop.diagrams.picture import Node, Picture
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.protect import ROUTER
from glassloop.graph.routing import route_guard

REPLY = "reply"
_LIMIT = "limit reached"
_CALLS = "tool calls"
_DIRECT = "direct result"
_JUMPS = {"agent": "jump to model", "tools": "jump to tools", END: "jump to end"}
_PLAIN_EDGE = "next"
"""The name of a branch that was a plain edge, until a limit or a jump had to come before it."""


def reasons(
    picture: Picture, builder: Any, source: str, name: str, branch: Branch
) -> dict[Hashable, str]:
    """Why the branch `name` takes each of its routes. Of several wordings, the best is last."""
    routes = branch.ends or {}
    router = "route" if branch.path.name in (None, "<lambda>") else branch.path.name
    found: dict[Any, str] = {route: f"{router}: {Node(str(route)).title}" for route in routes}
    found |= conditions(router_of(branch))
    found |= _beside_tools(picture, routes)
    found |= {route: str(route) for route, end in routes.items() if route not in (end, END)}
    if isinstance(builder, AgentGraph):
        found |= _ours(picture, builder, source, name, branch)
    return found


def router_of(branch: Branch) -> Any:
    """A branch's function, which in an `AgentGraph` has a wrapper around it."""
    return body_of(getattr(branch.path, "_path", branch.path))


def _beside_tools(picture: Picture, routes: dict[Hashable, str]) -> dict[Any, str]:
    """What the routes beside a tool node mean, in anybody's loop."""
    tools = picture.of_kind("tools")
    words = {route: _CALLS for route, end in routes.items() if end in tools}
    if words and len(routes) == 2:
        words[END] = "no tool calls"
    return words


def _ours(
    picture: Picture, builder: AgentGraph, source: str, name: str, branch: Branch
) -> dict[Hashable, str]:
    """The routes that glassloop wires in. Their keys are roles, whatever node they lead to."""
    if name == route_guard.__name__:
        return {"agent": "more granted", END: "stopped"}
    words: dict[Hashable, str] = {}
    if name == _PLAIN_EDGE and picture.node(source).kind == "model":
        words = dict.fromkeys(branch.ends or (), REPLY) | {END: _DIRECT}
    elif name == _PLAIN_EDGE:
        words = dict.fromkeys(branch.ends or (), "no jump")
    if source in builder.shortcuts:
        words |= {route: _JUMPS[route] for route in builder.shortcuts[source].routes}
    if name == ROUTER:
        words["tools"] = _CALLS
    if name == ROUTER == branch.path.name:
        words = {"agent": "invalid output", **words, END: "answer"}
    if (branch.ends or {}).get("tools") == END:  # there are no tools, so no calls go this way
        words["tools"] = ""
    if picture.of_kind("guard"):
        words["guard"] = _LIMIT
    return words
