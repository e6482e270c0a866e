"""Asking a person about calls, in the shapes that existing chat UIs speak, and their decisions."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.failures import Call, not_run
from glassloop.base.io import Io
from glassloop.base.metadata_keys import FATE
from glassloop.base.notices import why
from glassloop.base.recorded import as_json, digest
from glassloop.base.repeats import fingerprint
from glassloop.base.upstream.pauses import Dialogue
from glassloop.nodes.tools.outputs import results_in

MAY_HAVE_RUN = "may_have_run"
"""In a question about calls that were under way when an earlier run was cut short."""

Decision = Mapping[str, Any]
"""As a person gives it: a `type`, and perhaps a `message` or an `edited_action`."""


class Record(TypedDict):
    """What is settled about a call. The state keeps it until the tools node has answered that."""

    id: str | None
    reply: str | None
    """Models use the ids of calls again, so a record holds only within this message."""
    call: str
    """A digest of the name and the arguments. An approval holds for no others."""
    type: Literal["approve", "edit", "reject", "respond", "cancelled", "finished"]
    """The last two are no person's: the turn was stopped before anyone was asked, or the call
    had ended when `update_state` dropped its task."""
    message: NotRequired[str | None]
    edited_action: NotRequired[dict[str, Any]]
    """What runs in the call's place, if the reply could not be changed to show that."""
    output: NotRequired[Any]
    """What a finished call gave."""


def record_of(decision: Decision, call: ToolCall, reply: AIMessage) -> Record:
    kind, message = decision["type"], decision.get("message")
    record = Record(id=call["id"], reply=reply.id, call=_digest(call), type=kind, message=message)
    if kind == "edit" and _digest(edit := decision["edited_action"]) != record["call"]:
        record["edited_action"] = {"name": edit["name"], "args": dict(edit["args"])}
    elif kind == "finished":
        record["output"] = decision["output"]
    return record


def records_for(reply: AIMessage, stored: Sequence[Any]) -> dict[str | None, Record]:
    """Those that are about this reply, by the ids of its calls."""
    records = {r["id"]: r for r in stored if not isinstance(r, str) and r["reply"] == reply.id}
    for call in reply.tool_calls if len(records) < len(stored) else ():
        if f"{call['id']} {fingerprint([call], [])}" in stored:  # an approval before release 0.3
            records[call["id"]] = record_of({"type": "approve"}, call, reply)
    for call in reply.tool_calls if records else ():
        record = records.get(call["id"])
        if record and record["type"] == "finished" and not is_about(record, call):
            del records[call["id"]]  # it has been changed into a call that has yet to run
    return records


def is_about(record: Record, call: ToolCall) -> bool:
    """A no holds whatever the call is changed to."""
    return record["type"] in ("reject", "respond") or record["call"] == _digest(call)


def result_of(decision: Decision | None, call: Call) -> ToolMessage | None:
    """The result that a decision gives in place of running the call."""
    match decision:
        case {"type": "respond", "message": text}:
            metadata = {FATE: "answered"}
            return ToolMessage(
                text, tool_call_id=call["id"], name=call["name"], response_metadata=metadata
            )
        case {"type": "reject", **rest}:
            reason = f" ({rest['message']})" if rest.get("message") else ""
            return not_run(call, f"a person rejected it{reason}", "rejected")
        case {"type": "cancelled"}:
            return not_run(call, why("cancelled"), "limit")
        case {"type": "finished", "output": output}:
            return next(results_in(output, call))
    return None


def question_about(calls: Sequence[ToolCall], *, may_have_run: bool) -> dict[str, Any]:
    kinds = ["approve", "edit", "reject", "respond"]
    return {
        "action_requests": [
            {
                "name": call["name"],
                "args": call["args"],
                "description": f"Run {described(call)}?",
            }
            for call in calls
        ],
        "review_configs": [
            {"action_name": call["name"], "allowed_decisions": kinds} for call in calls
        ],
        **({MAY_HAVE_RUN: True} if may_have_run else {}),
    }


def described(call: Call) -> str:
    return f"{call['name']} with {json.dumps(call['args'], ensure_ascii=False, default=str)}"


async def hear_decisions(
    dialogue: Dialogue, calls: Sequence[ToolCall], tool_names: Collection[str], io: Io
) -> dict[str | None, Decision]:
    """What a person has decided about these calls, by their ids. It pauses on if they have not."""
    await dialogue.listen(partial(_check, tool_names), io, is_on_topic=requests_in)
    if dialogue.open_question and any(_shown(dialogue.open_question, calls)):
        dialogue.ask(dialogue.open_question)
    decisions: dict[str | None, Decision] = {}
    for question, answer in dialogue.answered:
        shown = _shown(question, [call for call in calls if call["id"] not in decisions])
        given = answer["decisions"] if shown else ()
        decisions |= {call["id"]: one for call, one in zip(shown, given, strict=True) if call}
    return decisions


def _shown(question: Any, calls: Sequence[ToolCall]) -> list[ToolCall | None]:
    """The call that each request showed. None for one that has since been changed or removed."""
    rest, shown = list(calls), list[ToolCall | None]()
    for request in requests_in(question):
        shown.append(call := next((c for c in rest if _digest(c) == _digest(request)), None))
        rest = [other for other in rest if other is not call]
    return shown


def requests_in(question: Any) -> Sequence[Call]:
    return question.get("action_requests", ()) if isinstance(question, dict) else ()


def _digest(call: Call) -> str:
    return digest(as_json([call["name"], call["args"]]))


def _check(tool_names: Collection[str], question: Any, answer: Any) -> None:
    if not (count := len(requests_in(question))):
        return  # another node's question, which `update_state` has left behind
    decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
    if not isinstance(decisions, list | tuple) or len(decisions) != count:
        raise UsageError(
            f"Resume with one decision for each of the {count} waiting calls, as in "
            "Command(resume={'decisions': [{'type': 'approve'}]})."
        )
    for decision, review in zip(decisions, question["review_configs"], strict=True):
        if not isinstance(decision, Mapping):
            raise UsageError(f"A decision is a dict with a 'type', not {decision!r}.")
        kind, message = decision.get("type"), decision.get("message")
        check_choice("decision type", kind, review["allowed_decisions"])
        if not isinstance(message, str) and (kind == "respond" or message is not None):
            raise UsageError(f"The {kind!r} decision needs its 'message' as text.")
        if kind == "edit":
            action = decision.get("edited_action")
            if not isinstance(action, Mapping) or not isinstance(action.get("args"), Mapping):
                raise UsageError("An 'edit' needs 'edited_action': {'name': ..., 'args': {...}}.")
            check_choice("tool name in edited_action", action.get("name"), tool_names)
