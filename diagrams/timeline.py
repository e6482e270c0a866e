"""A stored turn as a timeline: decisions, results, errors, tokens and time."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.graph import END, START

from glassloop.base import marks
from glassloop.diagrams.overlay import has_failed, has_run, outcome, seconds_in
from glassloop.diagrams.picture import Node, counted, duration, plain
from glassloop.graph.results import trace_entries
from glassloop.graph.storage.reading import StoredTurn, Visit

_UNFINISHED = {"paused": "waits for a person", "pending": "was next, and has not run"}


@dataclass(frozen=True)
class Entry:
    """One line. Its text is safe for a terminal."""

    at: float
    """Seconds from the start of the turn until this was stored."""
    node: str
    kind: str
    text: str
    cost: str = ""


def timeline(turn: StoredTurn) -> list[Entry]:
    writers: dict[Hashable, Visit] = {}
    for visit in turn.visits:
        for message in visit.messages:
            writers.setdefault(message.id or (message.type, message.text), visit)
    entries: list[Entry] = []
    heard = set()
    for message, when in zip(turn.messages, turn.stored_at, strict=True):
        writer = writers.get(message.id) or writers.get((message.type, message.text))
        heard.add(id(writer))
        node = plain(writer.node, 40) if writer and writer.node != START else ""
        cost = _cost(message, writer)
        for kind, text in trace_entries(message):
            entries.append(Entry(_since(turn, when), node, kind, text, cost))
            cost = ""
    for visit in turn.visits:
        entries += _of_visit(turn, visit, is_heard=id(visit) in heard)
    return sorted(entries, key=lambda entry: entry.at)


def summary(turn: StoredTurn) -> str:
    """How the turn ended, and what it spent."""
    results = list(filter(has_run, turn.messages))
    failed = sum(map(has_failed, results))
    spent = [counted(len(results), "tool call") + (f" ({failed} failed)" if failed else "")]
    usage = [
        m.usage_metadata for m in turn.messages if isinstance(m, AIMessage) and m.usage_metadata
    ]
    if usage:
        spent.append(counted(sum(one["total_tokens"] for one in usage), "token"))
    if (seconds := seconds_in(turn.visits)) is not None:
        spent.append(duration(seconds))
    return f"{outcome(turn)}. {', '.join(spent)}."


def _of_visit(turn: StoredTurn, visit: Visit, *, is_heard: bool) -> Iterator[Entry]:
    """What no message says: an exception, a pause, or where a silent node went."""
    at, node = _since(turn, visit.started), plain(visit.node, 40)
    if visit.error:
        yield Entry(at, node, "crash", plain(visit.error))
    if visit.status in _UNFINISHED:
        yield Entry(_since(turn, turn.ended), node, visit.status, _UNFINISHED[visit.status])
    elif visit.status == "finished" and not is_heard and visit.node != START:
        targets = ", ".join(Node(name).title for name in dict.fromkeys(visit.went_to or [END]))
        cost = "" if visit.seconds is None else duration(visit.seconds)
        yield Entry(at + (visit.seconds or 0), node, "route", plain(f"to {targets}"), cost)


def _cost(message: BaseMessage, writer: Visit | None) -> str:
    seconds = message.response_metadata.get(marks.DURATION)
    if seconds is None and writer and writer.node != START and len(writer.messages) == 1:
        seconds = writer.seconds
    parts = [] if seconds is None else [duration(seconds)]
    if isinstance(message, AIMessage) and (usage := message.usage_metadata):
        parts.append(f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out")
    return ", ".join(parts)


def _since(turn: StoredTurn, when: datetime) -> float:
    return (when - turn.started).total_seconds()
