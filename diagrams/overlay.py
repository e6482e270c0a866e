"""Laying a run over a picture: the edges taken, the time per node, failures, and the stop."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeGuard, cast

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.graph import END, START

from glassloop.base.errors import UsageError
from glassloop.base.metadata_keys import DURATION, NOT_RUN, UNKNOWN
from glassloop.diagrams.picture import WIDTH, Node, Note, Picture, Tone, counted, duration, plain
from glassloop.nodes.notices import WHY
from glassloop.nodes.state import StopReason
from glassloop.threads.reading import StoredTurn, Visit

MAX_FAILURES = 5


def lay_over(picture: Picture, turns: Sequence[StoredTurn]) -> None:
    """Show the turns on one level of a picture. A subgraph can have had several, or none."""
    visits = [visit for turn in turns for visit in turn.visits]
    if strangers := sorted({visit.node for visit in visits} - picture.nodes.keys()):
        raise UsageError(
            f"The run went through {', '.join(map(repr, strangers[:5]))}, which this graph does "
            "not have. Give the graph that made the run, or no graph."
        )
    for edge in picture.edges.values():
        edge.taken = 0
    for _, superstep in groupby(visits, lambda visit: visit.started):
        for way in dict.fromkeys(way for visit in superstep for way in _ways(picture, visit)):
            edge = picture.edges.get(way) or picture.connect(*way, "not declared")
            edge.taken = (edge.taken or 0) + 1
    for name, node in picture.nodes.items():
        own = [visit for visit in visits if visit.node == name]
        node.skipped = not own and not (name == END and _reached_end(picture))
        if own and name != START:
            _note_work(node, own)
    _note_failures(picture, visits, [message for turn in turns for message in turn.messages])
    for turn in turns[-1:]:
        for name, note in _stops(turn).items():
            picture.node(name).note(*note)


def _stops(turn: StoredTurn) -> dict[str, Note]:
    """Where the turn stopped, and why in a few words."""
    found: dict[str, Note] = {}
    for visit in turn.visits:
        if visit.status == "failed" and visit.was_cancelled:
            found.setdefault(visit.node, Note("cancelled here", "pause"))
        elif visit.status == "failed":
            found[visit.node] = Note(f"crashed here: {plain(visit.error, WIDTH)}", "bad")
        elif visit.status == "paused":
            found[visit.node] = Note("paused here", "pause")
        elif visit.status == "waiting":
            found.setdefault(visit.node, Note("stopped before this ran", "pause"))
        elif visit.status == "pending":
            found.setdefault(visit.node, Note("did not finish", "pause"))
    if turn.stop_reason and turn.visits and not found:
        tone: Tone = "bad" if turn.stop_reason in WHY else "run"
        found[turn.visits[-1].node] = Note(f"stopped here: {turn.stop_reason}", tone)
    return found


def outcome(turn: StoredTurn) -> str:
    """How the turn ended, as a sentence without its full stop."""
    steps = f" after {counted(turn.step_count, 'step')}" if turn.step_count else ""
    if turn.stop_reason is None:
        where = "; ".join(f"{name}: {note.text}" for name, note in _stops(turn).items())
        return plain(f"Unfinished{steps}" + (f" ({where})" if where else ""))
    if why := WHY.get(cast(StopReason, turn.stop_reason)):
        return f"Stopped{steps}: {why} ({turn.stop_reason})"
    return f"Done{steps}" + ("" if turn.stop_reason == "done" else f" ({turn.stop_reason})")


def seconds_in(visits: Iterable[Visit]) -> float | None:
    """The time that visits took, where those of one superstep ran side by side."""
    timed = (visit for visit in visits if visit.seconds is not None)
    supersteps = groupby(timed, lambda visit: visit.started)
    longest = [max(visit.seconds or 0 for visit in together) for _, together in supersteps]
    return sum(longest) if longest else None


def _ways(picture: Picture, visit: Visit) -> list[tuple[str, str]]:
    if visit.status != "finished":
        return []
    to_end = picture.edges.get((visit.node, END))
    ends = not visit.went_to or (to_end and not to_end.conditional and not visit.error)
    return [(visit.node, target) for target in [*visit.went_to, *([END] if ends else [])]]


def _reached_end(picture: Picture) -> bool:
    return any(edge.taken for (_, target), edge in picture.edges.items() if target == END)


def _note_work(node: Node, visits: list[Visit]) -> None:
    finished = [visit for visit in visits if visit.status == "finished"]
    results = sum(has_run(m) for visit in finished for m in visit.messages)
    is_tools = node.kind == "tools" and any(visit.messages for visit in finished)
    count = counted(results, "call") if is_tools else counted(len(finished), "run")
    seconds = seconds_in(finished)
    if finished:
        node.note(count if seconds is None else f"{count}, {duration(seconds)}", "run")


def _note_failures(picture: Picture, visits: list[Visit], own: list[BaseMessage]) -> None:
    """Name each tool that failed, with its last error, on the node that ran it."""
    failed = {message.tool_call_id for message in own if has_failed(message)}
    errors: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, result in _failures(visits):
        if result.tool_call_id in failed and name != START and not picture.node(name).inside:
            errors[name][result.name or "a tool"].append(result.text)
    for name, by_tool in errors.items():
        node = picture.node(name)
        for tool, texts in list(by_tool.items())[:MAX_FAILURES]:
            node.note(f"{plain(tool, WIDTH)} failed ×{len(texts)}", "bad")
            for line in textwrap.wrap(plain(texts[-1], 2 * WIDTH), WIDTH - 8):
                node.note(line, "bad")
        if len(by_tool) > MAX_FAILURES:
            node.note(f"and {len(by_tool) - MAX_FAILURES} more failed", "bad")


def _failures(visits: list[Visit]) -> Iterator[tuple[str, ToolMessage]]:
    """Each failed result with the node that wrote it first. A subgraph writes its input again."""
    seen: set[tuple[str, str | None]] = set()
    for visit in visits:
        for result in filter(has_failed, visit.messages):
            call = result.tool_call_id
            # A result may get its id only after it is written, but a repeat always has one.
            if not (result.id and seen & {(call, result.id), (call, None)}):
                seen.add((call, result.id))
                yield visit.node, result


def has_run(message: BaseMessage) -> TypeGuard[ToolMessage]:
    """Whether this is a tool's result, and no stand-in for a call that left none."""
    stands_in = {NOT_RUN, UNKNOWN} & message.response_metadata.keys()
    was_timed = DURATION in message.response_metadata and NOT_RUN not in stands_in
    return isinstance(message, ToolMessage) and (was_timed or not stands_in)


def has_failed(message: BaseMessage) -> TypeGuard[ToolMessage]:
    return has_run(message) and message.status == "error"
