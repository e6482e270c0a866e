"""The page's list of steps: a row for each, with those of nested agents after their caller's."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from glassloop.diagrams.overlay import drawn_in, ways
from glassloop.diagrams.page.content import Content
from glassloop.diagrams.page.sections import Recorded, Section, Sections
from glassloop.diagrams.page.wording import (
    begins_step,
    facts_of,
    problem_of,
    summary_of,
    title_of,
)
from glassloop.diagrams.picture import DrawnNode, Picture, duration, plain
from glassloop.diagrams.wording import steps_to_show
from glassloop.threads.reading import StoredStep, StoredTurn


@dataclass(frozen=True)
class Row:
    kind: str
    title: str
    summary: str
    parent: int | None
    """The row of the step that ran this one's graph."""
    number: int
    """The step that it belongs to, as `max_steps` counts. 0 is before the first."""
    begins_step: bool
    seconds: float | None
    time: str
    facts: list[tuple[str, str]]
    problem: str
    """What went wrong here, if anything did."""
    waits: bool
    lit: list[str]
    """The ids, in the picture, of its node and of the edges that it took."""
    sections: list[Section]


class Rows:
    def __init__(self, picture: Picture, sent_in: Callable[[str], Recorded]) -> None:
        """`sent_in` gives the model calls that are recorded in a namespace."""
        self.rows: list[Row] = []
        self.content = Content()
        self._picture, self._ids, self._sent_in = picture, picture.ids(), sent_in
        self._sections = Sections(self.content)

    def add(self, turn: StoredTurn) -> None:
        self._add(turn, turn.started, None, self._picture)

    def _add(
        self, turn: StoredTurn, start: datetime, parent: int | None, level: Picture | None
    ) -> None:
        """`level` is the part of the picture that shows this turn's graph, if any does."""
        sent = self._sent_in(turn.namespace)
        around = [] if parent is None else self.rows[parent].lit[:1]
        number = 0
        for step in steps_to_show(turn):
            node = level.nodes.get(step.node) if level else None
            number += begins_step(step, turn)
            sections = self._sections.of(step, turn, sent)
            seconds = None if step.shares_time else step.seconds
            self.rows.append(
                Row(
                    step.kind,
                    plain(title_of(step, turn, is_nested=parent is not None), 60),
                    plain(summary_of(step, turn)),
                    parent,
                    number,
                    begins_step(step, turn),
                    seconds,
                    "" if seconds is None else duration(seconds),
                    facts_of(step, start),
                    plain(problem_of(step, turn)),
                    step.status in ("paused", "held", "pending")
                    and turn.is_latest
                    and not step.nested,
                    self._lit(level, node, step) if level and node else around,
                    sections,
                )
            )
            index = len(self.rows) - 1
            for inner in step.nested:
                inside = node.inside if node and drawn_in(node, [inner]) else None
                self._add(inner, start, index, inside)

    def _lit(self, level: Picture, node: DrawnNode, step: StoredStep) -> list[str]:
        targets = (level.nodes[to] for _, to in ways(level, step) if to in level.nodes)
        edges = (f"{self._ids[node]}--{self._ids[target]}" for target in dict.fromkeys(targets))
        return [self._ids[node], *edges]
