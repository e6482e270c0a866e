"""What stands around a router or a hook of the user's own. The standard loop has none."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END
from langgraph.types import Send

from glassloop.base.io import Io, Node
from glassloop.base.limits import LimitReached
from glassloop.base.messages import open_calls
from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import Route, is_control_flow, read_state
from glassloop.graph.roles import Ends
from glassloop.graph.routing import route_agent
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.run import Run
from glassloop.nodes.turn import AtLimit, Turn


class OwnRouter(Node):
    """A router of the user's own, in the place of `route_agent`. It is asked after each visit.

    Most are written for replies alone, as LangGraph's `tools_condition` is. So in a step with no
    reply to route, `route_agent` has the last word, unless the router names "guard" among its
    destinations and chooses a node of its own.
    """

    def __init__(self, inner: Runnable[Any, Any], ends: Ends) -> None:
        self.inner, self.name = inner, inner.name
        ours = {END, *ends.roles, *ends.roles.values()}
        self._own_nodes = [name for way in ends.items() if ours.isdisjoint(way) for name in way]
        guard = {"guard", ends.roles["guard"]}
        self._to_guard = [name for way in ends.items() if guard & {*way} for name in way]

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        state: Any = read_state(config, ["messages", TURN], own_writes=True)
        turn = Turn.of(state)
        has_no_reply = turn.correction or turn.lacks_reply
        if not has_no_reply or open_calls(state["messages"]):
            return await io.invoke(self.inner, input, config)
        try:
            answer = await io.invoke(self.inner, input, config)
        except Exception as error:
            if is_control_flow(error):
                raise
            logging.getLogger("glassloop").info("The router needs a reply.", exc_info=True)
            answer = error
        routes = answer if isinstance(answer, list | tuple) else [answer]
        routes = [route.node if isinstance(route, Send) else route for route in routes]
        is_own = any(route in self._own_nodes for route in routes)
        if is_own and self._to_guard:
            before = Turn.of(read_state(config, [TURN], own_writes=False))
            return route_agent(state) if isinstance(before.last, AtLimit) else answer
        agrees = any(route in self._to_guard for route in routes)
        if isinstance(turn.last, AtLimit) and (is_own or self._to_guard) and not agrees:
            warnings.warn(_OVERRULED.format(answer), stacklevel=1)
        return route_agent(state)


_OVERRULED = (
    "At a limit the router gave {!r}, but the run goes to the guard. To decide at limits too, "
    'name "guard" among its destinations, and choose a node of your own. To agree, return '
    'route_agent(state) when that is "guard".'
)


class PastHooks(Node):
    """Nodes that were inserted after the agent are for replies. With none, the router is next."""

    name = "next"

    def __init__(self, hooks: list[str], router: Runnable[Any, Any]) -> None:
        self._hooks, self._router = hooks, router

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        state = read_state(config, ["messages", TURN], own_writes=True)
        if Turn.of(state).lacks_reply and not open_calls(state["messages"]):
            return await io.invoke(self._router, input, config)
        return self._hooks


class Undeclared(Node):
    """A router that declares no destinations. LangGraph would take its routes for nodes' names."""

    def __init__(self, inner: Runnable[Any, Any], ends: Mapping[Any, str]) -> None:
        self.inner, self.name, self._ends = inner, inner.name, ends

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> list[Route]:
        answer = await io.invoke(self.inner, input, config)
        routes = answer if isinstance(answer, list | tuple) else [answer]
        return [route if isinstance(route, Send) else self._ends[route] for route in routes]


class UnlessEnded(Node):
    """A hook for before the model. A `return_direct` result passes it by: no call will follow."""

    def __init__(self, agent: AgentNode, hook: Runnable[Any, Any]) -> None:
        self._agent, self._hook = agent, hook

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        state = read_state(config, ["messages", TURN], own_writes=False)
        turn = Turn.of(state)
        if turn.held or self._agent.ended(turn, turn.round_in(state.get("messages", []))[1]):
            return None

        async def hook(config: RunnableConfig, io: Io) -> Any:
            return await io.invoke(self._hook, input, config)

        # A hook that asks a model is cut short as the agent is. Any other may redact, and so runs.
        run = Run.of(config)
        with run.meter.working("hook") as work:
            try:
                if run.meter.has_deadline or (io.is_async and run.meter.can_abort):
                    update = await run.watched(hook, config, io, may_leave=lambda: work.has_asked)
                else:
                    update = await hook(config, io)
                if not (work.has_asked and run.meter.aborted()):  # it may have caught the error
                    return update
            except LimitReached as error:
                if error.state:  # from an agent inside the hook, which was asked to raise
                    raise
        run.meter.may_wrap_up = False
        return None
