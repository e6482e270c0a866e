"""A turn or a step in a few words."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langgraph.graph import END

from glassloop.base.metadata_keys import DURATION, STOP_REASON
from glassloop.diagrams.overlay import outcome, why
from glassloop.diagrams.page.content import as_text, fields_of
from glassloop.diagrams.picture import Node, counted, duration, plain
from glassloop.diagrams.timeline import UNFINISHED
from glassloop.nodes.turn import TURN, AtLimit, Ended, Turn
from glassloop.threads.reading import Pause, Step, StoredTurn, call_text, has_failed

_WITHOUT_NODE = {"model": "reply", "update": "update_state", "repair": "glassloop", "node": "added"}
_STOPS = {"failed": "Crashed in", "paused": "Paused in", "waiting": "Paused before"}
_DECIDED = {"approve": "approved", "edit": "edited to", "reject": "rejected", "respond": "answered"}


def ending_of(turn: StoredTurn) -> str:
    """As `outcome`, but an unfinished turn's leads with what stopped it."""
    steps = f" after {counted(turn.step_count, 'step')}" if turn.step_count else ""
    for status, stop in _STOPS.items():
        for step in (step for step in turn.steps if step.status == status):
            if step.was_cancelled:
                return plain(f"Cancelled in {step.node}{steps}")
            return plain(f"{stop} {step.node}{steps}" + (f": {step.error}" if step.error else ""))
    return outcome(turn)


def question_of(step: Step, turn: StoredTurn) -> str:
    """What an input asks, or else the values that it gives."""
    if turn.question:
        return str(turn.question.text)
    return ", ".join(f"{key}={item}" for key, item in fields_of(step.update))


def title_of(step: Step, turn: StoredTurn, calls: list[ToolCall], *, is_nested: bool) -> str:
    if step.kind == "input":
        return f"to {turn.name}" if is_nested else "input"
    if step.kind == "tool" and len(calls) == 1:
        return calls[0]["name"]
    if step.kind == "update" and step.checkpoint_id:
        return "Command"
    return step.node or _WITHOUT_NODE.get(step.kind, step.kind)


def summary_of(step: Step, turn: StoredTurn, calls: list[ToolCall]) -> str:
    if step.kind == "input":
        return question_of(step, turn)
    if step.nested:
        own = [step.node, *(call["name"] for call in calls)]
        names = ["" if inner.name in own else f"{inner.name}: " for inner in step.nested]
        return "; ".join(name + ending_of(t) for name, t in zip(names, step.nested, strict=True))
    if step.status in UNFINISHED:
        return UNFINISHED[step.status]
    if step.status == "failed":
        return "was cancelled" if step.was_cancelled else step.error or ""
    if decisions := [one for pause in step.pauses for one in decisions_in(pause)]:
        return ", ".join(decisions)
    if decided := decided_in(step):
        return f"{decided} → {_targets(step)}"
    replies = [message for message in step.made if message.type == "ai"]
    for message in (replies if step.kind == "model" else step.made)[-1:]:
        if reason := message.response_metadata.get(STOP_REASON):
            return why(reason)
        asked = message.tool_calls if isinstance(message, AIMessage) else []
        return ", ".join(map(call_text, asked)) or str(message.text)[:1000] or "(no text)"
    did = [f"a person said {as_text(pause.answer)}" for pause in step.pauses]
    did += [f"edited {counted(len(step.edits), 'message')}"] if step.edits else []
    did += [f"removed {counted(len(step.removed), 'message')}"] if step.removed else []
    did += [f"wrote {', '.join(written)}"] if (written := written_by(step, turn)) else []
    return ", ".join(did) + (f" → {_targets(step)}" if step.node else "")


def decided_in(step: Step) -> str:
    """Why our agent node took no reply, as its books tell."""
    books = dict(step.writes).get(TURN)
    if step.kind != "node" or "step_count" not in step.update or not isinstance(books, Mapping):
        return ""
    match Turn.load(books).last:
        case AtLimit(reason):
            return f"{why(reason)} ({reason})"
        case Ended("return_direct"):
            return "a tool's result is the answer"
    return ""


def written_by(step: Step, turn: StoredTurn) -> dict[str, Any]:
    """Its update of the state, less the books that our agent keeps at each step."""
    if not turn.is_ours:
        return step.update
    kept = (pair for pair in step.update.items() if pair[0] not in ("step_count", "stop_reason"))
    return {key: item for key, item in kept if item is not None}


def problem_of(step: Step, turn: StoredTurn) -> str:
    """What went wrong. What a nested agent's own steps tell is not told again."""
    inner = (one for outer in step.nested for _, t in outer.walk() for one in t.steps)
    if step.error and not any(one.error == step.error for one in inner):
        how = "was cancelled" if step.was_cancelled else f"crashed: {step.error}"
        return f"{step.node} {how}"
    for message in filter(has_failed, step.made):
        return f"{message.name or 'A tool'} failed: {message.text[:1000].removeprefix('Error: ')}"
    reasons = [message.response_metadata.get(STOP_REASON) for message in step.made]
    if turn.is_cut_short and step is turn.steps[-1]:
        reasons.append(turn.stop_reason)
    reason = next(filter(None, reasons), None)
    return f"{turn.name or 'The agent'} stopped: {why(reason)} ({reason})" if reason else ""


def seconds_of(step: Step, *, is_shared: bool) -> float | None:
    """Its own time. That of a superstep which it shared with others says nothing about it."""
    if step.kind == "input":
        return None
    if step.seconds is not None and not is_shared:
        return step.seconds
    own = [message.response_metadata.get(DURATION) for message in step.made]
    known = [t for t in own if t is not None] or [t.seconds for t in step.nested if t.seconds]
    return sum(known) if known else None


def facts_of(step: Step, start: datetime, seconds: float | None) -> list[tuple[str, str]]:
    facts = []
    if step.node:
        facts.append(("node", Node(step.node).title))
        facts += [("went to", _targets(step))] if step.status == "finished" else []
        facts.append(("at", duration((step.started - start).total_seconds())))
    if seconds is not None:
        facts.append(("took", duration(seconds)))
    elif step.seconds is not None and step.kind != "input":
        facts.append(("took, with the steps beside it", duration(step.seconds)))
    for message in step.made:
        if isinstance(message, AIMessage) and (usage := message.usage_metadata):
            facts.append(
                ("tokens", f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out")
            )
        if name := message.response_metadata.get("model_name"):
            facts.append(("model", plain(name, 60)))
    return facts


def decisions_in(pause: Pause) -> list[str]:
    """What a person said to each call of an approval."""
    told = []
    asked, answers = listed(pause.question, "action_requests"), listed(pause.answer, "decisions")
    for request, answer in zip(asked, answers, strict=False):
        kind, words = str(answer["type"]), answer.get("message")
        call = answer.get("edited_action", request) if kind == "edit" else request
        told.append(
            f"{_DECIDED.get(kind, kind)} {call_text(call)}" + (f": {words}" if words else "")
        )
    return told


def listed(value: Any, key: str) -> list[Any]:
    """The items of a question or an answer, if it has the shape that approvals use."""
    items = value.get(key) if isinstance(value, Mapping) else None
    needed = {"type"} if key == "decisions" else {"name", "args"}
    if isinstance(items, list) and all(isinstance(i, dict) and i.keys() >= needed for i in items):
        return items
    return []


def _targets(step: Step) -> str:
    return ", ".join(Node(name).title for name in dict.fromkeys(step.went_to or [END]))
