"""A stored turn on a picture, with what its subgraphs did."""

import itertools

from langgraph.graph import START

from glassloop.base.errors import UsageError
from glassloop.base.upstream.stored_tasks import kept_namespace, task_namespace
from glassloop.diagrams.overlay import lay_over
from glassloop.diagrams.picture import Picture, counted
from glassloop.threads.reading import Saver, StoredTurn, read_turns

Runs = list[tuple[str, StoredTurn]]
"""Turns, each with the namespace that it is stored in."""


def choose_turn(turns: list[StoredTurn], number: int | None) -> int:
    """The index of a turn. People count from 1, or back from -1; the default is the latest."""
    if not turns:
        raise UsageError("This thread has no turn yet. Run the graph on it first.")
    number = -1 if number is None else number
    if not isinstance(number, int) or not 0 < abs(number) <= len(turns):
        raise UsageError(
            f"There is no turn {number!r}: the thread has {counted(len(turns), 'turn')}. "
            "The first is 1, and the latest is -1."
        )
    return number - 1 if number > 0 else len(turns) + number


def lay_stored(picture: Picture, saver: Saver, thread: str, runs: Runs) -> None:
    lay_over(picture, [turn for _, turn in runs])
    for name, node in picture.nodes.items():
        if node.inside:
            inner = [found for run in runs for found in _runs_in(name, saver, thread, *run)]
            if any(v.node == START for _, turn in inner for v in turn.visits) or node.skipped:
                lay_stored(node.inside, saver, thread, inner)
            else:
                node.note("its steps were not stored")


def _runs_in(node: str, saver: Saver, thread: str, namespace: str, turn: StoredTurn) -> Runs:
    visits = [visit for visit in turn.visits if visit.node == node]
    runs: Runs = []
    for visit in visits:
        for call in itertools.count():
            inner = task_namespace(namespace, node, visit.task_id, call)
            if not (turns := read_turns(saver, thread, inner)):
                break
            runs += [(inner, found) for found in turns]
    if visits and not runs:  # a subgraph with a memory of its own keeps one namespace
        inner = kept_namespace(namespace, node)
        later = [
            found for found in read_turns(saver, thread, inner) if found.started > turn.started
        ]
        runs = [(inner, found) for found in later[: len(visits)]]
    return runs
