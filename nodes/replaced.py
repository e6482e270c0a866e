"""A user's own agent node or tool node, inside the protections of the one that it replaces."""

import copy
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.types import Command

from glassloop.base.io import Io
from glassloop.base.upstream.nodes import Node, is_async_only, is_sync_only
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.history import as_messages
from glassloop.nodes.limits import DEFAULT_LIMITS
from glassloop.nodes.pairing import open_calls, outcome_unknown
from glassloop.nodes.reply import Reply
from glassloop.nodes.state import view
from glassloop.nodes.timeouts import run_async, run_blocking
from glassloop.nodes.tools import ToolsNode, results_in, stamp
from glassloop.nodes.turn import Turn


def replaced_agent(agent: AgentNode, node: Runnable[Any, Any], schema: Any) -> AgentNode:
    """An agent node that keeps the books and the limits, and leaves the reply to `node`."""
    if isinstance(node, AgentNode):
        if node.limits is DEFAULT_LIMITS:
            node.limits = agent.limits
        return node

    async def think(state: Mapping[str, Any], config: RunnableConfig, io: Io, _: Any) -> Reply:
        started = time.perf_counter()
        given = view({**state, "messages": list(state["messages"])}, schema)
        output: Any = await io.invoke(node, given, config)
        commands: list[Command[Any]] = []
        if isinstance(output, Command) and output.graph is None and isinstance(output.update, dict):
            commands = [replace(output, update=None)]
            output = output.update
        if not isinstance(output, Mapping):
            others = output if isinstance(output, list) else [output]
            return Reply(
                [], commands=[Command(update=o) if isinstance(o, dict) else o for o in others if o]
            )
        update = dict(output)
        messages = as_messages(update.pop("messages", []))
        return Reply(messages, update=update, commands=commands).made_sound(started)

    replaced = copy.copy(agent)
    Node.__init__(replaced, name="agent")  # or it would run the original's bound methods
    replaced.think = think
    return replaced


def replaced_tools(old: "ToolsNode | ReplacedTools", node: Runnable[Any, Any], schema: Any) -> Node:
    original = old.original if isinstance(old, ReplacedTools) else old
    if not isinstance(node, ToolsNode):
        return ReplacedTools(original, node, schema)
    node.needs_approval = original.needs_approval
    if node.limits is DEFAULT_LIMITS:
        node.limits = original.limits
    return node


class ReplacedTools(Node):
    """Gives `node` the whole state once a round, with the timeout and the error handling."""

    def __init__(self, tools: ToolsNode, node: Runnable[Any, Any], schema: Any) -> None:
        super().__init__(name="tools")
        self.original, self._node, self._schema = tools, node, schema
        self.tools_by_name = getattr(node, "tools_by_name", tools.tools_by_name)

    async def run(self, input: Mapping[str, Any], config: RunnableConfig, io: Io) -> Any:
        calls, started = open_calls(input["messages"]), time.perf_counter()
        turn = Turn.of(input)
        ready = [
            result
            for call in calls
            if (result := self.original.settled(call, turn, input["messages"]))
        ]
        settled = {result.tool_call_id for result in ready}
        to_run = [call for call in calls if call["id"] not in settled]
        output: Any = {}
        try:
            if to_run:
                output = await self._attempt(_showing_only(to_run, input), to_run, config, io) or {}
        except Exception as error:
            failures = [self.original.errors.result(call, error) for call in to_run]
            if len(to_run) > 1:  # any of them may have run, and succeeded
                failures = [
                    outcome_unknown(call, f"{type(error).__name__}: {error}") for call in to_run
                ]
            output = {"messages": failures}
        if isinstance(output, dict):
            position = {call["id"]: index for index, call in enumerate(calls)}
            messages = [*as_messages(output.get("messages", [])), *ready]
            messages.sort(key=lambda m: position.get(getattr(m, "tool_call_id", None), len(calls)))
            output = {**output, "messages": messages}
        elif ready:
            output = [
                *(output if isinstance(output, list) else [output]),
                Command(update={"messages": ready}),
            ]
        for call in calls:
            for result in results_in(output, [call]):
                stamp(result, self.tools_by_name.get(call["name"]), call, started)
        return output

    async def _attempt(
        self, state: Mapping[str, Any], calls: list[ToolCall], config: RunnableConfig, io: Io
    ) -> Any:
        """The node may run its calls one by one, so it gets the sum of their timeouts."""
        each = [
            self.original.timeout_for(c["name"], self.tools_by_name.get(c["name"])) for c in calls
        ]
        seconds = None if None in each else sum(filter(None, each))
        bounds = seconds, self.original.deadline(config), io
        given = view(state, self._schema)
        if is_async_only(self._node) or (io.is_async and not is_sync_only(self._node)):
            return await run_async(partial(self._node.ainvoke, given, config), *bounds)
        return await run_blocking(partial(self._node.invoke, given, config), *bounds)


def _showing_only(calls: list[ToolCall], state: Mapping[str, Any]) -> Mapping[str, Any]:
    """The state as a tool node expects it: it ends in a reply with just the calls to run."""
    messages = list(state["messages"])
    while not isinstance(messages[-1], AIMessage):
        messages.pop()
    messages[-1] = messages[-1].model_copy(update={"tool_calls": calls})
    return {**state, "messages": messages}
