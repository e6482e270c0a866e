"""A user's own node in the place of one of ours, and inside its protections."""

import copy
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolCall
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from glassloop.base.failures import not_run, outcome_unknown
from glassloop.base.io import Io, Node
from glassloop.base.limits import DEFAULT_LIMITS
from glassloop.base.messages import as_messages, mend, open_calls
from glassloop.base.stand_in import STAND_IN
from glassloop.base.upstream.loops import unbound
from glassloop.base.upstream.nodes import is_async_only, is_sync_only
from glassloop.models.reliable import Reply
from glassloop.nodes.agent import AgentNode, State
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.run import Run
from glassloop.nodes.state import view
from glassloop.nodes.tools.gate import Gate
from glassloop.nodes.tools.node import ToolsNode
from glassloop.nodes.tools.outputs import results_in, stamp, unless_clashing
from glassloop.nodes.tools.sharing import own_share
from glassloop.nodes.turn import Turn


def replacement(old: Any, new: Any, runnable: Runnable[Any, Any], schema: Any) -> Any:
    """What runs in the place of `old`. `runnable` is `new` in any wrappers that it came in."""
    if getattr(new, "loop_role", None) != old.loop_role:
        kind: Any = {"agent": OwnAgent, "tools": own_tools, "guard": OwnGuard}[old.loop_role]
        return kind(old, runnable, schema)
    if new is runnable and isinstance(new, AgentNode | ToolsNode) and new.limits is DEFAULT_LIMITS:
        runnable = new = copy.copy(new)
        new.limits = old.limits
    return runnable


def further_tools(first: Any, agent: Any, spec: Any) -> Any:
    """What runs for a `ToolNode` or a second `ToolsNode`. What it does not set is the first's."""
    node = unbound(spec.runnable)
    first = getattr(first, "original", first) or ToolsNode([], limits=agent and agent.limits)
    if isinstance(node, ToolsNode):
        node = copy.copy(node)
        node.limits = first.limits if node.limits is DEFAULT_LIMITS else node.limits
        node._around = [*first._around, *(w for w in node._around if w not in first._around)]
        return _rebound(spec.runnable, node)
    handling = first.errors.given
    ours = ToolsNode(node, limits=first.limits, handle_tool_errors=handling, around=first._around)
    if type(node) is ToolNode:
        return _rebound(spec.runnable, ours)
    ours._around = first._around  # a subclass runs as it is, with any wrappers of its own
    return own_tools(ours, spec.runnable, spec.input_schema)


def _rebound(runnable: Any, node: ToolsNode) -> Any:
    """`node`, inside any `with_retry` or `with_config` that `runnable` has."""
    if runnable is unbound(runnable):
        return node
    return runnable.model_copy(update={"bound": _rebound(runnable.bound, node)})


class OwnAgent(AgentNode):
    """Keeps the counts and the limits, and leaves the reply to `node`."""

    runs_own_code = True

    def __init__(self, agent: AgentNode, node: Runnable[Any, Any], schema: Any) -> None:
        self.limits, self.direct, self.model_call = agent.limits, agent.direct, agent.model_call
        self._node, self._schema = node, schema

    async def reply(self, state: State, turn: Turn, config: RunnableConfig, io: Io) -> Reply:
        if turn.correction:  # the answer of `node` was no structured result, so the model gives it
            return await super().reply(state, turn, config, io)
        started = time.perf_counter()
        output = (stand_in := STAND_IN.get()) and stand_in.output()
        output = output or await io.invoke(self._node, _shown(state, self._schema), config)
        return self._with_result(_as_reply(output).made_sound(started))

    def _with_result(self, reply: Reply) -> Reply:
        """Read the `response_format` from the reply, unless the node has seen to that itself."""
        wanted, last = self.model_call.output, reply.messages[-1] if reply.messages else None
        leads_on = any(getattr(command, "goto", None) for command in reply.commands)
        if not wanted or leads_on:
            return reply
        if (written := reply.update.get("structured_response")) is not None:
            reply.result = None if open_calls(reply.messages) else written
        elif isinstance(last, AIMessage):
            read = wanted.read(last, native=False)
            reply.messages += read.messages[1:]
            reply.result, reply.correction = read.result, read.correction
            if read.correction and not last.tool_calls:  # it names a tool that may not be offered
                reply.correction = "Give your final answer in the form that is asked for."
        return reply


class OwnGuard(GuardNode):
    """Answers the open calls and ends the turn, and leaves the last words to `node`."""

    def __init__(self, guard: Any, node: Runnable[Any, Any], schema: Any) -> None:
        super().__init__(guard)
        self._node, self._schema = node, schema

    def of(self, agent: AgentNode) -> GuardNode:
        return OwnGuard(agent, self._node, self._schema)

    async def last_words(
        self, state: State, turn: Turn, run: Run, config: RunnableConfig, io: Io
    ) -> Reply:
        output = await io.invoke(self._node, _shown(state, self._schema), config)
        if isinstance(output, str | BaseMessage):
            output = {"messages": AIMessage(output) if isinstance(output, str) else output}
        reply = _as_reply(output).made_sound(time.perf_counter())
        # It may add to the thread, whose earlier messages are closed and stay as they are.
        earlier = {message.id for message in state["messages"]}
        new = [m for m in reply.messages if not (m.id in earlier or isinstance(m, RemoveMessage))]
        calls = {call["id"] for m in new for call in getattr(m, "tool_calls", ())}
        new = [m for m in new if m.type != "tool" or getattr(m, "tool_call_id", None) in calls]
        reply.commands = [command for command in reply.commands if isinstance(command, Command)]
        reply.messages = mend(new, lambda call: not_run(call, "the turn ended first"))
        reply.update["stop_reason"] = reply.update.get("stop_reason") or state["stop_reason"]
        return reply


class OwnTools(Node):
    """Gives `node` the whole state once a round, with the timeout and the error handling."""

    loop_role = name = "tools"

    def __init__(
        self, tools: "ToolsNode | OwnTools", node: Runnable[Any, Any], schema: Any
    ) -> None:
        self.original: ToolsNode = tools.original if isinstance(tools, OwnTools) else tools
        self.limits, self._node, self._schema = self.original.limits, node, schema
        self.tools_by_name = getattr(node, "tools_by_name", self.original.tools_by_name)

    async def run(self, input: State, config: RunnableConfig, io: Io) -> Any:
        calls, started = own_share(open_calls(input["messages"]), config), time.perf_counter()
        gate, stand_in = Gate(input["messages"], config, self.limits), STAND_IN.get()
        run, refusals = gate.run, await gate.refusals(calls, self.tools_by_name, config, io)
        answers = [
            refusal
            or (stand_in and stand_in.result(call, self.tools_by_name.get(call["name"]), True))
            for call, refusal in zip(calls, refusals, strict=True)
        ]
        allowed = [call for call, answer in zip(calls, answers, strict=True) if not answer]
        to_run = [*map(gate.to_run, allowed)]
        given = [
            a for answer in answers for a in (answer if isinstance(answer, list) else [answer])
        ]
        ready = [item for item in given if isinstance(item, BaseMessage)]
        commands = [item for item in given if isinstance(item, Command)]
        output: Any = {}
        try:
            if to_run:
                with run.meter.working("tool", tool_calls=len(to_run)):
                    output = await self.attempt(input, to_run, run, config, io) or {}
        except Exception as error:
            failures = [self.original.errors.result(call, error) for call in to_run]
            if len(to_run) > 1:  # any of them may have run, and succeeded
                failures = [outcome_unknown(c, f"{type(error).__name__}: {error}") for c in to_run]
            output = {"messages": failures}
        if not isinstance(output, dict):
            output = _as_commands(output, to_run, input["messages"], run, config)
        else:  # a call that it was given may have run, though it has no result
            ready += [outcome_unknown(c) for c in to_run if not any(results_in(output, c))]
        for call in calls:
            for result in results_in([output, ready], call):
                stamp(result, self.tools_by_name.get(call["name"]), call, started)
        for call in allowed:
            gate.tell_of_edit(call, [output, ready])
        gate.use_up(calls, config)
        if not isinstance(output, dict):
            return [*output, *([Command(update={"messages": ready})] if ready else []), *commands]
        position = {call["id"]: index for index, call in enumerate(calls)}
        messages = [*as_messages(output.get("messages", [])), *ready]
        messages.sort(key=lambda m: position.get(getattr(m, "tool_call_id", None), len(calls)))
        update = {**output, "messages": messages}
        return [Command(update=update), *commands] if commands else update

    async def attempt(
        self, state: State, calls: list[ToolCall], run: Run, config: RunnableConfig, io: Io
    ) -> Any:
        """The node gets a state that ends in a reply with just these calls, and all their time."""
        messages = list(state["messages"])
        while not isinstance(messages[-1], AIMessage):
            messages.pop()
        messages[-1] = messages[-1].model_copy(update={"tool_calls": calls})
        given = view({**state, "messages": messages}, self._schema)
        timer = self.original.timer(calls, self.tools_by_name, run)
        if is_async_only(self._node) or (io.is_async and not is_sync_only(self._node)):
            output = await timer.run_async(partial(self._node.ainvoke, given, config), io)
        else:
            output = await timer.run_blocking(
                partial(self._node.invoke, given, config), io, "tools"
            )
        is_update = isinstance(output, dict) and "messages" in output
        return {**output, "messages": as_messages(output["messages"])} if is_update else output


class WrappedOwnTools(ToolsNode):
    """`wrap_tool_call` wraps one call, so under it the user's node is given the calls singly."""

    def __init__(self, own: OwnTools) -> None:
        vars(self).update(vars(own.original), _tools_by_name=own.tools_by_name)
        self._own = own

    def _malformed(self, request: ToolCallRequest) -> None:
        """The node answers for that itself."""

    async def _run_body(self, gate: Gate, request: ToolCallRequest, io: Io) -> Any:
        call, config, state = request.tool_call, request.runtime.config, request.state
        state = state if isinstance(state, Mapping) else vars(state)
        output = await self._own.attempt(state, [call], gate.run, config, io)
        outputs: list[Any] = [
            Command(update=item) if isinstance(item, dict) else item
            for item in (output if isinstance(output, list) else filter(None, [output]))
        ]
        if not (results := [*results_in(outputs, call)]):
            is_handoff = any(isinstance(item, Command) and item.graph for item in outputs)
            outputs += [] if is_handoff else [outcome_unknown(call)]
        elif output == {"messages": results[:1]}:
            return results[0]
        return outputs[0] if len(outputs) == 1 else outputs


def own_tools(tools: Any, node: Runnable[Any, Any], schema: Any) -> OwnTools | WrappedOwnTools:
    own = OwnTools(tools, node, schema)
    return WrappedOwnTools(own) if own.original._around else own


def _as_commands(
    output: Any, calls: list[ToolCall], thread: list[Any], run: Run, config: RunnableConfig
) -> list[Any]:
    """The node's outputs, with clashing writes and handoffs dealt with as those of our own node.

    An output is from the call whose result it has, or else from the next call that has none.
    """
    outputs = output if isinstance(output, list) else [output]
    silent = (call for call in calls if not any(results_in(outputs, call)))
    owners = [
        next(chain((c for c in calls if any(results_in(item, c))), silent), calls[-1])
        for item in outputs
    ]
    kept = [
        unless_clashing(item, call, config) if isinstance(item, Command) else item
        for call, item in zip(owners, outputs, strict=True)
    ]
    if any(isinstance(item, Command) and item.graph for item in kept):
        from glassloop.nodes.tools.handoffs import held_back

        kept = held_back(owners, kept, thread, run)
    return [{"messages": [item]} if isinstance(item, BaseMessage) else item for item in kept]


def _shown(state: State, schema: Any) -> Any:
    return view({**state, "messages": list(state["messages"])}, schema)


def _as_reply(output: Any) -> Reply:
    """A node's output, with its messages and its other writes apart from where it leads."""
    reply = Reply([])
    for item in output if isinstance(output, list) else [output]:
        if isinstance(item, Command) and item.graph is None and isinstance(item.update, dict):
            reply.commands.append(replace(item, update=None))
            item = item.update
        if not isinstance(item, Mapping):
            reply.commands += [item] if item else []  # LangGraph takes it, or says what is wrong
            continue
        update = dict(item)
        reply.messages += as_messages(update.pop("messages", []))
        if update.keys() & reply.update.keys():  # each write must reach its reducer
            reply.commands.append(Command(update=update))
        else:
            reply.update |= update
    return reply
