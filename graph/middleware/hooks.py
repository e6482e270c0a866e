"""The four node hooks: each becomes a node, and its jumps become commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START
from langgraph.types import Command

from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls
from glassloop.base.tally import TURN
from glassloop.base.upstream.middleware import declared_jumps, trace_policy_of
from glassloop.base.upstream.nodes import twin_node
from glassloop.base.upstream.pauses import answer_only_what_was_shown
from glassloop.base.upstream.tasks import read_state
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.rewiring.own_routers import UnlessEnded
from glassloop.nodes.turn import Turn
from glassloop.threads.history.reducer import apply_writes

ROUTES = {"model": "agent", "tools": "tools", "end": END}


def overriding(middleware: Sequence[Any], hook: str) -> list[Any]:
    """Those that have the hook, sync or async."""
    return [item for item in middleware if _own(item, hook) or _own(item, f"a{hook}")]


def add_hook_nodes(graph: AgentGraph, middleware: Sequence[Any]) -> None:
    """The `before_` hooks run in the list's order, and the `after_` hooks against it."""
    agent: Any = graph.roles.agent
    places = [
        ("before_agent", graph.insert_after, START, middleware[::-1]),
        ("before_model", graph.insert_before, agent, middleware),
        ("after_model", graph.insert_after, agent, middleware),
        ("after_agent", graph.insert_before, END, middleware[::-1]),
    ]
    for hook, insert, beside, ordered in places:
        for item in overriding(ordered, hook):
            name, node = f"{item.name}.{hook}", hook_node(item, hook)
            if hook == "before_model":
                node = UnlessEnded(graph.node(agent), node)
            if isinstance(item, HumanInTheLoopMiddleware):
                node = _Reviewing(node)
            jumps = [
                to for to in declared_jumps(item, hook) if (hook, to) != ("after_agent", "end")
            ]
            # LangChain lets the hook that comes last before the tools jump without declaring it.
            is_last = hook == "after_model" and graph.branches.get(agent) and graph.roles.tools
            insert(beside, name, _Jumping(node, hook, graph) if jumps or is_last else node)
            graph.nodes[name].ends = {ROUTES[to]: f"jump to {to}" for to in jumps}
            graph.nodes[name].trace_policy = trace_policy_of(item)


def _own(middleware: Any, method: str) -> Any:
    is_own = getattr(type(middleware), method) is not getattr(AgentMiddleware, method)
    return getattr(middleware, method) if is_own else None


def hook_node(middleware: Any, hook: str) -> Runnable[Any, Any]:
    return twin_node(_own(middleware, hook), _own(middleware, f"a{hook}"))


@dataclass(eq=False)
class _Reviewing(Node):
    """A hook that asks a person about calls. It takes no answer to another question."""

    node: Runnable[Any, Any]

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        answer_only_what_was_shown(config)
        return await io.invoke(self.node, input, config)


@dataclass(eq=False)
class _Jumping(Node):
    """A hook whose `jump_to` becomes a `Command(goto=...)`."""

    node: Runnable[Any, Any]
    hook: str
    graph: AgentGraph

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        output = await io.invoke(self.node, input, config)
        update = output.update if isinstance(output, Command) else output
        if not (isinstance(update, dict) and (jump := update.get("jump_to"))):
            return output
        state = read_state(config, ["messages", TURN], own_writes=False)
        if self.hook == "after_agent" and (jump == "end" or Turn.of(state).is_stopped):
            return output  # it is on its way to the end, and a limit cannot be jumped over
        written = [update.get("messages", [])]
        if jump == "tools" and not open_calls(apply_writes(state["messages"], written)):
            return output
        agent = self.graph.entry(self.graph.roles.agent or "agent")  # by every `before_model` hook
        return [output, Command(goto=agent if jump == "model" else ROUTES[jump])]
