"""The words on a conditional edge."""

import re
from collections.abc import Hashable, Iterable
from itertools import takewhile
from typing import Any

from langgraph.graph import END

from glassloop.base.upstream.drawing import body_of
from glassloop.base.upstream.graphs import Branch
from glassloop.diagrams.conditions import OTHERWISE, When, worded
from glassloop.diagrams.destinations import Unnamed, Way, returned_by
from glassloop.diagrams.picture import DrawnNode, Picture
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.rewiring.own_routers import OwnRouter, PastHooks
from glassloop.graph.routing import route_agent, route_guard

REPLY = "reply"
LIMIT = "limit reached"
_CALLS = "tool calls"
_DIRECT = "direct result"
_UNUSED = "declared only"


def reasons(
    picture: Picture, builder: Any, source: str, name: str, branch: Branch
) -> dict[Hashable, str]:
    """Why the branch `name` takes each of its routes. Of several wordings, the best is last."""
    routes = branch.ends or {}
    found: dict[Any, str] = dict.fromkeys(routes, "")
    if (router := branch.path.name) not in (None, "<lambda>"):
        found |= {route: f"{router}: {DrawnNode(str(route)).title}" for route in routes}
    found |= {route: str(route) for route in routes if isinstance(route, int)}
    ways = returned_by(router_of(branch))
    found |= said_by(ways)
    returned = {way.target for way in ways}
    if Unnamed.COMPUTED not in returned and not isinstance(builder, AgentGraph):
        found |= {route: _UNUSED for route, end in routes.items() if not {route, end} & returned}
    found |= _beside_tools(picture, routes)
    found |= {route: str(route) for route, end in routes.items() if _says_more(route, end)}
    if isinstance(builder, AgentGraph):
        found |= _ours(picture, branch)
    return found


def said_by(ways: Iterable[Way]) -> dict[Hashable, str]:
    """For each target that a function's source says something of: when, and how, it is taken."""
    named = [way for way in ways if not isinstance(way.target, Unnamed)]
    shared = len(_common(named)) if len({way.target for way in named}) > 1 else 0
    whens = [_when(way, named, shared) for way in named]
    has_contrast = any(when not in ("", OTHERWISE) for when in whens)
    found: dict[Hashable, list[str]] = {}
    for way, when in zip(named, whens, strict=True):
        if words := ", ".join(filter(None, [when if has_contrast else "", way.fan_out])):
            found.setdefault(way.target, []).append(words)
    return {target: " / ".join(dict.fromkeys(some)) for target, some in found.items()}


def _when(way: Way, ways: list[Way], shared: int) -> str:
    """Its conditions in words. Where an inner `if` leads elsewhere, it takes only what is left."""
    when = _decisive(way, ways)
    words = worded(when[shared:])
    inner = (one for one in ways if one.when != when and one.when[: len(when)] == when)
    if words in ("", OTHERWISE) or all(one.target == way.target for one in inner):
        return words
    is_default = any(one.target == way.target and not one.when[shared:] for one in ways)
    return OTHERWISE if is_default else f"{OTHERWISE} {words}"


def _decisive(way: Way, ways: list[Way]) -> When:
    """Its conditions, less those that only choose among ways to its own target."""
    for length in range(1, len(way.when)):
        under = [one for one in ways if one.when[:length] == way.when[:length]]
        if len(under) > 1 and all(one.target == way.target for one in under):
            return _common(under)
    return way.when


def _common(ways: list[Way]) -> When:
    levels = zip(*(way.when for way in ways), strict=False)
    return tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _says_more(route: Hashable, end: str) -> bool:
    """Whether a key of a path map is a reason, and not a number or its node's name over again."""
    key, node = (re.sub(r"[\W_]", "", str(name)).casefold() for name in (route, end))
    return not isinstance(route, int) and route != END and key != node


def router_of(branch: Branch) -> Any:
    """A branch's function, which in an `AgentGraph` has a wrapper around it."""
    return body_of(getattr(branch.path, "inner", branch.path))


def _beside_tools(picture: Picture, routes: dict[Hashable, str]) -> dict[Any, str]:
    """What the routes beside a tool node mean, in anybody's loop."""
    tools = picture.of_kind("tools")
    words = {route: _CALLS for route, end in routes.items() if end in tools}
    if words and len(routes) == 2:
        words[END] = "no tool calls"
    return words


def _ours(picture: Picture, branch: Branch) -> dict[Hashable, str]:
    """The routes that glassloop wires in. Their keys are roles, whatever node they lead to."""
    if router_of(branch) is route_guard:
        return {"agent": "more granted", END: "stopped"}
    words: dict[Hashable, str] = {}
    if isinstance(branch.path, PastHooks):
        words = dict.fromkeys(branch.ends or (), REPLY) | {END: _DIRECT}
    elif isinstance(branch.path, OwnRouter) or router_of(branch) is route_agent:
        words = dict.fromkeys(["tools", *picture.of_kind("tools")], _CALLS)
    if router_of(branch) is route_agent:
        words = {"agent": "invalid output", **words, END: "answer"}
    if (branch.ends or {}).get("tools") == END:  # there are no tools, so no calls go this way
        words["tools"] = ""
    if picture.of_kind("guard"):
        words["guard"] = LIMIT
    return words
