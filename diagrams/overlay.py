"""Laying a run over a picture: the edges taken, the time per node, failures, and the stop."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import cast

from langgraph.graph import END, START

from glassloop.base.errors import UsageError
from glassloop.diagrams.picture import (
    WIDTH,
    Kind,
    Node,
    Note,
    Picture,
    Tone,
    counted,
    duration,
    plain,
)
from glassloop.nodes.notices import WHY
from glassloop.nodes.state import StopReason
from glassloop.threads.records import Step, StoredTurn, by_agent, has_failed, has_run, seconds_in

MAX_FAILURES = 5
_LOOKS: dict[str, Kind] = {"model": "model", "tool": "tools", "guard": "guard"}


def lay_over(picture: Picture, turns: Sequence[StoredTurn]) -> None:
    """Show turns on a picture, and what ran inside them. A box can have had several, or none."""
    visits = [visit for turn in turns for visit in turn.visits]
    if strangers := sorted({visit.node for visit in visits} - picture.nodes.keys()):
        raise UsageError(
            f"The run went through {', '.join(map(repr, strangers[:5]))}, which this graph does "
            "not have. Give the graph that made the run, or no graph."
        )
    for edge in picture.edges.values():
        edge.taken = 0
    for _, superstep in groupby(visits, lambda visit: visit.checkpoint_id):
        for way in dict.fromkeys(way for visit in superstep for way in _ways(picture, visit)):
            edge = picture.edges.get(way) or picture.connect(*way, "not declared")
            edge.taken = (edge.taken or 0) + 1
    for name, node in picture.nodes.items():
        own = [visit for visit in visits if visit.node == name]
        node.skipped = not own and not (name == END and _reached_end(picture))
        if own and name != START:
            _note_work(node, own)
        _note_nested(node, [turn for visit in own for turn in visit.nested])
    _note_failures(picture, visits)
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
        tone: Tone = "bad" if turn.is_cut_short else "run"
        found[turn.visits[-1].node] = Note(f"stopped here: {turn.stop_reason}", tone)
    return found


def outcome(turn: StoredTurn) -> str:
    """How the turn ended, as a sentence without its full stop."""
    steps = f" after {counted(turn.step_count, 'step')}" if turn.step_count else ""
    if turn.stop_reason is None:
        where = "; ".join(f"{name}: {note.text}" for name, note in _stops(turn).items())
        return plain(f"Unfinished{steps}" + (f" ({where})" if where else ""))
    if turn.is_cut_short:
        why = WHY.get(cast(StopReason, turn.stop_reason), "a rule of its own ended the turn")
        return plain(f"Stopped{steps}: {why} ({turn.stop_reason})")
    return f"Done{steps}" + ("" if turn.stop_reason == "done" else f" ({turn.stop_reason})")


def _ways(picture: Picture, visit: Step) -> list[tuple[str, str]]:
    if visit.status != "finished":
        return []
    to_end = picture.edges.get((visit.node, END))
    ends = not visit.went_to or (to_end and not to_end.conditional and not visit.error)
    return [(visit.node, target) for target in [*visit.went_to, *([END] if ends else [])]]


def _reached_end(picture: Picture) -> bool:
    return any(edge.taken for (_, target), edge in picture.edges.items() if target == END)


def _note_work(node: Node, visits: list[Step]) -> None:
    finished = [visit for visit in visits if visit.status == "finished"]
    results = sum(has_run(m) for visit in finished for m in visit.messages)
    is_tools = node.kind == "tools" and any(visit.messages for visit in finished)
    count = counted(results, "call") if is_tools else counted(len(finished), "run")
    seconds = seconds_in(finished)
    if finished:
        node.note(count if seconds is None else f"{count}, {duration(seconds)}", "run")


def _note_failures(picture: Picture, visits: list[Step]) -> None:
    """Name each tool that failed, with its last error, on the innermost node that is drawn."""
    for name, node in picture.nodes.items():
        own = [visit for visit in visits if visit.node == name]
        results = [message for visit in own for message in visit.made]
        if not node.inside:
            inner = (turn for visit in own for outer in visit.nested for _, turn in outer.walk())
            results += [result for turn in inner for result in turn.results]
        by_tool: dict[str, list[str]] = defaultdict(list)
        for result in filter(has_failed, results):
            by_tool[result.name or "a tool"].append(result.text)
        for tool, texts in list(by_tool.items())[:MAX_FAILURES]:
            node.note(f"{plain(tool, WIDTH)} failed ×{len(texts)}", "bad")
            for line in textwrap.wrap(plain(texts[-1], 2 * WIDTH), WIDTH - 8):
                node.note(line, "bad")
        if len(by_tool) > MAX_FAILURES:
            node.note(f"and {len(by_tool) - MAX_FAILURES} more failed", "bad")


def _note_nested(node: Node, turns: list[StoredTurn]) -> None:
    _note_agents(node, turns)
    if not node.inside:
        return
    # A node's own code may run other graphs than the one that is drawn in it.
    drawn = [t for t in turns if t.visits and all(v.node in node.inside.nodes for v in t.visits)]
    if drawn or node.skipped:
        lay_over(node.inside, drawn)
    else:
        node.note("its steps were not stored")


def _note_agents(node: Node, turns: list[StoredTurn]) -> None:
    """A line for each agent that ran inside a node, and one for each way that it was stopped."""
    inner = turns if node.inside else [turn for outer in turns for _, turn in outer.walk()]
    for name, own in by_agent(inner).items():
        steps, tokens = sum(t.step_count for t in own), sum(t.tokens for t in own)
        spent = [counted(steps, "step"), *([counted(tokens, "token")] if tokens else [])]
        node.note(f"{plain(name, WIDTH)}: {', '.join(spent)}", "run")
        for reason, times in Counter(t.stop_reason for t in own if t.is_cut_short).items():
            node.note(f"stopped: {reason}" + (f" ×{times}" if times > 1 else ""), "bad")


def what_ran(turns: Sequence[StoredTurn]) -> Picture:
    """A picture of only the nodes and edges that turns took, for when their graph is unknown."""
    picture, visits = Picture(), [visit for turn in turns for visit in turn.visits]
    for visit in visits:
        node = picture.node(visit.node)
        if visit.kind in _LOOKS:
            node.kind = _LOOKS[visit.kind]
        for target in visit.went_to or ([END] if visit.status == "finished" else []):
            picture.connect(visit.node, target)
    for name, node in picture.nodes.items():
        own = (visit for visit in visits if visit.node == name and not visit.calls)
        inner = [turn for visit in own for turn in visit.nested]
        if any(visit.node == START for turn in inner for visit in turn.visits):
            node.inside = what_ran(inner)
    return picture
