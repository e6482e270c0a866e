"""What limits would have done to turns that are already stored. It calls no model."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.metadata_keys import DURATION
from glassloop.experiments import agents, plots
from glassloop.experiments.rows import (
    File,
    Progress,
    Row,
    Rows,
    Table,
    check_not_input,
    grouped,
    shares,
)
from glassloop.experiments.settings import Budgets, Setting, Values, settings
from glassloop.experiments.sources import opened
from glassloop.experiments.trial import FINISHED
from glassloop.threads.errors import StorageError
from glassloop.threads.reading import StoredTurn, has_run, read_turns, thread_ids

DEFAULT_SETTINGS = [Setting(max_steps=steps) for steps in (1, 2, 3, 5, 10, 25)]

_ENDED_BY_ITSELF = (*FINISHED, "bad_output", "truncated", "refused", "handed off")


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
    agent: str = ""
    """Its name. That of the outermost may be empty."""
    visit: int = 1
    """Which of that agent's turns within the thread's turn this is, from 1."""
    tokens: int = 0
    budget: str | None = None


@dataclass(frozen=True)
class Cut(Row):
    """The shares of the turns under one limit."""

    fits: float = 0
    cut_off: float = 0
    unknown: float = 0
    budget: str | None = None


class StoredRows(Rows[StoredRow]):
    unreadable = 0
    """The threads that were left out, because their early checkpoints are gone."""

    def steps(self) -> dict[int, int]:
        """How many turns took each number of steps."""
        return dict(sorted(Counter(row.steps for row in self._turns()).items()))

    def by_limit(self) -> list[Cut]:
        groups = self.by_setting().items()
        return [Cut(*s.limits, **shares(rows), budget=s.budget) for s, rows in groups]

    def by_agent(self) -> dict[str, "StoredRows"]:
        return {name: StoredRows(own) for name, own in grouped(self, lambda r: r.agent).items()}

    def tables(self) -> list[Table]:
        steps, each = self.steps(), self.by_agent()
        turns = sum(steps.values())
        lengths = [(length, count, f"{count / turns:.1%}") for length, count in steps.items()]
        cuts = [
            (
                agents.label(name),
                cut.setting,
                *(f"{n:.1%}" for n in (cut.cut_off, cut.fits, cut.unknown)),
            )
            for name, rows in each.items()
            for cut in rows.by_limit()
        ]
        header, start = ["agent", "limit", "cut off", "fits", "unknown"], 0 if any(each) else 1
        title = "Each agent (steps and tokens are means for a turn)"
        return [
            Table("The steps that the stored turns took", ["steps", "turns", "share"], lengths),
            *([Table(title, agents.COLUMNS, agents.summaries(self._turns()))] if any(each) else []),
            Table("What each limit would have done", header[start:], [cut[start:] for cut in cuts]),
        ]

    def _turns(self) -> list[StoredRow]:
        return list({(row.thread, row.turn, row.agent, row.visit): row for row in self}.values())

    def notes(self) -> list[str]:
        notes = []
        if any(row.outcome == "unknown" for row in self):
            notes.append("Unknown: the turn was stopped, paused or crashed short of this limit.")
        if self.unreadable:
            notes.append(f"Threads left out because they cannot be read: {self.unreadable}.")
        return notes

    def plot(self, path: File) -> None:
        each = self.by_agent()
        bars = {
            f"{agents.label(name)}: {setting}" if any(each) else str(setting): shares(rows)
            for name, own in each.items()
            for setting, rows in own.by_setting().items()
        }
        plots.stored_bars(self.steps(), bars, path)


def sweep_stored(
    db: File | BaseCheckpointSaver[Any],
    *,
    recursion_limit: Values = None,
    max_steps: Values = None,
    agent: str | None = None,
    budget: Budgets = None,
    out: File | None = None,
    progress: Progress | None = None,
) -> StoredRows:
    """Hold each agent's stored turns against each limit, and give a row for each pair.

    Args:
        db: A checkpointer, or what `open_checkpointer` takes. Any graph may have written it.
        max_steps: With no other limit to vary, it is 1, 2, 3, 5, 10 and 25.
        agent: Only the turns of the agent with this name.
        budget: As for `sweep_questions`. It is shared by all agents of a thread's turn.

    The other arguments are those of `sweep`.
    """
    limits = settings(recursion_limit, max_steps, DEFAULT_SETTINGS, budget)
    if isinstance(db, str | os.PathLike):
        check_not_input(out, db)
    rows, found = StoredRows(), list[StoredRow]()
    with opened(db) as checkpointer:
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
    if agent is not None:
        check_choice("agent", agent, sorted({row.agent for row in found}))
        found = [row for row in found if row.agent == agent]
    return rows.fill(found, len(found), out, progress)


def _judge(thread: str, turns: list[StoredTurn], limits: list[Setting]) -> Iterator[StoredRow]:
    for number, whole in enumerate(turns, 1):
        visits = Counter[str]()
        for turn in agents.agents_in(whole):
            if not turn.step_count:
                continue
            visits[turn.name] += 1
            ended = turn.ending in _ENDED_BY_ITSELF
            least, shared = _least_limits(turn, ended), _least_budget(turn, whole, ended)
            for setting in limits:
                pairs = [*zip(setting.limits, least, strict=True)]
                pairs += [(limit, shared[amount]) for amount, limit in setting.shared.items()]
                is_cut = any(limit and limit < need for limit, need in pairs)
                yield StoredRow(
                    *setting.limits,
                    thread=thread,
                    turn=number,
                    steps=turn.step_count,
                    supersteps=turn.supersteps,
                    stop_reason=agents.ending_of(turn),
                    outcome="cut_off" if is_cut else "fits" if ended else "unknown",
                    agent=turn.name,
                    visit=visits[turn.name],
                    tokens=turn.tokens,
                    budget=setting.budget,
                )


def _least_budget(turn: StoredTurn, whole: StoredTurn, ended: bool) -> dict[str, int]:
    """Each amount of the `Budget` under which an agent could still have begun its last step."""
    own = [step for step in turn.steps if step.kind == "model"]
    last = own[-1] if own and ended else None
    steps = (step for _, inner in whole.walk() for step in inner.steps if step is not last)
    before = [step for step in steps if step.started <= (last.started if last else turn.ended)]
    counted = [step for step in before if step.kind != "guard"]
    made = [message for step in counted for message in step.made]
    return {
        "max_steps": sum(step.kind == "model" for step in before) + 1,
        "max_tool_calls": sum(map(has_run, made)),
        "max_total_tokens": sum(usage.total_tokens for step in counted for usage in step.usages)
        + 1,
    }


def _least_limits(turn: StoredTurn, ended: bool) -> tuple[int, int]:
    """The `recursion_limit` and `max_steps` that a turn needed; at least, if it did not end.

    LangGraph wants one superstep more than a run takes, and our agent keeps one for its guard.
    """
    if not ended:
        return turn.supersteps + 1, turn.step_count + 1
    is_ours = any(m.type == "ai" and DURATION in m.response_metadata for m in turn.messages)
    return turn.supersteps + 1 + is_ours, turn.step_count
