"""A stored turn as a timeline: decisions, results, errors, tokens and time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from langchain_core.messages import BaseMessage

from glassloop.base.metadata_keys import DURATION
from glassloop.diagrams import wording
from glassloop.diagrams.picture import duration, plain
from glassloop.threads.reading import StoredStep, StoredTurn, call_text, trace_entries

Line = tuple[str, str, str]
"""An entry's kind, text and cost."""


@dataclass(frozen=True)
class Entry:
    """One line. Its text is safe for a terminal."""

    at: float
    """Seconds from the start of the turn until this was stored."""
    node: str
    """In a nested agent, after the names that lead there."""
    kind: str
    text: str
    cost: str = ""


def timeline(turn: StoredTurn) -> list[Entry]:
    return list(_entries(turn, turn.started, ()))


def summary(turn: StoredTurn) -> list[str]:
    """How the turn ended and what it spent, a line for each agent inside it, and how to go on."""
    return [
        f"{wording.outcome(turn)}. {wording.spent(turn)}.",
        *(f"  {line}" for line in wording.agents_in(turn)),
        *filter(None, [wording.how_to_go_on(turn)]),
    ]


def _entries(turn: StoredTurn, start: datetime, path: tuple[str, ...]) -> Iterator[Entry]:
    for step in wording.steps_to_show(turn):
        for inner in step.nested:
            yield from _entries(inner, start, (*path, wording.named(plain(inner.name, 40), step)))
        said, node = step.made, wording.named(plain(step.node, 40), step)
        if step.kind == "input":  # a nested agent may be given a whole thread
            said, node = (*filter(None, [turn.question]),) if path else step.messages, ""
        at, where = (step.ended - start).total_seconds(), "/".join(filter(None, [*path, node]))
        yield from (Entry(at, where, *line) for line in _lines(step, said))


def _lines(step: StoredStep, said: Sequence[BaseMessage]) -> Iterator[Line]:
    about = "".join(f"{plain(call_text(one.call))} " for one in step.calls if not one.result)
    if step.was_cancelled:
        yield "stop", f"{about}was cancelled", ""
    elif step.error:
        yield "crash", plain(step.error), ""
    yield from _pauses(step)
    for message in said:
        cost = _cost(step, message)
        for kind, text in trace_entries(message):
            yield kind, text, cost
            cost = ""
    if not any(pause.decisions for pause in step.pauses):
        for old, new in step.edits:
            yield from (("edit", call, "") for call in _calls(new) if call not in _calls(old))
    if step.status in wording.UNFINISHED:
        kind = {"held": "pending", "handed_off": "route"}.get(step.status, step.status)
        yield kind, about + wording.UNFINISHED[step.status], ""
    elif step.status == "finished" and not said and step.kind != "input" and step.checkpoint_id:
        yield "route", plain(f"to {wording.targets(step)}"), _cost(step, None)


def _pauses(step: StoredStep) -> Iterator[Line]:
    """Calls are not cut short here: nothing that a person approves may be out of sight."""
    for pause in step.pauses:
        if pause.decisions:
            yield from (("person", wording.decided(one), "") for one in pause.decisions)
            continue
        if pause.calls:
            yield from (("asks", call_text(call), "") for call in pause.calls)
        elif pause.question is not None:
            yield "asks", plain(wording.question_in(pause, step)), ""
        if pause.is_answered:
            yield "person", plain(pause.answer), ""
    if step.refusal and step.pauses:
        yield "note", plain(f"An answer was refused: {step.refusal}"), ""


def _calls(message: BaseMessage) -> list[str]:
    return list(map(call_text, getattr(message, "tool_calls", ())))


def _cost(step: StoredStep, message: BaseMessage | None) -> str:
    """A step's tokens stand beside its reply, or else beside the last that it said."""
    if step.kind == "input":
        return ""
    seconds = message.response_metadata.get(DURATION) if message else None
    if seconds is None and not step.shares_time and len(step.messages) == bool(message):
        seconds = step.seconds
    parts = [] if seconds is None else [duration(seconds)]
    if message is None or message is (step.reply or step.made[-1]):
        parts.append(wording.tokens(step.usages, in_and_out=True))
    return ", ".join(filter(None, parts))
