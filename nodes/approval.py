"""`approve=`: a pause before chosen tools, in the shapes that existing chat UIs speak."""

import json
from collections.abc import Callable, Collection, Mapping, Set
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.io import Io
from glassloop.base.upstream.nodes import Node
from glassloop.base.upstream.tasks import ask_person
from glassloop.nodes.pairing import not_run, open_calls
from glassloop.nodes.run import Run
from glassloop.nodes.tools import ToolsNode
from glassloop.nodes.turn import Turn

Approve = Collection[str] | Callable[[ToolCall], bool]

DECISIONS = ("approve", "edit", "reject", "respond")


class ApprovalNode(Node):
    """Asks a person once about all the calls of a step that need it."""

    needs_checkpointer = "approve="

    def __init__(self, approve: Approve, tools: ToolsNode) -> None:
        super().__init__(name="approve")
        self._tool_names = tools.tools_by_name
        if not self._tool_names:
            raise UsageError("approve= was given, but the agent has no tools. Leave it out.")
        self._needs_approval = _as_predicate(approve, self._tool_names)
        tools.needs_approval = self._needs_approval  # for calls that reach it some other way

    async def run(self, input: Mapping[str, Any], config: RunnableConfig, io: Io) -> Any:
        turn = Turn.of(input)
        settled = {result.tool_call_id for result in turn.ready}
        waiting = [call for call in open_calls(input["messages"]) if call["id"] not in settled]
        calls = [call for call in waiting if self._needs_approval(call)]
        if not calls:
            return None
        decisions = ask_person(
            _question(calls),
            lambda answer: self._decisions(answer, calls),
            is_answer=Run.of(config).is_answer,
        )

        edits = {}
        for call, decision in zip(calls, decisions, strict=True):
            if result := _result(call, decision):
                turn.ready = [*turn.ready, result]
            else:
                turn.approved = [*turn.approved, call["id"] or ""]
            if decision["type"] == "edit":
                action = decision["edited_action"]
                edits[call["id"]] = {**call, "name": action["name"], "args": dict(action["args"])}
        if not edits:
            return turn.update()
        reply = next(m for m in reversed(input["messages"]) if isinstance(m, AIMessage))
        edited = [edits.get(call["id"], call) for call in reply.tool_calls]
        return {"messages": [reply.model_copy(update={"tool_calls": edited})], **turn.update()}

    def _decisions(self, answer: Any, calls: list[ToolCall]) -> list[Mapping[str, Any]]:
        decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
        if not isinstance(decisions, list | tuple) or len(decisions) != len(calls):
            raise UsageError(
                f"Resume with one decision for each of the {len(calls)} waiting calls, as in "
                "Command(resume={'decisions': [{'type': 'approve'}]})."
            )
        for decision in decisions:
            if not isinstance(decision, Mapping):
                raise UsageError(f"A decision is a dict with a 'type', not {decision!r}.")
            kind, message = decision.get("type"), decision.get("message")
            check_choice("decision type", kind, DECISIONS)
            if not isinstance(message, str) and (kind == "respond" or message is not None):
                raise UsageError(f"The {kind!r} decision needs its 'message' as text.")
            if kind == "edit":
                action = decision.get("edited_action")
                if not isinstance(action, Mapping) or not isinstance(action.get("args"), Mapping):
                    raise UsageError(
                        "An 'edit' needs 'edited_action': {'name': ..., 'args': {...}}."
                    )
                check_choice("tool name in edited_action", action.get("name"), self._tool_names)
        return list(decisions)


def _as_predicate(approve: Any, tool_names: Collection[str]) -> Callable[[ToolCall], bool]:
    if callable(approve) and not isinstance(approve, BaseTool):
        return lambda call: bool(approve(call))
    names = list(approve) if isinstance(approve, list | tuple | Set) else [approve]
    for name in names:  # a misspelt name would let the tool run unasked
        check_choice("tool name in approve", name, tool_names)
    return lambda call: call["name"] in names


def _question(calls: list[ToolCall]) -> dict[str, Any]:
    return {
        "action_requests": [
            {
                "name": call["name"],
                "args": call["args"],
                "description": f"Run {call['name']} with "
                f"{json.dumps(call['args'], ensure_ascii=False, default=str)}?",
            }
            for call in calls
        ],
        "review_configs": [
            {"action_name": call["name"], "allowed_decisions": list(DECISIONS)} for call in calls
        ],
    }


def _result(call: ToolCall, decision: Mapping[str, Any]) -> ToolMessage | None:
    """The result that a decision gives in place of running the call."""
    message = decision.get("message")
    if decision["type"] == "respond":
        return ToolMessage(decision["message"], tool_call_id=call["id"], name=call["name"])
    if decision["type"] == "reject":
        return not_run(
            call, f"a person rejected it ({message})" if message else "a person rejected it"
        )
    return None
