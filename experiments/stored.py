"""What limits would have done to turns that are already stored. It calls no model."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.errors import UsageError
from glassloop.base.metadata_keys import DURATION
from glassloop.experiments import plots
from glassloop.experiments.rows import File, Progress, Row, Rows, Table, check_not_input, shares
from glassloop.experiments.settings import Setting, Values, settings
from glassloop.experiments.trial import FINISHED
from glassloop.threads.errors import StorageError
from glassloop.threads.opening import open_checkpointer
from glassloop.threads.reading import StoredTurn, read_turns, thread_ids

DEFAULT_SETTINGS = [Setting(max_steps=steps) for steps in (1, 2, 3, 5, 10, 25)]

_ENDED_BY_ITSELF = (*FINISHED, "bad_output", "truncated")


@dataclass(frozen=True)
class StoredRow(Row):
    thread: str
    turn: int
    """Its place in the thread, from 1."""
    steps: int
    supersteps: int
    stop_reason: str | None
    outcome: Literal["fits", "cut_off", "unknown"]
    """Unknown: the turn never finished, and this limit would have let it go further."""


@dataclass(frozen=True)
class Cut(Row):
    """The shares of the turns under one limit."""

    fits: float = 0
    cut_off: float = 0
    unknown: float = 0


class StoredRows(Rows[StoredRow]):
    unreadable = 0
    """The threads that were left out, because their early checkpoints are gone."""

    def steps(self) -> dict[int, int]:
        """How many turns took each number of steps."""
        turns = {(row.thread, row.turn): row.steps for row in self}
        return dict(sorted(Counter(turns.values()).items()))

    def by_limit(self) -> list[Cut]:
        groups = self.by_setting().items()
        return [Cut(s.recursion_limit, s.max_steps, **shares(rows)) for s, rows in groups]

    def tables(self) -> list[Table]:
        steps = self.steps()
        turns = sum(steps.values())
        lengths = [(length, count, f"{count / turns:.1%}") for length, count in steps.items()]
        cuts = [
            (cut.setting, *(f"{share:.1%}" for share in (cut.cut_off, cut.fits, cut.unknown)))
            for cut in self.by_limit()
        ]
        return [
            Table("The steps that the stored turns took", ["steps", "turns", "share"], lengths),
            Table("What each limit would have done", ["limit", "cut off", "fits", "unknown"], cuts),
        ]

    def notes(self) -> list[str]:
        notes = []
        if any(row.outcome == "unknown" for row in self):
            notes.append("Unknown: the turn was stopped, paused or crashed short of this limit.")
        if self.unreadable:
            notes.append(f"Threads left out because they cannot be read: {self.unreadable}.")
        return notes

    def plot(self, path: File) -> None:
        bars = {str(setting): shares(rows) for setting, rows in self.by_setting().items()}
        plots.stored_bars(self.steps(), bars, path)


def sweep_stored(
    db: File | BaseCheckpointSaver[Any],
    *,
    recursion_limit: Values = None,
    max_steps: Values = None,
    out: File | None = None,
    progress: Progress | None = None,
) -> StoredRows:
    """Hold each stored turn against each limit, and give a row for each pair.

    Args:
        db: A checkpointer, or what `open_checkpointer` takes. Any graph may have written it.
        max_steps: With neither this nor `recursion_limit`, it is 1, 2, 3, 5, 10 and 25.

    The other arguments are those of `sweep`.
    """
    limits = settings(recursion_limit, max_steps, DEFAULT_SETTINGS)
    opened: Any = nullcontext(db)
    if isinstance(db, str | os.PathLike):
        check_not_input(out, db)
        opened = open_checkpointer(db, create=False)
    rows, found = StoredRows(), list[StoredRow]()
    with opened as checkpointer:
        for thread in thread_ids(checkpointer):
            try:
                found += _judge(thread, read_turns(checkpointer, thread), limits)
            except (UsageError, StorageError):
                rows.unreadable += 1
    if not found:
        raise UsageError(
            "The database holds no readable turn with a model's reply. Store some first, as "
            'with: glassloop run --db FILE "your question"'
        )
    return rows.fill(found, len(found), out, progress)


def _judge(thread: str, turns: list[StoredTurn], limits: list[Setting]) -> Iterator[StoredRow]:
    for number, turn in enumerate(turns, 1):
        if not turn.step_count:
            continue
        ended = turn.stop_reason in _ENDED_BY_ITSELF
        least = _least_limits(turn, ended)
        for setting in limits:
            is_cut = any(limit and limit < need for limit, need in zip(setting, least, strict=True))
            yield StoredRow(
                *setting,
                thread=thread,
                turn=number,
                steps=turn.step_count,
                supersteps=turn.supersteps,
                stop_reason=turn.stop_reason,
                outcome="cut_off" if is_cut else "fits" if ended else "unknown",
            )


def _least_limits(turn: StoredTurn, ended: bool) -> tuple[int, int]:
    """The `recursion_limit` and `max_steps` that a turn needed; at least, if it did not end.

    LangGraph wants one superstep more than a run takes, and our agent keeps one for its guard.
    """
    if not ended:
        return turn.supersteps + 1, turn.step_count + 1
    is_ours = any(m.type == "ai" and DURATION in m.response_metadata for m in turn.messages)
    return turn.supersteps + 1 + is_ours, turn.step_count
