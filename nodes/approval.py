"""The approval node: one pause for all the calls of a reply that a person must decide on."""

import inspect
import logging
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph import add_messages

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.fates import before_edits
from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls
from glassloop.base.metadata_keys import EDITED
from glassloop.base.tally import TURN
from glassloop.base.upstream.loops import loop_of, nodes_with_role
from glassloop.base.upstream.pauses import Dialogue
from glassloop.base.upstream.tasks import channels_of, running_now
from glassloop.nodes.tools.arguments import as_received
from glassloop.nodes.tools.convert import Tools, as_tools
from glassloop.nodes.tools.decisions import Decision, hear_decisions, question_about, record_of
from glassloop.nodes.tools.gate import Gate
from glassloop.nodes.turn import value

Approve = Collection[str] | Callable[[ToolCall], bool]


class ApprovalNode(Node):
    """Goes before a `ToolsNode`, on any graph whose state is based on `AgentState`.

    It only notes the decisions in the state. The tools node then runs what was approved, and
    gives the other calls their results.

    Args:
        approve: The names of the tools that need approval, or a predicate on a call, which sees
            the arguments with their defaults. With no names, every call passes.
        tools: The tools that the calls are for.
    """

    loop_role, name = "approval", "approve"

    def __init__(self, approve: Approve, tools: Tools) -> None:
        self._tools = {tool.name: tool for tool in as_tools(tools) if isinstance(tool, BaseTool)}
        self.needs_checkpointer = "approve=" if approve else None
        if approve and not self._tools:
            raise UsageError("approve= was given, but the agent has no tools. Leave it out.")
        if inspect.iscoroutinefunction(approve):
            raise UsageError("The predicate for approve= cannot be async. Define it with def.")
        self._approve: Any = approve
        if not callable(approve) or isinstance(approve, BaseTool):
            self._approve = [*approve] if isinstance(approve, list | tuple | Set) else [approve]
            for name in self._approve:  # a misspelt name would let the tool run unasked
                check_choice("tool name in approve", name, self._tools)

    def needs_approval(self, call: ToolCall) -> bool:
        """If the predicate trips on a call, a person decides."""
        if not callable(self._approve):
            return call["name"] in self._approve
        try:
            args = as_received(call, self._tools.get(call["name"]))
            return bool(self._approve({**call, "args": args}))
        except Exception:
            logging.getLogger("glassloop").warning("The approve predicate failed.", exc_info=True)
            return True

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        if TURN not in (channels := channels_of(config)):
            raise UsageError(
                "ApprovalNode keeps a person's decisions in the state, which has no place for "
                "them. Use it in a graph whose state is based on glassloop.AgentState."
            )
        loop = loop_of(config)
        places = [name for name, node in nodes_with_role(loop, "approval").items() if node is self]
        if (
            len(places) > 1
            and min(running_now(config, places)) != config["metadata"]["langgraph_node"]
        ):
            return None  # before tools nodes that run side by side, one pause serves all
        limits = next((node.limits for node in nodes_with_role(loop, "tools").values()), None)
        gate = Gate(value(input, "messages", ()), config, limits)
        calls = [
            c for c in open_calls(gate.messages) if not (gate.settled(c) or gate.is_decided(c))
        ]

        decisions = await hear_decisions(dialogue := Dialogue(config), calls, self._tools, io)
        undecided = [c for c in calls if c["id"] not in decisions and not gate.is_past_limit(c)]
        if unshown := [call for call in undecided if self.needs_approval(call)]:
            if gate.run.meter.aborted() != "cancelled":  # a pause would outlast the stop
                may_have_run = any(call["id"] in gate.turn.cut_off for call in unshown)
                dialogue.ask(question_about(unshown, may_have_run=may_have_run))
            decisions |= {call["id"]: {"type": "cancelled"} for call in unshown}
        if not decisions:
            return None

        # A reducer of the user's own may not know how to replace the reply with the edited one.
        is_standard = getattr(channels["messages"], "operator", add_messages) is add_messages
        can_replace = is_standard and gate.run.layout.can_rewrite
        reply = _edited(gate.reply, decisions) if can_replace else gate.reply
        decided = [call for call in reply.tool_calls if call["id"] in decisions]
        records = gate.records | {c["id"]: record_of(decisions[c["id"]], c, reply) for c in decided}
        update = {TURN: replace(gate.turn, approved=[*records.values()]).dump()}
        return update if reply is gate.reply else {"messages": [reply], **update}


def _edited(reply: AIMessage, decisions: Mapping[str | None, Decision]) -> AIMessage:
    """The reply with the calls as they will run. Its metadata keeps what the model had asked."""
    edits = {id: one["edited_action"] for id, one in decisions.items() if one["type"] == "edit"}
    if not edits:
        return reply
    first = {c["id"]: c for c in reply.tool_calls if c["id"] in edits} | before_edits(reply)
    calls = [
        {**call, "name": edit["name"], "args": dict(edit["args"])}
        if (edit := edits.get(call["id"]))
        else call
        for call in reply.tool_calls
    ]
    metadata = {**reply.response_metadata, EDITED: [*first.values()]}
    return reply.model_copy(update={"tool_calls": calls, "response_metadata": metadata})
