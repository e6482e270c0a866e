"""How a message from `Threads.steer` gets into a turn that is under way.

A visit to the agent's node looks for one first. If one waits, the visit only adds it to the thread
and starts the step again, so the hooks before the model see it. And a route that leaves the loop
with an answer leads back to that node instead, if a message waits.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END
from langgraph.types import Command

from glassloop.base.deadline import Deadline
from glassloop.base.errors import UsageError, check_choice
from glassloop.base.messages import open_calls
from glassloop.base.stand_in import STAND_IN
from glassloop.base.tally import TURN
from glassloop.base.upstream import tasks
from glassloop.base.upstream.wrapped_nodes import WrappedNode
from glassloop.graph.roles import LoopGraph
from glassloop.nodes.run import Run
from glassloop.nodes.state import STEERED_IDS
from glassloop.nodes.turn import Turn

LISTENER = "__glassloop_listener"
"""In a run's config: its `Listener`. None inside an agent, where no other agent is steered."""

WORKFLOW = "__glassloop_workflow"
"""In a run's config: the `Listener` of the durable graph, no agent itself, that has the thread."""

_KEYS = ["messages", "stop_reason", "structured_response", "remaining_steps", TURN, STEERED_IDS]


def add_steering(graph: Any, agent: str | None) -> Any:
    """Make a compiled graph take messages before each visit to this node, or to its `AgentNode`."""
    if not graph.builder or _is_agent(graph):
        return graph
    routes = LoopGraph.view_of(graph.builder)
    if agent is None:
        agents = routes.with_role("agent")
        agent = agents[0] if len(agents) == 1 and STEERED_IDS in graph.channels else None
    elif STEERED_IDS not in graph.channels:
        raise UsageError("steer= needs a state that is based on glassloop.AgentState.")
    if agent is None:
        return graph
    check_choice("node in steer", agent, routes.nodes)
    loop = {node for node in routes.nodes if agent in routes.reach([node])}
    graph.nodes = dict(graph.nodes)
    for node in loop:
        if node == agent or routes.exits(node) - loop or END in routes.declared_exits(node):
            wrapper = partial(_Steered, node == agent, agent, routes.entry(agent), loop)
            graph.nodes[node] = WrappedNode(graph.nodes[node], wrapper)
    return graph


def listener_for(
    graph: Any, input: Any, config: RunnableConfig, run: Run
) -> tuple[Any, dict[str, Any]]:
    """The run's `Listener`, if it can be steered or stopped, and what its config needs."""
    settings, is_agent = config["configurable"], _is_agent(graph)
    saver, workflow = graph.checkpointer_for(config), None
    if tasks.is_nested(config):
        if LISTENER in settings or _is_in_a_tool(config):
            return None, {LISTENER: None}
        workflow = settings.get(WORKFLOW)
        if not is_agent and workflow:
            return None, {}
    if not (workflow or isinstance(saver, BaseCheckpointSaver)):
        return None, {LISTENER: None} if is_agent else {}

    from glassloop.threads.steering.inbox import inbox_of
    from glassloop.threads.steering.listener import Listener

    listener = Listener(
        workflow.inbox if workflow else inbox_of(saver),
        str(settings["thread_id"]),
        run.meter.cancel,
        takes_messages=is_agent or any(_is_agent(g) for _, g in graph.get_subgraphs(recurse=True)),
        starts_turn=not (input is None or isinstance(input, Command) or tasks.is_nested(config)),
        workflow=workflow,
    )
    return listener, {LISTENER if is_agent else WORKFLOW: listener}


def _is_agent(graph: Any) -> bool:
    return any(isinstance(node, WrappedNode) for node in getattr(graph, "nodes", {}).values())


def _is_in_a_tool(config: RunnableConfig) -> bool:
    """One of ours has a deadline. Another agent's tool runs in "tools", or for an open call."""
    nodes = [task.partition(":")[0] for task in config["configurable"]["checkpoint_ns"].split("|")]
    around = tasks.read_state(config, ["messages"], own_writes=False).get("messages")
    return bool(
        Deadline.current() or "tools" in nodes or (type(around) is list and open_calls(around))
    )


@dataclass(eq=False)
class _Steered(Runnable[Any, Any]):
    """The task of the agent's node, or of a node from which a route may leave the loop."""

    is_agent: bool
    agent: str
    entry: str
    """The first of the nodes that run before the agent's, or else that one."""
    loop: Collection[str]
    task: Runnable[Any, Any]
    name: str | None = field(default=None, init=False)

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        output = self._chosen(config).invoke(input, config, **kwargs)
        self._before_leaving(config)
        return output

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        output = await self._chosen(config).ainvoke(input, config, **kwargs)
        self._before_leaving(config)
        return output

    async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        chunks: Any = self._chosen(config).astream(input, config, **kwargs)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
        self._before_leaving(config)

    def _chosen(self, config: RunnableConfig) -> Runnable[Any, Any]:
        if self.is_agent and (message := _waiting(config, is_last_look=False)):
            state = tasks.read_state(config, _KEYS, own_writes=False)
            if _can_go_on(state, config) and not open_calls(state.get("messages", ())):
                return RunnableLambda(lambda _: self._deliver(message, state, config))
        return self.task

    def _deliver(
        self, message: HumanMessage, state: Mapping[str, Any], config: RunnableConfig
    ) -> dict[str, Any]:
        ids = config["configurable"][LISTENER].deliver(message)
        update = {"messages": [message.model_copy(deep=True)], STEERED_IDS: ids}
        if state.get("structured_response") is not None:  # it does not answer this message
            update["structured_response"] = None
        if (turn := Turn.of(state)).last:  # a result that would have ended the turn no longer does
            calls, results = turn.round_in(state["messages"])
            update[TURN] = turn.after_round(calls, results, Run.of(config).meter.repeatable).dump()
        tasks.write_state(config, update)
        tasks.put_routes(config, [self.entry])
        return {"messages": update["messages"]}

    def _before_leaving(self, config: RunnableConfig) -> None:
        if not config["configurable"].get(LISTENER):
            return
        if any(getattr(route, "node", route) in self.loop for route in tasks.routes_of(config)):
            return
        state = tasks.read_state(config, _KEYS, own_writes=True)
        if not (_is_answered(state) and _can_go_on(state, config, supersteps_before=1)):
            return
        if _waiting(config, is_last_look=True):
            tasks.take_routes(config)
            tasks.take_back_writes(config, lambda key: key == "stop_reason")
            tasks.write_state(config, {"stop_reason": None})
            tasks.put_routes(config, [self.agent])


def _waiting(config: RunnableConfig, *, is_last_look: bool) -> HumanMessage | None:
    if not (listener := config["configurable"].get(LISTENER)):
        return None
    if stand_in := STAND_IN.get():
        return stand_in.steered(config, is_leaving=is_last_look)
    in_state = tasks.read_state(config, [STEERED_IDS], own_writes=False).get(STEERED_IDS, ())
    message: HumanMessage | None = listener.next_message(in_state, is_last_look=is_last_look)
    return message


def _is_answered(state: Mapping[str, Any]) -> bool:
    last, reason = (state.get("messages") or [None])[-1], state.get("stop_reason")
    if isinstance(last, ToolMessage):
        return reason in ("done", "return_direct")
    return isinstance(last, AIMessage) and not last.tool_calls and reason in (None, "done")


def _can_go_on(
    state: Mapping[str, Any], config: RunnableConfig, supersteps_before: int = 0
) -> bool:
    """If not, the message waits for the next run."""
    turn, run = Turn.of(state), Run.of(config)
    needed = 2 * run.layout.supersteps_for_tools + supersteps_before
    has_room = state.get("remaining_steps", needed) >= needed
    return has_room and not (turn.is_stopped or turn.held or run.meter.aborted())
