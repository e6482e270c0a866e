"""What runs on each conditional edge of a compiled `AgentGraph`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END
from langgraph.types import Send

from glassloop.base.errors import check_choice
from glassloop.base.io import Io
from glassloop.base.upstream.graphs import Branch
from glassloop.base.upstream.nodes import Node, function_of
from glassloop.base.upstream.tasks import read_state
from glassloop.graph.routing import route_agent, route_guard
from glassloop.graph.shape import Shape
from glassloop.nodes.pairing import open_calls
from glassloop.nodes.state import TURN
from glassloop.nodes.tools import ToolsNode
from glassloop.nodes.turn import Turn

if TYPE_CHECKING:
    from glassloop.graph.agent_graph import AgentGraph


@dataclass(frozen=True)
class Shortcut:
    """A way out of a node that comes before its edges and routers."""

    choose: Callable[[Any], list[Hashable] | None]
    """From the state to routes, or to None for the ordinary way."""
    routes: Sequence[str]
    """What it may choose: "agent", "tools", "guard" or `END`."""
    reads: Sequence[str] = ()
    """The keys that it needs besides the messages and the turn."""


class Ends(dict[Hashable, str]):
    """A branch's destinations. A role or a node that was not declared is still found."""

    def __init__(self, graph: "AgentGraph", shape: Shape) -> None:
        super().__init__()
        self._graph = graph
        self.roles = {"agent": shape.agent, "tools": shape.tools, "guard": shape.guard}

    def __missing__(self, route: Any) -> str:
        if route not in self._graph.nodes and route in self.roles:
            return self._graph.entry(self.roles[route] or END)
        check_choice("route", route, dict.fromkeys([*self, *self._graph.nodes, END]))
        return self._graph.entry(route)


def follow(route: Any, state: Any, ends: Ends, shape: Shape) -> list[Any]:
    """A route as it is taken: to the tools as one `Send` a call, or at a limit to the guard."""
    is_send = isinstance(route, Send)
    end = route.node if is_send else ends[route]
    if shape.tools is None or end not in (shape.tools, ends[shape.tools]):
        return [route]
    if Turn.of(state).blocked:
        return ["guard"]
    fans_out = not is_send and isinstance(shape.node(end), ToolsNode)
    calls = open_calls(state["messages"]) if fans_out else []
    return [Send(end, [{**call, "type": "tool_call"}]) for call in calls] or [route]


class Route(Node):
    """Asks the shortcuts, then the branch's own function, and follows what they choose."""

    def __init__(self, branch: Branch, shortcuts: list[Shortcut], ends: Ends, shape: Shape) -> None:
        super().__init__(name=branch.path.name)
        self._path, self._shortcuts, self._ends, self._shape = branch.path, shortcuts, ends, shape
        more_keys = [key for shortcut in shortcuts for key in shortcut.reads]
        self._reads = ["messages", "stop_reason", TURN, *more_keys]
        function: Any = function_of(branch.path)
        self._ours = function if function in (route_agent, route_guard) else None
        self.needs_no_state = self._ours is route_agent and not more_keys

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> list[Hashable]:
        # The agent's own update holds all that our router looks at: the reply and the turn.
        is_enough = (
            self.needs_no_state and isinstance(input, dict) and {"messages", TURN} <= {*input}
        )
        state = input if is_enough else read_state(config, self._reads, own_writes=True)
        taken = (shortcut.choose(state) for shortcut in self._shortcuts)
        chosen: Any = next((routes for routes in taken if routes is not None), None)
        if chosen is None:
            chosen = self._ours(state) if self._ours else await io.invoke(self._path, input, config)
        routes = chosen if isinstance(chosen, list | tuple) else [chosen]
        steps = [step for route in routes for step in follow(route, state, self._ends, self._shape)]
        if self._ends:
            return steps
        # With no destinations declared, LangGraph takes a route for a node's name.
        return [step if isinstance(step, Send) else self._ends[step] for step in steps]
