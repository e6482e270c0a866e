"""Laying a run over a picture: the edges taken, the time per node, failures, and the stop."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from langchain_core.messages import BaseMessage
from langgraph.graph import END, START

from glassloop.base.errors import UsageError
from glassloop.diagrams.picture import (
    WIDTH,
    DrawnNode,
    Kind,
    Note,
    Picture,
    Tone,
    counted,
    duration,
    plain,
)
from glassloop.diagrams.wording import tokens
from glassloop.threads.reading import (
    StoredStep,
    StoredTurn,
    by_agent,
    has_failed,
    has_run,
    was_invalid,
)

MAX_FAILURES = 5
_LOOKS: dict[str, Kind] = {"model": "model", "tool": "tools", "guard": "guard"}


def lay_over(picture: Picture, turns: Sequence[StoredTurn]) -> None:
    """Show turns on a picture, and what ran inside them."""
    lay_route(picture, turns)
    _lay_notes(picture, turns)


def lay_route(picture: Picture, turns: Sequence[StoredTurn]) -> None:
    """Count the edges that turns took, and dim the nodes that they never came to."""
    visits = [visit for turn in turns for visit in turn.visits]
    if strangers := sorted({visit.node for visit in visits} - picture.nodes.keys()):
        raise UsageError(
            f"The run went through {', '.join(map(repr, strangers[:5]))}, which this graph does "
            "not have. Give the graph that made the run, or no graph."
        )
    for edge in picture.edges.values():
        edge.taken = 0
    tool_nodes = {visit.node for visit in visits if visit.kind == "tool"}
    steered = {visit.node for visit in visits if visit.kind == "steer"}
    for _, superstep in groupby(visits, lambda visit: visit.checkpoint_id):
        taken = Counter(way for visit in superstep for way in ways(picture, visit))
        for way, times in taken.items():  # each branch counts, but a round of calls is one
            reason = "not declared" if steered.isdisjoint(way) else "steered"
            edge = picture.edges.get(way) or picture.connect(*way, reason)
            edge.taken = (edge.taken or 0) + (times if tool_nodes.isdisjoint(way) else 1)
    for name, node in picture.nodes.items():
        own = [visit for visit in visits if visit.node == name]
        node.skipped = not own and not (name == END and _reached_end(picture))
        if node.kind == "plain" and not node.inside:  # what it did may tell more than its code
            node.kind = next((_LOOKS[visit.kind] for visit in own if visit.kind in _LOOKS), "plain")
        drawn = drawn_in(node, [turn for visit in own for turn in visit.nested])
        if node.inside and (drawn or node.skipped):
            lay_route(node.inside, drawn)
        elif node.inside:
            node.note("its steps were not stored")


def fitting(picture: Picture, turns: Sequence[StoredTurn]) -> list[StoredTurn]:
    """Those of the turns whose route is stored, and lies within the picture."""
    routes = ((turn, {visit.node for visit in turn.visits}) for turn in turns)
    return [turn for turn, nodes in routes if nodes and nodes <= picture.nodes.keys()]


def drawn_in(node: DrawnNode, turns: Sequence[StoredTurn]) -> list[StoredTurn]:
    """A node's own code may run other graphs than the one that is drawn in it."""
    return fitting(node.inside, turns) if node.inside else []


def _lay_notes(picture: Picture, turns: Sequence[StoredTurn]) -> None:
    visits = [visit for turn in turns for visit in turn.visits]
    for name, node in picture.nodes.items():
        own = [visit for visit in visits if visit.node == name and name != START]
        nested = [turn for visit in own for turn in visit.nested]
        _note_work(node, own)
        if node.inside:
            _lay_notes(node.inside, drawn_in(node, nested))
        else:
            nested = [turn for outer in nested for _, turn in outer.walk()]
        _note_agents(node, nested)
        hidden = [] if node.inside else [result for turn in nested for result in turn.results]
        _note_failures(node, [*(message for visit in own for message in visit.made), *hidden])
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
        elif visit.status == "closed":
            found[visit.node] = Note("paused here, until a later message", "pause")
        elif visit.status == "held":
            found.setdefault(visit.node, Note("stopped before this ran", "pause"))
        elif visit.status == "pending":
            found.setdefault(visit.node, Note("did not finish", "pause"))
        elif visit.status == "handed_off":
            found.setdefault(visit.node, Note("handed off here", "run"))
    if turn.stop_reason and turn.visits and not found:
        tone: Tone = "bad" if turn.is_cut_short else "run"
        found[turn.visits[-1].node] = Note(f"stopped here: {turn.stop_reason}", tone)
    return found


def ways(picture: Picture, visit: StoredStep) -> list[tuple[str, str]]:
    if visit.status != "finished":
        return []
    to_end = picture.edges.get((visit.node, END))
    ends = not visit.went_to or (to_end and not to_end.conditional and not visit.error)
    return [(visit.node, target) for target in [*visit.went_to, *([END] if ends else [])]]


def _reached_end(picture: Picture) -> bool:
    return any(edge.taken for (_, target), edge in picture.edges.items() if target == END)


def _note_work(node: DrawnNode, visits: list[StoredStep]) -> None:
    finished = [visit for visit in visits if visit.status == "finished"]
    results = sum(has_run(m) for visit in finished for m in visit.messages)
    is_tools = node.kind == "tools" and any(visit.messages for visit in finished)
    count = counted(results, "call") if is_tools else counted(len(finished), "run")
    seconds = _seconds_in(finished)
    bound = "at most " * any(visit.shares_time for visit in finished)
    if finished:
        node.note(count if seconds is None else f"{count}, {bound}{duration(seconds)}", "run")


def _seconds_in(visits: list[StoredStep]) -> float | None:
    """The time that steps took, where those of one superstep ran side by side."""
    timed = (visit for visit in visits if visit.seconds is not None)
    supersteps = groupby(timed, lambda visit: visit.checkpoint_id)
    longest = [max(visit.seconds or 0 for visit in together) for _, together in supersteps]
    return sum(longest) if longest else None


def _note_failures(node: DrawnNode, messages: list[BaseMessage]) -> None:
    """Name each tool that failed or was called wrongly, with its last error."""
    by_tool: dict[str, list[str]] = defaultdict(list)
    for result in messages:
        if has_failed(result) or was_invalid(result):
            how = "failed" if has_run(result) else "refused"
            by_tool[f"{plain(result.name or 'a tool', WIDTH)} {how}"].append(result.text)
    for tool, texts in list(by_tool.items())[:MAX_FAILURES]:
        node.note(f"{tool} ×{len(texts)}", "bad")
        for line in textwrap.wrap(plain(texts[-1], 2 * WIDTH), WIDTH - 8):
            node.note(line, "bad")
    if len(by_tool) > MAX_FAILURES:
        node.note(f"and {len(by_tool) - MAX_FAILURES} more failed", "bad")


def _note_agents(node: DrawnNode, turns: list[StoredTurn]) -> None:
    """A line for each agent that ran inside a node, and one for each way that it was stopped."""
    for name, own in by_agent(turns).items():
        steps = counted(sum(turn.step_count for turn in own), "step")
        used = tokens(usage for turn in own for usage in turn.usages)
        node.note(f"{plain(name, WIDTH)}: {', '.join(filter(None, [steps, used]))}", "run")
        for reason, times in Counter(t.stop_reason for t in own if t.is_cut_short).items():
            node.note(f"stopped: {reason}" + (f" ×{times}" if times > 1 else ""), "bad")


def what_ran(turns: Sequence[StoredTurn]) -> Picture:
    """A picture of only the nodes and edges that turns took, for when their graph is unknown."""
    picture, visits = Picture(), [visit for turn in turns for visit in turn.visits]
    for visit in visits:
        picture.node(visit.node)
        for target in visit.went_to or ([END] if visit.status == "finished" else []):
            picture.connect(visit.node, target)
    for visit in visits:
        if visit.went_to and (to_end := picture.edges.get((visit.node, END))):
            to_end.conditional = True  # this step did not take it
    for name, node in picture.nodes.items():
        own = (visit for visit in visits if visit.node == name and visit.kind != "tool")
        inner = [turn for visit in own for turn in visit.nested]
        if any(visit.node == START for turn in inner for visit in turn.visits):
            node.inside = what_ran(inner)
    return picture
