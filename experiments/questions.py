"""The sweep of a user's own questions, on a real model."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from langgraph.errors import GraphRecursionError

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.metadata_keys import NOTICE
from glassloop.base.text_files import read_text
from glassloop.experiments import agents, plots
from glassloop.experiments.agents import AgentTurn
from glassloop.experiments.rows import File, Progress, Row, Rows, Table, check_not_input, shares
from glassloop.experiments.settings import Budgets, Setting, Values, settings
from glassloop.experiments.steering import Replies, Steering
from glassloop.experiments.subjects import Build, Graph, built, name_of, ours, takes_max_steps
from glassloop.experiments.trial import FINISHED, Report, Trial, attempt, is_async_only
from glassloop.models.prompt import PromptLike
from glassloop.models.resolve import resolve_model
from glassloop.nodes.tools.convert import Tools, as_tools
from glassloop.threads.reading.results import final_answer

DEFAULT_SETTINGS = [Setting(max_steps=steps) for steps in (1, 2, 3, 5, 10)]

_MARKS = "\ufeff\x1a\0"
"""What joined files, old editors and fixed-width exports leave around a line."""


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


@dataclass(frozen=True)
class Score(Row):
    """How the questions fared under one limit."""

    questions: int
    shares: dict[str, float]
    """The share of each outcome that came."""
    tokens: float
    """The mean for a question, as is `seconds`."""
    seconds: float
    budget: str | None = None

    @property
    def answered(self) -> float:
        """The share that the model finished. Any limit can give a wrap-up, so that is left out."""
        return self.shares.get("answered", 0)


class QuestionRows(Rows[QuestionRow]):
    agent: str | None = None
    reuses_replies = False

    def by_limit(self) -> list[Score]:
        return [
            Score(
                *setting.limits,
                budget=setting.budget,
                questions=len(rows),
                shares=shares(rows),
                tokens=round(fmean(row.tokens for row in rows)),
                seconds=round(fmean(row.seconds for row in rows), 2),
            )
            for setting, rows in self.by_setting().items()
        ]

    def least_limit(self) -> Score | None:
        """The least limit that answers as many as the largest; None if that answers none."""
        scores = self.by_limit()
        if not (scores and scores[-1].answered):
            return None
        return next(score for score in scores if score.answered >= scores[-1].answered)

    def tables(self) -> list[Table]:
        others = [o for o in plots.LOOKS if any(row.outcome == o != "answered" for row in self)]
        outcomes = ["answered", *others]
        body = [
            [
                score.setting,
                score.questions,
                *(f"{score.shares.get(outcome, 0):.0%}" for outcome in outcomes),
                f"{score.tokens:,}",
                f"{score.seconds:.2f}",
            ]
            for score in self.by_limit()
        ]
        header = ["limit", "asked", *(o.replace("_", " ") for o in outcomes), "tokens", "seconds"]
        title = "The questions at each limit (tokens and seconds are means for a question)"
        return [Table(title, header, body), *self._of_agents()]

    def _of_agents(self) -> list[Table]:
        if all(len(row.agents) < 2 and not any(t.agent for t in row.agents) for row in self):
            return []
        body = [
            [setting, *line]
            for setting, rows in self.by_setting().items()
            for line in agents.summaries(turn for row in rows for turn in row.agents)
        ]
        title = "Each agent at each limit (steps and tokens are means for a turn)"
        return [Table(title, ["limit", *agents.COLUMNS], body)]

    def notes(self) -> list[str]:
        errors = dict.fromkeys(row.error for row in self if row.error)
        notes = [f"A run crashed with {error}" for error in list(errors)[:3]]
        if self.agent:
            notes.append(f"max_steps is that of the agent {self.agent} alone.")
        if self.reuses_replies:
            calls, reused = (sum(r.model_calls for r in self), sum(r.reused for r in self))
            notes.append(
                f"Replies were reused across the limits: {calls - reused:,} model calls were made "
                f"in place of {calls:,}. Tokens and seconds count a reused reply again."
            )
        return [*notes, self._verdict()]

    def _verdict(self) -> str:
        if least := self.least_limit():
            return (
                f"The least limit that answers as many as the largest is {least.setting} "
                f"({least.answered:.0%})."
            )
        return "The largest limit answered no question. Try larger ones, or another model."

    def plot(self, path: File) -> None:
        scores = self.by_limit()
        costs = {
            "Mean tokens": [score.tokens for score in scores],
            "Mean seconds": [score.seconds for score in scores],
        }
        plots.outcome_bars({str(s.setting): s.shares for s in scores}, costs, self._verdict(), path)


def sweep_questions(
    model: Any,
    tools: Tools,
    questions: File | Iterable[str],
    *,
    recursion_limit: Values = None,
    max_steps: Values = None,
    system_prompt: PromptLike | None = None,
    build: Build | None = None,
    agent: str | None = None,
    budget: Budgets = None,
    reuse_replies: bool = False,
    out: File | None = None,
    progress: Progress | None = None,
) -> QuestionRows:
    """Ask each question under each limit, on a new thread, and give a row for each run.

    Args:
        model: A chat model or its name.
        tools: The agent's tools. They really run, for each question at each limit.
        questions: A list, or the path of a text file with one on each line.
        max_steps: With no other limit to vary, it is 1, 2, 3, 5 and 10.
        build: A function `build(model, tools)` for a graph to run in place of glassloop's.
        agent: The name of the one agent in that graph that `max_steps` is for.
        budget: The values to try for a `Budget` that all agents share, as in
            `{"max_total_tokens": [2000, 5000]}`.
        reuse_replies: Ask the model only what no run of that question has asked yet.

    The other arguments are those of `sweep` and `create_agent`.
    """
    limits = settings(recursion_limit, max_steps, DEFAULT_SETTINGS, budget)
    if agent is not None and not limits[0].max_steps:
        raise UsageError("agent says whose max_steps to vary. Give max_steps too, or leave it out.")
    if isinstance(questions, str | os.PathLike):
        check_not_input(out, questions)
    asked = _read(questions)
    if build is None:
        build = partial(ours, system_prompt=system_prompt)
    elif system_prompt is not None:
        raise UsageError("A graph of your own takes no system prompt. Set it in your function.")
    rows = QuestionRows()
    rows.agent, rows.reuses_replies = agent, reuse_replies
    graph_for = partial(_graph, build, resolve_model(model), as_tools(tools), agent)
    runs = _runs(graph_for, asked, limits, reuse_replies)
    return rows.fill(runs, len(asked) * len(limits), out, progress)


def _read(questions: File | Iterable[str]) -> list[str]:
    if isinstance(questions, str | os.PathLike):
        source, lines = os.fspath(questions), read_text(questions).split("\n")
    else:
        source, lines = "The list", list(questions)
    if not all(isinstance(line, str) for line in lines):
        raise UsageError("Each question must be text.")
    if found := [text for line in lines if (text := line.strip(_MARKS).strip())]:
        return found
    raise UsageError(f"{source} holds no questions. Give at least one; a file has one a line.")


def _graph(build: Build, model: Any, tools: Any, agent: str | None, max_steps: int | None) -> Graph:
    name, steering = name_of(build), Steering(agent, max_steps)
    with steering.on():
        graph = built(name, build, model, tools, max_steps if agent is None else None)
    if agent is not None and not steering.names:
        raise UsageError(f"{name} builds no named agent. Give it create_agent(name={agent!r}).")
    if agent is not None:
        check_choice("agent", agent, sorted(steering.names))
    elif max_steps and not takes_max_steps(build):
        raise UsageError(
            f"{name} has no parameter max_steps. Add one, name the agent whose limit to vary, or "
            "sweep recursion_limit or the budget."
        )
    return graph


def _runs(
    graph_for: Callable[[int | None], Graph],
    questions: list[str],
    limits: list[Setting],
    reuse: bool,
) -> Iterator[QuestionRow]:
    sync, has_replied = True, False
    replies: list[Replies | None] = [{} if reuse else None for _ in questions]
    for setting in limits:
        graph = graph_for(setting.max_steps)
        for question, known in zip(questions, replies, strict=True):
            trial, reused = _attempt(graph, question, setting, known, sync)
            if sync and is_async_only(trial.error):
                sync = False
                trial, reused = _attempt(graph, question, setting, known, sync)
            has_replied = has_replied or bool(trial.meter.replies)
            if trial.error and not (has_replied or isinstance(trial.error, GraphRecursionError)):
                raise trial.error  # the set-up is at fault, not a limit
            yield _row(setting, question, trial, reused)


def _attempt(
    graph: Graph, question: str, setting: Setting, replies: Replies | None, sync: bool
) -> tuple[Trial, int]:
    """One run, in which a reused reply counts as it did at first; and how many were reused."""
    steering = Steering(replies=replies)
    with steering.on():
        trial = attempt(graph, question, setting, sync=sync, traced=True)
    trial.meter.replies[:0] = [reply for reply, _ in steering.reused]
    saved = sum(seconds for _, seconds in steering.reused)
    return replace(trial, seconds=trial.seconds + saved), len(steering.reused)


def _row(setting: Setting, question: str, trial: Trial, reused: int) -> QuestionRow:
    answer = _answer(trial)
    is_usable = bool(answer) and trial.stop_reason != "bad_output"
    report = trial.report(finished=is_usable, wrapped_up=is_usable)
    return QuestionRow(
        *setting.limits,
        question=question,
        **vars(report),
        tokens=trial.meter.tokens,
        seconds=round(trial.seconds, 3),
        answer=answer if report.got_answer else "",
        budget=setting.budget,
        reused=reused,
        agents=tuple(map(AgentTurn.of, trial.agents)),
    )


def _answer(trial: Trial) -> str:
    """The answer, unless it is a notice that the graph wrote in the model's place."""
    messages, replies = trial.state["messages"], trial.meter.replies
    if trial.stop_reason not in FINISHED:
        if not messages or NOTICE in messages[-1].response_metadata:
            return ""
        is_ours = any(turn.is_ours for turn in trial.agents)  # which marks its notices
        if not (trial.hit_limit or is_ours) and replies and replies[-1].tool_calls:
            return ""
    return final_answer(trial.state).strip()
