"""The sweep of a user's own questions, on a real model."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from langgraph.errors import GraphRecursionError

from glassloop.base.budget import Budget
from glassloop.base.errors import UsageError
from glassloop.base.io import ASYNC, SYNC, Io
from glassloop.base.limits import Limits
from glassloop.base.messages import open_calls
from glassloop.base.metadata_keys import NOTICE
from glassloop.base.text import one_line
from glassloop.experiments.agents import AgentTurn
from glassloop.experiments.question_files import Question, Questions, read_questions
from glassloop.experiments.question_rows import QuestionRow, QuestionRows
from glassloop.experiments.reuse import Replies, Reuse
from glassloop.experiments.rows import File, Progress, check_not_input
from glassloop.experiments.scoring import Scorer, checked_score, holds_the_words
from glassloop.experiments.settings import Budgets, Setting, Values, check_number, settings
from glassloop.experiments.subjects import Build, Graph, built, name_of, ours, takes_max_steps
from glassloop.experiments.trial import FINISHED, Trial, attempt, needs_async
from glassloop.models.reliable import resolve_model
from glassloop.nodes.prompt import PromptLike
from glassloop.nodes.tools.convert import Tools, as_tools
from glassloop.threads.reading import final_answer

DEFAULT_SETTINGS = [Setting(max_steps=steps) for steps in (1, 2, 3, 5, 10)]


def sweep_questions(
    model: Any,
    tools: Tools,
    questions: Questions,
    *,
    recursion_limit: Values = None,
    max_steps: Values = None,
    system_prompt: PromptLike | None = None,
    build: Build | Mapping[str, Build] | None = None,
    agent: str | None = None,
    budget: Budgets = None,
    score: Scorer | None = None,
    repeats: int = 1,
    reuse_replies: bool = False,
    out: File | None = None,
    progress: Progress | None = None,
) -> QuestionRows:
    """Ask each question under each limit, on a new thread, and give a row for each run.

    Args:
        model: A chat model or its name.
        tools: The agent's tools. They really run, for each question at each limit.
        questions: Texts, or pairs of a text and its expected answer. Or the path of a text file
            with one on each line, or of a CSV file with the columns `question` and `expected`.
        max_steps: With no other limit to vary, it is 1, 2, 3, 5 and 10.
        build: A function `build(model, tools)` for a graph to run in place of glassloop's, or
            several by name, to compare.
        agent: The name of the one agent in that graph that `max_steps` is for.
        budget: The values to try for a `Budget` that all agents share, as in
            `{"max_total_tokens": [2000, 5000]}`.
        score: A function `score(answer, expected)` that gives 0 to 1. By default an answer is
            right if it holds the expected text as whole words, in any case.
        repeats: How often each question is asked at each limit.
        reuse_replies: Ask the model only what no other limit has asked in that repeat.

    The other arguments are those of `sweep` and `create_agent`.
    """
    limits = settings(recursion_limit, max_steps, DEFAULT_SETTINGS, budget)
    check_number("repeats", repeats, least=1)
    if agent is not None and not limits[0].max_steps:
        raise UsageError("agent says whose max_steps to vary. Give max_steps too, or leave it out.")
    if not (score is None or callable(score)):
        raise UsageError("score takes a function score(answer, expected) that gives 0 to 1.")
    if isinstance(questions, str | os.PathLike):
        check_not_input(out, questions)
    asked = read_questions(questions)
    if score is None and asked[0].expected is not None:
        score = holds_the_words
    if not build:
        build = partial(ours, system_prompt=system_prompt)
    elif system_prompt is not None:
        raise UsageError("A graph of your own takes no system prompt. Set it in your function.")
    model, tools = resolve_model(model), as_tools(tools)
    subjects = [
        _Subject(name, each, model, tools, agent, reuse_replies)
        for name, each in (build if isinstance(build, Mapping) else {"": build}).items()
    ]
    rows = QuestionRows()
    rows.agent, rows.reuses_replies = agent, reuse_replies
    runs = _runs(subjects, limits, asked, repeats, score)
    return rows.fill(runs, len(subjects) * len(limits) * len(asked) * repeats, out, progress)


@dataclass
class _Subject:
    """One of the graphs that are asked."""

    name: str
    build: Build
    model: Any
    tools: Any
    agent: str | None
    reuses_replies: bool
    replies: dict[tuple[int, int], Replies] = field(default_factory=dict)
    """By the numbers of a question and of a repeat."""
    io: Io = SYNC
    has_replied: bool = False
    agent_has_run: bool = False

    @property
    def title(self) -> str:
        return self.name or name_of(self.build)

    def graph(self, max_steps: int | None) -> Graph:
        max_steps = None if self.agent else max_steps
        graph = built(self.title, self.build, self.model, self.tools, max_steps)
        if max_steps and not takes_max_steps(self.build):
            raise UsageError(
                f"{self.title} has no parameter max_steps. Add one, name the agent whose limit to "
                "vary, or sweep recursion_limit or the budget."
            )
        return graph

    def check_agent_ran(self, rows: list[QuestionRow]) -> None:
        """An agent may be inside any tool, so only a run shows which there are."""
        if self.agent and not self.agent_has_run:
            names = ", ".join(sorted({turn.agent for row in rows for turn in row.agents} - {""}))
            raise UsageError(
                f"No agent named {self.agent!r} ran in {self.title}. Give it "
                f"create_agent(name={self.agent!r}), or name one that ran: {names or 'none did'}."
            )

    def ask(
        self, graph: Graph, question: str, setting: Setting, key: tuple[int, int]
    ) -> QuestionRow:
        def with_max_steps(own: Limits | None) -> Limits:
            self.agent_has_run = True
            return replace(own or Limits(), max_steps=setting.max_steps)

        budget = Budget(**setting.shared)  # even with no cap, it counts all models of the run
        limits = {"limits": {self.agent: with_max_steps}} if self.agent else {}
        reuse = Reuse(self.replies.setdefault(key, {}))
        with reuse.on() if self.reuses_replies else nullcontext():
            trial = attempt(graph, question, setting, self.io, budget=budget, **limits)
        if self.io is SYNC and needs_async(trial.error):
            self.io = ASYNC
            return self.ask(graph, question, setting, key)
        trial.seen.replies[:0] = [kept.message for kept in reuse.reused]
        self.has_replied = self.has_replied or bool(trial.seen.replies)
        if trial.error and not (self.has_replied or isinstance(trial.error, GraphRecursionError)):
            raise trial.error  # the set-up is at fault, not a limit
        answer = _answer(trial)
        is_usable = bool(answer) and trial.stop_reason != "bad_output"
        report = trial.report(finished=is_usable, wrapped_up=is_usable)
        return QuestionRow(
            *setting.limits,
            question=question,
            **vars(report),
            tokens=budget.spent.total_tokens,
            cost=budget.spent.total_cost,
            seconds=round(trial.seconds + sum(kept.seconds for kept in reuse.reused), 3),
            answer=answer if report.got_answer else "",
            budget=setting.budget,
            reused=len(reuse.reused),
            agents=tuple(map(AgentTurn.of, trial.agents)),
            graph=self.name,
            repeat=key[1],
        )


def _runs(
    subjects: list[_Subject],
    limits: list[Setting],
    questions: list[Question],
    repeats: int,
    score: Scorer | None,
) -> Iterator[QuestionRow]:
    for setting in limits:
        graphs = [subject.graph(setting.max_steps) for subject in subjects]  # a bad one fails now
        for subject, graph in zip(subjects, graphs, strict=True):
            rows = []
            for repeat, (number, question) in product(range(1, repeats + 1), enumerate(questions)):
                row = subject.ask(graph, question.text, setting, (number, repeat))
                yield _scored(replace(row, expected=question.expected), score) if score else row
                rows.append(row)
            subject.check_agent_ran(rows)


def _scored(row: QuestionRow, score: Scorer) -> QuestionRow:
    """No answer is a wrong answer. A scorer that fails leaves the row without a score."""
    if not row.got_answer:
        return replace(row, score=0.0)
    try:
        return replace(row, score=checked_score(score, row.answer, row.expected))
    except Exception as error:
        return replace(row, score_error=one_line(f"{type(error).__name__}: {error}"))


def _answer(trial: Trial) -> str:
    """The answer, unless it is a notice that the graph wrote in the model's place."""
    messages, replies = trial.state["messages"], trial.seen.replies
    if trial.stop_reason not in FINISHED:
        if not messages or NOTICE in messages[-1].response_metadata or open_calls(messages):
            return ""
        is_ours = any(turn.is_ours for turn in trial.agents)  # which marks its notices
        if not (trial.hit_limit or is_ours) and replies and replies[-1].tool_calls:
            return ""
    return final_answer(trial.state).strip()
