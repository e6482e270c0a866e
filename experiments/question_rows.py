"""What a sweep of questions found: a row for each run, and how each limit fared."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from glassloop.base.text import dollars
from glassloop.experiments import agents, plots, scoring
from glassloop.experiments.agents import AgentTurn
from glassloop.experiments.rows import File, Row, Rows, Table, grouped, shares
from glassloop.experiments.trial import Report


@dataclass(frozen=True)
class _Case(Row):
    question: str


@dataclass(frozen=True)
class QuestionRow(Report, _Case):
    tokens: int
    seconds: float
    answer: str
    budget: str | None = None
    reused: int = 0
    """Those of `model_calls` that an earlier run's reply answered."""
    agents: tuple[AgentTurn, ...] = ()
    cost: float | None = None
    """In dollars, if every model has a price."""
    graph: str = ""
    """Its name, where several are compared."""
    repeat: int = 1
    expected: Any = None
    score: float | None = None
    """From 0 to 1. None if the sweep has no scores, or the scorer failed."""
    score_error: str | None = None


@dataclass(frozen=True)
class LimitResult(Row):
    """How the questions fared on one graph under one limit."""

    questions: int
    shares: dict[str, float]
    """The share of each outcome that came."""
    tokens: float
    """The mean for a run, as are `seconds` and `cost`."""
    seconds: float
    cost: float | None
    budget: str | None
    graph: str
    scores: scoring.ByQuestion = field(repr=False)

    @property
    def answered(self) -> float:
        """The share that the model finished. Any limit can give a wrap-up, so that is left out."""
        return self.shares.get("answered", 0)

    @property
    def score(self) -> float | None:
        return scoring.mean_score(self.scores) if self.scores else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return scoring.interval(self.scores) if self.scores else None

    @property
    def label(self) -> str:
        return f"{self.graph} at {self.setting}" if self.graph else str(self.setting)


class QuestionRows(Rows[QuestionRow]):
    agent: str | None = None
    reuses_replies = False

    def by_limit(self) -> list[LimitResult]:
        """Smallest first, and for each limit the graphs in their order."""
        return [_result(rows) for rows in grouped(self, lambda r: (r.setting, r.graph)).values()]

    def by_graph(self) -> dict[str, "QuestionRows"]:
        return {name: QuestionRows(own) for name, own in grouped(self, lambda r: r.graph).items()}

    def least_limit(self) -> LimitResult | None:
        """The least limit that scores as well as the best; None if nothing was right.

        With no scores, it is the least that answers as many as the largest.
        """
        results = self.by_limit()
        if self._is_scored():
            best = max(results, key=lambda result: result.score or 0)  # the first, of equals
            return best if best.score else None
        most = max((r.answered for r in results if r.setting == results[-1].setting), default=0)
        return next(result for result in results if result.answered >= most) if most else None

    def tables(self) -> list[Table]:
        results = self.by_limit()
        columns: dict[str, list[object]] = {
            "limit": [result.label for result in results],
            "asked": [result.questions for result in results],
        }
        if self._is_scored():
            columns["right (95% interval)"] = [_score_text(result) for result in results]
        for outcome in plots.LOOKS:
            if outcome == "answered" or any(row.outcome == outcome for row in self):
                cells = (f"{result.shares.get(outcome, 0):.0%}" for result in results)
                columns[outcome.replace("_", " ")] = [*cells]
        columns["tokens"] = [f"{result.tokens:,}" for result in results]
        if any(result.cost for result in results):
            columns["cost"] = ["" if r.cost is None else dollars(r.cost) for r in results]
        columns["seconds"] = [f"{result.seconds:.2f}" for result in results]
        title = "The questions at each limit (tokens and seconds are means for a question)"
        body = list(zip(*columns.values(), strict=True))
        return [Table(title, list(columns), body), *self._of_agents()]

    def notes(self) -> list[str]:
        errors = dict.fromkeys(row.error for row in self if row.error)
        notes = [f"A run crashed with {error}" for error in list(errors)[:3]]
        if unscored := [row.score_error for row in self if row.score_error]:
            notes.append(f"Runs left out of the scores: {len(unscored)}. The scorer: {unscored[0]}")
        if self.agent:
            notes.append(f"max_steps is that of the agent {self.agent} alone.")
        if self.reuses_replies:
            calls, reused = (sum(r.model_calls for r in self), sum(r.reused for r in self))
            notes.append(
                f"Replies were reused across the limits: {calls - reused:,} model calls were made "
                f"in place of {calls:,}. Tokens and seconds count a reused reply again."
            )
        return [*notes, *self._doubts(), self._verdict()]

    def plot(self, path: File) -> None:
        results = self.by_limit()
        spent: dict[str, list[float]] = {"Mean tokens": [result.tokens for result in results]}
        if all(result.cost for result in results):
            spent = {"Mean cost in dollars": [result.cost or 0 for result in results]}
        if self._is_scored():
            plots.score_lines(results, spent, self._verdict(), path)
        else:
            spent["Mean seconds"] = [result.seconds for result in results]
            plots.outcome_bars({r.label: r.shares for r in results}, spent, self._verdict(), path)

    def _is_scored(self) -> bool:
        return any(row.score is not None or row.score_error for row in self)

    def _of_agents(self) -> list[Table]:
        if all(len(row.agents) < 2 and not any(t.agent for t in row.agents) for row in self):
            return []
        body = [
            [_result(rows).label, *line]
            for rows in grouped(self, lambda row: (row.setting, row.graph)).values()
            for line in agents.summaries(turn for row in rows for turn in row.agents)
        ]
        title = "Each agent at each limit (steps and tokens are means for a turn)"
        return [Table(title, ["limit", *agents.COLUMNS], body)]

    def _doubts(self) -> list[str]:
        """The limits that scored less than the best, by no more than chance could explain."""
        if not (self._is_scored() and (best := self.least_limit())):
            return []
        close = [
            other.label
            for other in self.by_limit()
            if other.score != best.score and not scoring.differ_clearly(best.scores, other.scores)
        ]
        doubt = f"The questions are too few to tell {best.label} apart from {' or '.join(close)}."
        return [doubt] if close else []

    def _verdict(self) -> str:
        least = self.least_limit()
        if self._is_scored():
            if not least:
                return "No limit gave a right answer. Try larger ones, or another model."
            what, share = "scores as well as the best", least.score
        elif not least:
            return "The largest limit answered no question. Try larger ones, or another model."
        else:
            what, share = "answers as many as the largest", least.answered
        return f"The least limit that {what} is {least.label} ({share:.0%})."


def _result(rows: list[QuestionRow]) -> LimitResult:
    scores: dict[str, list[float]] = {}
    for row in rows:
        if row.score is not None:
            scores.setdefault(row.question, []).append(row.score)
    costs = [row.cost for row in rows if row.cost is not None]
    return LimitResult(
        *rows[0].setting.limits,
        questions=sum(row.repeat == 1 for row in rows),
        shares=shares(rows),
        tokens=round(fmean(row.tokens for row in rows)),
        seconds=round(fmean(row.seconds for row in rows), 2),
        cost=fmean(costs) if len(costs) == len(rows) else None,
        budget=rows[0].budget,
        graph=rows[0].graph,
        scores=scores,
    )


def _score_text(result: LimitResult) -> str:
    if not result.interval:
        return ""
    low, high = result.interval
    return f"{result.score:.0%} ({low:.0%} to {high:.0%})"
