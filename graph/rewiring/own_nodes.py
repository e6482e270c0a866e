"""How the limits reach a user's own nodes in the loop. The standard loop has none."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START
from langgraph.pregel import Pregel

from glassloop.base.io import Io, Node
from glassloop.base.limits import LimitReached
from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import put_routes, read_state, take_routes, write_state
from glassloop.graph.roles import LoopGraph
from glassloop.nodes.run import Run
from glassloop.nodes.turn import AtLimit, Ended, Turn


def reviewers(graph: LoopGraph) -> list[str]:
    """The nodes that a final answer can pass and the guard's own routes do not, nearest first."""
    agent, tools, guard = graph.roles.agent, graph.roles.tools, graph.roles.guard
    if not (agent and guard):
        return []
    ours = {graph.entry(name) for name in (agent, tools or END, guard)} | {agent, tools, guard}
    ours |= graph.reach(graph.declared_exits(guard), stop_at=ours)
    is_routed = bool(graph.branches.get(agent))  # then its fixed edges are side branches
    found = sorted(graph.declared_exits(agent) - (graph.fixed_exits(agent) if is_routed else set()))
    for name in found:
        if name in graph.nodes and name not in ours:
            found += sorted(graph.declared_exits(name) - {*found})
    return [name for name in found if name in graph.nodes and name not in ours]


def review_the_wrap_up(agent: Pregel[Any, Any, Any, Any], graph: LoopGraph) -> None:
    """The guard's answer takes the way of any reply, and then the guard's own."""
    if not (nodes := reviewers(graph)):
        return
    roles: Any = graph.roles
    # The agent's last writer is its `Exit`, and its routers come just before that.
    routers = agent.nodes[roles.agent].writers[-1 - len(graph.branches[roles.agent]) : -1]
    writers = {roles.guard: _Review(nodes, routers)}
    for at, name in enumerate(nodes):
        back = {n for n in nodes[: at + 1] if name in graph.reach([n], graph.nodes.keys() - nodes)}
        writers[name] = _Review({*nodes} - back)
    for name, writer in writers.items():
        agent.nodes[name] = agent.nodes[name].copy(
            {"writers": [*agent.nodes[name].writers, writer]}
        )


@dataclass(eq=False)
class _Review(Node):
    """It follows the `Exit` of the guard, and of each node that reviews the guard's answer."""

    onward: Collection[str]
    """The reviewers that may come next. None of them is passed twice."""
    routers: Sequence[Runnable[Any, Any]] = ()
    """For the guard: those of the agent node."""

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        state = read_state(config, [TURN, "stop_reason"], own_writes=True)
        turn = Turn.of(state)
        if not turn.after_review:
            return input
        if state.get("stop_reason") in (None, "done"):  # as a node may write after each reply
            write_state(config, {"stop_reason": turn.outcome})
        if self.routers:
            turn = replace(turn, after_review=take_routes(config) or [END])
            for router in self.routers:
                await io.invoke(router, None, config)
        routes = [r for r in take_routes(config) if getattr(r, "node", r) in self.onward]
        put_routes(config, routes or turn.after_review)
        if self.routers or not routes:
            write_state(config, {TURN: (turn if routes else replace(turn, after_review=())).dump()})
        return input


def catch_denials(agent: Pregel[Any, Any, Any, Any], graph: LoopGraph) -> None:
    """A node that is denied its model, or is cut short in it, sends the turn to the guard."""
    roles = graph.roles
    for name, node in agent.nodes.items():
        if (
            roles.agent
            and name != START
            and not hasattr(graph.node(name), "loop_role")
            and node.node
        ):
            guard = roles.guard and graph.entry(roles.guard)
            watched: Any = node.copy({"bound": _Watched(node.bound)}).node
            agent_name = graph.node(roles.agent).model_call.name
            node.node = _UnlessDenied(node.node, watched, guard, agent_name)


@dataclass(eq=False)
class _Watched(Node):
    """A node's own function, which is left at the deadline if it has asked any model."""

    function: Runnable[Any, Any]

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        async def work(config: RunnableConfig, io: Io) -> Any:
            return await io.invoke(self.function, input, config)

        run = Run.of(config)
        with run.meter.working("hook") as doing:
            return await run.watched(work, config, io, may_leave=lambda: doing.has_asked)


@dataclass(eq=False)
class _UnlessDenied(Runnable[Any, Any]):
    """A node with its edges and routers, which are skipped too: they expect what it writes."""

    task: Runnable[Any, Any]
    watched_task: Runnable[Any, Any]
    guard: str | None
    agent_name: str | None

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        try:
            return self._chosen(config).invoke(input, config, **kwargs)
        except LimitReached as error:
            self._end_turn(error, config)

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        try:
            return await self._chosen(config).ainvoke(input, config, **kwargs)
        except LimitReached as error:
            self._end_turn(error, config)

    async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        try:
            async for chunk in self._chosen(config).astream(input, config, **kwargs):
                yield chunk
        except LimitReached as error:
            self._end_turn(error, config)

    def _chosen(self, config: RunnableConfig) -> Runnable[Any, Any]:
        """A node on the guard's own way is there to run past the limit."""
        if not Run.of(config).meter.has_deadline:
            return self.task
        turn = Turn.of(read_state(config, [TURN], own_writes=False))
        is_past_limit = isinstance(turn.last, AtLimit) or turn.is_stopped
        return self.task if is_past_limit and not turn.after_review else self.watched_task

    def _end_turn(self, error: LimitReached, config: RunnableConfig) -> None:
        if error.state:  # from an agent inside the node, which was asked to raise
            raise error
        meter, turn = Run.of(config).meter, Turn.of(read_state(config, [TURN], own_writes=False))
        meter.may_wrap_up = False
        take_routes(config)
        if self.guard and not turn.is_stopped:
            write_state(config, {TURN: replace(turn, last=AtLimit(error.reason)).dump()})
            put_routes(config, [self.guard])
        else:  # so that an answer which this node has not checked is not the last word
            ended = replace(turn, last=Ended(error.reason, by_guard=True), after_review=())
            notice = meter.notice(error.reason, self.agent_name)
            update = {"messages": [notice], "stop_reason": error.reason, TURN: ended.dump()}
            write_state(config, update)
            put_routes(config, turn.after_review)
        meter.store(config)
