"""A stored turn as a timeline: decisions, results, errors, tokens and time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langgraph.graph import END

from glassloop.base.metadata_keys import DURATION
from glassloop.diagrams.overlay import outcome
from glassloop.diagrams.picture import Node, counted, duration, plain
from glassloop.threads.reading import (
    Step,
    StoredTurn,
    by_agent,
    call_text,
    has_failed,
    trace_entries,
)

UNFINISHED = {
    "paused": "waits for a person",
    "waiting": "was next, and has not run",
    "pending": "did not finish, and may have started",
    "handed_off": "handed off to the graph around it",
}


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
    """How the turn ended and what it spent in all, and then a line for each agent inside it."""
    turns = [inner for _, inner in turn.walk()]
    first = f"{outcome(turn)}. {spent(turns, turn.seconds)}."
    return [first, *(f"  {line}" for line in agents_in(turn))]


def agents_in(turn: StoredTurn) -> list[str]:
    lines = []
    for name, own in by_agent(inner for path, inner in turn.walk() if path).items():
        ends = Counter(inner.ending for inner in own).items()
        how = ", ".join(f"{end} ×{times}" if own[1:] else end for end, times in ends)
        steps = counted(sum(inner.step_count for inner in own), "step")
        cost = spent(own, sum(inner.seconds or 0 for inner in own) or None)
        lines.append(plain(f"{name}: {steps}, {cost} ({how})"))
    return lines


def spent(turns: Sequence[StoredTurn], seconds: float | None) -> str:
    results = [result for turn in turns for result in turn.results]
    failed, tokens = sum(map(has_failed, results)), sum(turn.tokens for turn in turns)
    parts = [counted(len(results), "tool call") + (f" ({failed} failed)" if failed else "")]
    parts += [counted(tokens, "token")] if tokens else []
    return ", ".join(parts + ([] if seconds is None else [duration(seconds)]))


def _entries(turn: StoredTurn, start: datetime, path: tuple[str, ...]) -> Iterator[Entry]:
    for step in turn.steps:
        given = [*filter(None, [turn.question])] if path and step.kind == "input" else step.messages
        for inner in step.nested:
            yield from _entries(inner, start, (*path, plain(inner.name, 40)))
        node = "/".join(filter(None, [*path, "" if step.kind == "input" else plain(step.node, 40)]))
        at = (step.ended - start).total_seconds()
        yield from (Entry(at, node, *line) for line in _lines(step, given))


def _lines(step: Step, given: Sequence[BaseMessage]) -> Iterator[tuple[str, str, str]]:
    """A step's kinds, texts and costs. `given` is what to show of an input."""
    about = "".join(f"{call_text(call)} " for call in step.calls)
    if step.was_cancelled:
        yield "stop", f"{about}was cancelled", ""
    elif step.error:
        yield "crash", plain(step.error), ""
    said = given if step.kind == "input" else step.made
    for message in said:
        cost = _cost(message, step)
        for kind, text in trace_entries(message):
            yield kind, text, cost
            cost = ""
    for old, new in step.edits:
        yield from (("edit", call_text(c), "") for c in _calls(new) if c not in _calls(old))
    if step.status in UNFINISHED:
        kind = {"paused": "paused", "handed_off": "route"}.get(step.status, "pending")
        yield kind, about + UNFINISHED[step.status], ""
    elif step.status == "finished" and not said and step.kind != "input" and step.checkpoint_id:
        targets = ", ".join(Node(name).title for name in dict.fromkeys(step.went_to or [END]))
        cost = "" if step.seconds is None else duration(step.seconds)
        yield "route", plain(f"to {targets}"), cost


def _calls(message: BaseMessage) -> list[ToolCall]:
    return message.tool_calls if isinstance(message, AIMessage) else []


def _cost(message: BaseMessage, step: Step) -> str:
    if step.kind == "input":
        return ""
    seconds = message.response_metadata.get(DURATION)
    if seconds is None and len(step.messages) == 1:
        seconds = step.seconds
    parts = [] if seconds is None else [duration(seconds)]
    if isinstance(message, AIMessage) and (usage := message.usage_metadata):
        parts.append(f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out")
    return ", ".join(parts)
