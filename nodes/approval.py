"""`approve=`: a pause before chosen tools, in the shapes that existing chat UIs speak."""

import inspect
import json
import logging
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.failures import not_run
from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls
from glassloop.base.metadata_keys import EDITED, FATE
from glassloop.base.upstream.tasks import ask_person
from glassloop.nodes.run import Run
from glassloop.nodes.tools.node import approval_of, barred
from glassloop.nodes.turn import TURN, Turn

Approve = Collection[str] | Callable[[ToolCall], bool]

DECISIONS = ("approve", "edit", "reject", "respond")


class ApprovalNode(Node):
    """Asks a person once about all the calls of a step that need it, before any call runs.

    It only notes the decisions. The tools node delivers a rejection, and refuses a call that needs
    an approval and has none, however the call got there.
    """

    loop_role, name = "approval", "approve"
    needs_checkpointer = "approve="

    def __init__(self, approve: Approve, tool_names: Collection[str]) -> None:
        self._tool_names = tool_names
        if not self._tool_names:
            raise UsageError("approve= was given, but the agent has no tools. Leave it out.")
        self.needs_approval = _as_predicate(approve, self._tool_names)

    async def run(self, input: Mapping[str, Any], config: RunnableConfig, io: Io) -> Any:
        turn, run, messages = Turn.of(input), Run.of(config), input["messages"]
        waiting = [c for c in open_calls(messages) if not barred(c, turn, messages)]
        calls = [call for call in waiting if self.needs_approval(call)]
        if not calls:
            return None
        # An edit replaces the reply, which a reducer of the user's own may not know how to do.
        kinds = [kind for kind in DECISIONS if kind != "edit" or run.layout.can_rewrite]
        read = partial(self._decisions, count=len(calls), kinds=kinds)
        decisions = ask_person(_question(calls, kinds), read, is_answer=run.is_answer)

        edits: dict[str | None, ToolCall] = {}
        ready, approved = [*turn.ready], [*turn.approved]
        for call, decision in zip(calls, decisions, strict=True):
            if decision["type"] == "edit":
                action = decision["edited_action"]
                edits[call["id"]] = {**call, "name": action["name"], "args": dict(action["args"])}
            if result := _result(call, decision):
                ready.append(result)
            else:
                approved.append(approval_of(edits.get(call["id"], call)))
        update = {TURN: replace(turn, ready=ready, approved=approved).dump()}
        if not edits:
            return update
        reply = next(m for m in reversed(input["messages"]) if isinstance(m, AIMessage))
        edited = [edits.get(call["id"], call) for call in reply.tool_calls]
        metadata = {**reply.response_metadata, EDITED: [c for c in calls if c["id"] in edits]}
        reply = reply.model_copy(update={"tool_calls": edited, "response_metadata": metadata})
        return {"messages": [reply], **update}

    def _decisions(self, answer: Any, count: int, kinds: list[str]) -> list[Mapping[str, Any]]:
        decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
        if not isinstance(decisions, list | tuple) or len(decisions) != count:
            raise UsageError(
                f"Resume with one decision for each of the {count} waiting calls, as in "
                "Command(resume={'decisions': [{'type': 'approve'}]})."
            )
        for decision in decisions:
            if not isinstance(decision, Mapping):
                raise UsageError(f"A decision is a dict with a 'type', not {decision!r}.")
            kind, message = decision.get("type"), decision.get("message")
            check_choice("decision type", kind, kinds)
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
    if inspect.iscoroutinefunction(approve):
        raise UsageError("The predicate for approve= cannot be async. Define it with def.")
    if callable(approve) and not isinstance(approve, BaseTool):
        return partial(_ask_predicate, approve)
    names = list(approve) if isinstance(approve, list | tuple | Set) else [approve]
    for name in names:  # a misspelt name would let the tool run unasked
        check_choice("tool name in approve", name, tool_names)
    return lambda call: call["name"] in names


def _ask_predicate(predicate: Callable[[ToolCall], bool], call: ToolCall) -> bool:
    """It sees the arguments as the model wrote them. If it trips on them, a person decides."""
    try:
        return bool(predicate(call))
    except Exception:
        logging.getLogger("glassloop").warning("The approve predicate failed.", exc_info=True)
        return True


def _question(calls: list[ToolCall], kinds: list[str]) -> dict[str, Any]:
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
            {"action_name": call["name"], "allowed_decisions": kinds} for call in calls
        ],
    }


def _result(call: ToolCall, decision: Mapping[str, Any]) -> ToolMessage | None:
    """The result that a decision gives in place of running the call."""
    message = decision.get("message")
    if decision["type"] == "respond":
        return ToolMessage(
            decision["message"],
            tool_call_id=call["id"],
            name=call["name"],
            response_metadata={FATE: "answered"},
        )
    if decision["type"] == "reject":
        why = f"a person rejected it ({message})" if message else "a person rejected it"
        return not_run(call, why, "rejected")
    return None
