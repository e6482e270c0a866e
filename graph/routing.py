"""Where a run goes next: the routers choose, and `follow` turns their answers into tasks."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import ParentCommand
from langgraph.graph import END
from langgraph.types import Send

from glassloop.base.failures import not_run
from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls, repair
from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import (
    Route,
    gotos_in,
    put_routes,
    read_state,
    running_now,
    take_routes,
    write_state,
)
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.run import Run
from glassloop.nodes.state import AgentState, with_our_keys
from glassloop.nodes.tools.gate import closing_result
from glassloop.nodes.turn import AtLimit, Replied, Turn, value


def route_agent(state: AgentState) -> Literal["tools", "guard", "agent", "__end__"]:
    """After each visit to the agent."""
    state = with_our_keys(state)
    turn, messages = Turn.of(state), value(state, "messages", ())
    calls_wait = open_calls(messages)
    # A hook or a person may have answered the calls, which the model has yet to see.
    results_wait = messages and isinstance(messages[-1], ToolMessage) and not turn.outcome
    match turn.last:
        case AtLimit():
            return "guard"
        case Replied() if turn.correction and not calls_wait:
            return "agent"  # the structured result is missing or invalid
        case Replied(blocked=str()) if calls_wait or results_wait or turn.was_cut_short:
            return "guard"
        case _ if calls_wait or results_wait:
            return "tools"
        case _:
            return "__end__"


def route_guard(state: AgentState) -> Literal["agent", "__end__"]:
    """After the guard: back to the agent if a person granted more, else to the end."""
    return "__end__" if value(with_our_keys(state), "stop_reason") else "agent"


@dataclass(frozen=True)
class Loop:
    """The loop's nodes, as routes name them."""

    to_agent: Collection[str]
    """The agent node, and the first node that was inserted before it."""
    to_tools: Collection[str]
    guard: str
    call_by_call: Collection[str]
    """The tools nodes that take each call as a task of its own: all but those of the user's own."""
    can_rewrite: bool


def follow(route: Route, state: Mapping[str, Any], turn: Turn, loop: Loop) -> list[Route]:
    """How an `AgentGraph` takes a route, be it a router's answer, an edge or a `goto`.

    The first two rules never touch an answer of our routers. They are for routes of the user's own.
    """
    node = route.node if isinstance(route, Send) else route
    if turn.is_stopped and (node in loop.to_agent or node in loop.to_tools):
        return []  # the guard's ending is final
    if turn.blocked and node in loop.to_tools:
        return [loop.guard]  # as `route_agent` would have said
    if (
        isinstance(route, str)
        and route in loop.call_by_call
        and (calls := open_calls(state["messages"]))
    ):
        return [Send(node, [{**call, "type": "tool_call"}]) for call in calls]
    return [route]


class OurRouter(Node):
    """`route_agent` or `route_guard`, with no span in a trace, and no thread in an async run."""

    def __init__(self, function: Callable[[Any], str]) -> None:
        self.func, self.name = function, function.__name__

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> str:
        return self.func(read_state(config, _KEYS, own_writes=True))


@dataclass(eq=False)
class Start(Node):
    """The beginning of each turn."""

    fresh: Mapping[str, Any]

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        write_state(config, self.fresh)
        return input


@dataclass(eq=False)
class Exit(Node):
    """The end of each node's task: it follows the routes that were chosen, or ends the turn."""

    loop: Loop
    gotos: Mapping[Any, str] | None
    """For a node whose edges are ours: where its `Command(goto=...)` leads, in their place."""
    own_loop: Collection[str]
    """The nodes of a loop that this one is in, and that does not pass the agent."""
    agent: AgentNode | None
    parallel_loop_nodes: Collection[str] | None
    """The nodes that go on with the turn when this side branch ends. None if it feeds a join."""

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        Run.of(config).meter.store(config)
        routes = take_routes(config)
        if self.gotos is not None and (gotos := gotos_in(input)):
            routes = [goto if isinstance(goto, Send) else self.gotos[goto] for goto in gotos]
        to_tools = any(node in routes for node in self.loop.call_by_call)
        state = read_state(config, [TURN, "messages"] if to_tools else [TURN], own_writes=True)
        turn = Turn.of(state)
        routes = [step for route in routes for step in follow(route, state, turn, self.loop)]

        goes_round = any(getattr(route, "node", route) in self.own_loop for route in routes)
        if goes_round and turn.is_stopped and _is_last_superstep(config):
            routes = []  # a loop on the guard's own way has no guard left to go to
        elif self.agent and goes_round and not turn.is_stopped:
            if reason := self.agent.limit_elsewhere(config):
                write_state(config, {TURN: replace(turn, last=AtLimit(reason)).dump()})
                routes = [self.loop.guard]
        elif all(route == END for route in routes) and self._is_last(config):
            routes = self._end_turn(read_state(config, _KEYS, own_writes=True), turn, config)
        put_routes(config, routes)
        return input

    def _is_last(self, config: RunnableConfig) -> bool:
        others = self.parallel_loop_nodes
        return others is not None and not running_now(config, others)

    def _end_turn(
        self, state: Mapping[str, Any], turn: Turn, config: RunnableConfig
    ) -> list[Route]:
        """Answer the open calls and state the `stop_reason`, unless a command still waits."""
        thread = state.get("messages", [])
        if turn.held:
            from glassloop.nodes.tools.handoffs import released

            command: Any = released(turn.held, thread, Run.of(config))
            if command.graph:
                raise ParentCommand(command)
            write_state(config, {TURN: replace(turn, held=()).dump()})
            if routes := [route for route in command.goto if route != END]:
                return routes
        placeholder = closing_result(thread, turn, partial(not_run, why="the turn ended first"))
        if repairs := repair(thread, placeholder, can_rewrite=self.loop.can_rewrite)[1]:
            write_state(config, {"messages": repairs})
        if not state.get("stop_reason"):
            limit = turn.last.reason if isinstance(turn.last, AtLimit) else None
            write_state(config, {"stop_reason": turn.outcome or limit or "done"})
        return []


def _is_last_superstep(config: RunnableConfig) -> bool:
    return bool(read_state(config, ["remaining_steps"], own_writes=False)["remaining_steps"] < 2)


_KEYS = ["messages", "stop_reason", TURN]
