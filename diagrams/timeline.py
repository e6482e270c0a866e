"""A stored turn as a timeline: decisions, results, errors, tokens and time."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langgraph.graph import END, START

from glassloop.base.metadata_keys import DURATION
from glassloop.diagrams.overlay import has_failed, has_run, outcome, seconds_in
from glassloop.diagrams.picture import Node, counted, duration, plain
from glassloop.nodes.results import trace_entries
from glassloop.threads.reading import StoredTurn, Visit

_UNFINISHED = {
    "paused": ("paused", "waits for a person"),
    "waiting": ("pending", "was next, and has not run"),
    "pending": ("pending", "did not finish, and may have started"),
}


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
    replies: dict[str | None, list[tuple[Visit, BaseMessage]]] = defaultdict(list)
    for visit in turn.visits:
        for message in visit.messages:
            writers.setdefault(message.id or (message.type, message.text), visit)
            if message.id and _calls(message):  # which a later node may edit
                replies[message.id].append((visit, message))
    entries: list[Entry] = []
    heard = set()
    for message, when in zip(turn.messages, turn.stored_at, strict=True):
        writer = writers.get(message.id) or writers.get((message.type, message.text))
        heard.add(id(writer))
        node = plain(writer.node, 40) if writer and writer.node != START else ""
        cost, at = _cost(message, writer), _since(turn, when)
        if writer and when == writer.started:  # no checkpoint followed, to tell the time
            at += writer.seconds or 0
        versions = replies[message.id]
        is_edited = len(versions) > 1 and _calls(versions[0][1]) != _calls(message)
        for kind, text in trace_entries(versions[0][1] if is_edited else message):
            entries.append(Entry(at, node, kind, text, cost))
            cost = ""
        for (_, old), (editor, new) in pairwise(versions):
            entries += _edits(turn, editor, old, new)
    for visit in turn.visits:
        entries += _of_visit(turn, visit, is_heard=id(visit) in heard)
    entries.sort(key=lambda entry: round(entry.at, 6))
    end = max([_since(turn, turn.ended), *(entry.at for entry in entries)])
    for visit in turn.visits:
        if visit.status in _UNFINISHED:
            kind, text = _UNFINISHED[visit.status]
            entries.append(Entry(end, plain(visit.node, 40), kind, _about(turn, visit, text)))
    return entries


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
    """What no message says: an exception, or where a silent node went."""
    at, node = _since(turn, visit.started), plain(visit.node, 40)
    if visit.was_cancelled:
        yield Entry(at, node, "stop", _about(turn, visit, "was cancelled"))
    elif visit.error:
        yield Entry(at, node, "crash", plain(visit.error))
    if visit.status == "finished" and not is_heard and visit.node != START:
        targets = ", ".join(Node(name).title for name in dict.fromkeys(visit.went_to or [END]))
        cost = "" if visit.seconds is None else duration(visit.seconds)
        yield Entry(at + (visit.seconds or 0), node, "route", plain(f"to {targets}"), cost)


def _about(turn: StoredTurn, visit: Visit, text: str) -> str:
    """The text, after the calls that the visit was to make."""
    calls = {call["id"]: call for message in turn.messages for call in _calls(message)}
    return " ".join([*(_shown(calls[id]) for id in visit.call_ids if id in calls), text])


def _edits(turn: StoredTurn, visit: Visit, old: BaseMessage, new: BaseMessage) -> Iterator[Entry]:
    for call in _calls(new):
        if call not in _calls(old):
            at = _since(turn, visit.started) + (visit.seconds or 0)
            yield Entry(at, plain(visit.node, 40), "edit", _shown(call))


def _calls(message: BaseMessage) -> list[ToolCall]:
    return message.tool_calls if isinstance(message, AIMessage) else []


def _shown(call: ToolCall) -> str:
    return "".join(text for _, text in trace_entries(AIMessage("", tool_calls=[call])))


def _cost(message: BaseMessage, writer: Visit | None) -> str:
    seconds = message.response_metadata.get(DURATION)
    if seconds is None and writer and writer.node != START and len(writer.messages) == 1:
        seconds = writer.seconds
    parts = [] if seconds is None else [duration(seconds)]
    if isinstance(message, AIMessage) and (usage := message.usage_metadata):
        parts.append(f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out")
    return ", ".join(parts)


def _since(turn: StoredTurn, when: datetime) -> float:
    return (when - turn.started).total_seconds()
