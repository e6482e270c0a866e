"""A turn or a step in a few words."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from glassloop.base.metadata_keys import STOP_REASON
from glassloop.base.tally import COUNT, TURN
from glassloop.diagrams.page.content import as_text, fields_of
from glassloop.diagrams.picture import DrawnNode, counted, duration, plain
from glassloop.diagrams.wording import UNFINISHED, decided, named, outcome, targets, tokens, why
from glassloop.nodes.turn import AtLimit, Ended, Turn
from glassloop.threads.reading import (
    StoredStep,
    StoredTurn,
    call_text,
    calls_as_made,
    has_failed,
    was_invalid,
)

_WITHOUT_NODE = {"model": "reply", "update": "update_state", "repair": "glassloop", "node": "added"}


def question_of(turn: StoredTurn) -> str:
    """What its input asks, or else the values that it gives."""
    given = untaken_input(turn)
    if given is None:
        given = turn.question or next((s.update for s in turn.steps if s.kind == "input"), {})
    if isinstance(given, Mapping):
        return ", ".join(f"{key}={item}" for key, item in fields_of(given))
    last = given[-1] if isinstance(given, list) and given else given
    return str(last.text) if isinstance(last, BaseMessage) else as_text(given)


def untaken_input(turn: StoredTurn) -> Any:
    """The input, if no step wrote it to a state. An `@entrypoint` has none."""
    is_taken = any(step.kind == "input" and step.status == "finished" for step in turn.steps)
    return None if is_taken else turn.input


def begins_step(step: StoredStep, turn: StoredTurn) -> bool:
    """Where a loop counts its own steps, the reply of a critic or another added node is none."""
    is_uncounted = turn.is_ours and step.writes and "step_count" not in step.update
    return step.kind == "model" and not (is_uncounted and step.status == "finished")


def title_of(step: StoredStep, turn: StoredTurn, *, is_nested: bool) -> str:
    if step.kind == "input":
        return f"to {turn.name}" if is_nested else "input"
    if step.kind == "tool" and len(step.calls) == 1:
        return named(step.calls[0].call["name"], step)
    if step.kind == "steer":
        return "steered"
    if step.kind == "update" and step.checkpoint_id:
        return "Command"
    return named(step.node, step) or _WITHOUT_NODE.get(step.kind, step.kind)


def summary_of(step: StoredStep, turn: StoredTurn) -> str:
    if step.kind == "input":
        return question_of(turn)
    if step.nested:
        own = [step.node, *(one.call["name"] for one in step.calls)]
        names = ["" if inner.name in own else f"{inner.name}: " for inner in step.nested]
        return "; ".join(name + outcome(t) for name, t in zip(names, step.nested, strict=True))
    if step.status in UNFINISHED:
        return UNFINISHED[step.status]
    if step.status == "failed":
        return "was cancelled" if step.was_cancelled else step.error or ""
    if decisions := [decided(one) for pause in step.pauses for one in pause.decisions]:
        return ", ".join(decisions)
    if cause := why_no_reply(step):
        return f"{cause} → {targets(step)}"
    if step.kind == "tool" and step.calls[1:]:
        told = ((one.call["name"], one.result) for one in step.calls)
        return ", ".join(f"{name}: {plain(result.text, 40)}" for name, result in told if result)
    replies = [message for message in step.made if message.type == "ai"]
    for message in (replies if step.kind == "model" else step.made)[-1:]:
        if reason := message.response_metadata.get(STOP_REASON):
            return why(reason)
        asked = calls_as_made(message) if isinstance(message, AIMessage) else []
        return ", ".join(map(call_text, asked)) or str(message.text)[:1000] or "(no text)"
    did = [f"a person said {as_text(pause.answer)}" for pause in step.pauses]
    did += [f"edited {counted(len(step.edits), 'message')}"] if step.edits else []
    did += [f"removed {counted(len(step.removed), 'message')}"] if step.removed else []
    did += [f"wrote {', '.join(written)}"] if (written := written_by(step, turn)) else []
    return ", ".join(did) + (f" → {targets(step)}" if step.node else "")


def why_no_reply(step: StoredStep) -> str:
    """Why our agent node took no reply, as it has noted in the state."""
    notes = (item for key, item in step.writes if key == TURN and item.keys() - {COUNT})
    noted = next(notes, None)
    if step.kind != "node" or "step_count" not in step.update or not isinstance(noted, Mapping):
        return ""
    match Turn.load(noted).last:
        case AtLimit(reason):
            return f"{why(reason)} ({reason})"
        case Ended("return_direct"):
            return "a tool's result is the answer"
    return ""


def written_by(step: StoredStep, turn: StoredTurn) -> dict[str, Any]:
    """Its update of the state, less the counts that our agent keeps at each step."""
    if not turn.is_ours:
        return step.update
    kept = (pair for pair in step.update.items() if pair[0] not in ("step_count", "stop_reason"))
    return {key: item for key, item in kept if item is not None}


def problem_of(step: StoredStep, turn: StoredTurn) -> str:
    """What went wrong. What a nested agent's own steps tell is not told again."""
    inner = (one for nested in step.nested for one in nested.all_steps())
    if step.error and not any(one.error == step.error for one in inner):
        how = "was cancelled" if step.was_cancelled else f"crashed: {step.error}"
        return f"{step.node} {how}"
    for message in step.made:
        if has_failed(message) or was_invalid(message):
            how = "failed" if has_failed(message) else "was refused"
            return (
                f"{message.name or 'A tool'} {how}: {message.text[:1000].removeprefix('Error: ')}"
            )
    reasons = [message.response_metadata.get(STOP_REASON) for message in step.made]
    if turn.is_cut_short and step is turn.steps[-1]:
        told = (reply.response_metadata.get(STOP_REASON) for reply in turn.replies)
        reasons += [] if turn.stop_reason in told else [turn.stop_reason]
    reason = next(filter(None, reasons), None)
    return f"{turn.name or 'The agent'} stopped: {why(reason)} ({reason})" if reason else ""


def facts_of(step: StoredStep, start: datetime) -> list[tuple[str, str]]:
    facts = []
    if step.node:
        facts.append(("node", DrawnNode(step.node).title))
        facts += [("went to", targets(step))] if step.status == "finished" else []
        facts.append(("at", duration((step.started - start).total_seconds())))
    if step.seconds is not None:
        label = "took, with the steps beside it" if step.shares_time else "took"
        facts.append((label, duration(step.seconds)))
    if used := tokens(step.usages, in_and_out=True):
        facts.append(("used", used))
    for message in step.made:
        if name := message.response_metadata.get("model_name"):
            facts.append(("model", plain(name, 60)))
    return facts
