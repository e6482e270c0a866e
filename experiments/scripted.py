"""The sweep that needs no model: limits, over scripted scenarios, over graphs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from glassloop.base.errors import UsageError, check_choice
from glassloop.experiments import plots
from glassloop.experiments.rows import File, Progress, Row, Rows, Table
from glassloop.experiments.scenarios import BEST_SO_FAR, QUESTION, Scenario, Script, all_scenarios
from glassloop.experiments.settings import Setting, Values, as_ranges, check_number, settings
from glassloop.experiments.subjects import (
    Build,
    built,
    in_parent,
    standard_subjects,
    takes_max_steps,
)
from glassloop.experiments.trial import Outcome, attempt, needs_async
from glassloop.graph.results import final_answer

DEFAULT_SETTINGS = [Setting(recursion_limit=limit) for limit in range(4, 13)]
PATIENCE = 50
"""The model calls, beyond what a run's rounds and limits allow, after which it is a runaway."""


@dataclass(frozen=True)
class ScriptedRow(Row):
    scenario: str
    subject: str
    outcome: Outcome
    stop_reason: str | None
    error: str | None
    model_calls: int
    tool_calls: int
    """Those that were run."""
    supersteps: int
    valid_thread: bool
    """Each call in the stored thread has its result."""
    got_answer: bool
    """The user got the model's answer, be it a full one or a wrap-up."""


class ScriptedRows(Rows[ScriptedRow]):
    rounds = 0

    def tables(self) -> list[Table]:
        axis, grid = self._grid()
        outcomes = [name for name in plots.LOOKS if any(row.outcome == name for row in self)]
        body = [
            [
                scenario,
                subject,
                *(as_ranges(n for n in line if line[n].outcome == name) for name in outcomes),
                as_ranges(n for n in line if not line[n].valid_thread),
            ]
            for scenario, lines in grid.items()
            for subject, line in lines.items()
        ]
        header = ["scenario", "subject", *(o.replace("_", " ") for o in outcomes), "broken thread"]
        title = f"The values of {axis} at which each outcome came (scripted model)"
        return [Table(title, header, body)]

    def notes(self) -> list[str]:
        """The errors that no limit explains."""
        errors = {
            row.subject: row.error
            for row in self
            if row.error and not row.error.startswith(("GraphRecursionError", "LimitReached"))
        }
        return [f"{subject} crashed with {error}" for subject, error in errors.items()]

    def plot(self, path: File) -> None:
        axis, grid = self._grid()
        titles = {scenario.name: scenario.title for scenario in all_scenarios(self.rounds)}
        plots.outcome_grid({titles[name]: lines for name, lines in grid.items()}, axis, path)

    def _grid(self) -> tuple[str, dict[str, dict[str, dict[int, ScriptedRow]]]]:
        """The limit that varies most, and the rows by scenario, subject and that limit's value."""
        other, axis = sorted(
            ("max_steps", "recursion_limit"),
            key=lambda name: len({getattr(row, name) for row in self} - {None}),
        )
        grid: dict[str, dict[str, dict[int, ScriptedRow]]] = {}
        for row in self:
            fixed = getattr(row, other)
            label = f"{row.subject}, {other}={fixed}" if fixed else row.subject
            grid.setdefault(row.scenario, {}).setdefault(label, {})[getattr(row, axis)] = row
        return axis, grid


def sweep(
    *,
    recursion_limit: Values = None,
    max_steps: Values = None,
    rounds: int = 3,
    graphs: Mapping[str, Build] | None = None,
    scenarios: Collection[str] | None = None,
    out: File | None = None,
    progress: Progress | None = None,
) -> ScriptedRows:
    """Run each graph on each scripted scenario under each limit, and give a row for each run.

    Args:
        recursion_limit: The values to try: numbers, or text such as "4..12". With neither this
            nor `max_steps`, it is 4..12. With both, every pair is tried.
        max_steps: The same, for each graph whose `build` has a parameter of that name.
        rounds: The rounds of tools in the scenarios that come to an end.
        graphs: More subjects by name, each a function `build(model, tools)`.
        scenarios: Some of "done", "never_stops", "repeats", "parallel" and "nested".
        out: A CSV file, which gets each row as it is finished.
        progress: Is called with the rows so far and the number in all.
    """
    check_number("rounds", rounds, least=0)
    limits = settings(recursion_limit, max_steps, DEFAULT_SETTINGS)
    chosen = _choose(all_scenarios(rounds), scenarios)
    if not isinstance(graphs, Mapping | None):
        raise UsageError("graphs takes names with their functions, as in {'mine': build}.")
    subjects = {**standard_subjects(), **(graphs or {})}
    for name, build in (graphs or {}).items():  # so that a bad one fails before any run
        script = Script(chosen[0], PATIENCE)
        built(name, build, script.model, [script.tool], limits[0].max_steps)

    rows = ScriptedRows()
    rows.rounds = rounds
    total = len(chosen) * len(subjects) * len(limits)
    return rows.fill(_runs(chosen, subjects, limits), total, out, progress)


def play(
    scenario: Scenario, subject: str, build: Build, setting: Setting, *, sync: bool = True
) -> ScriptedRow:
    """One run of a new graph, with a new script."""
    script = Script(scenario, PATIENCE + sum(n or 0 for n in (scenario.rounds, *setting)))
    graph = built(subject, build, script.model, [script.tool], setting.max_steps)
    graph = in_parent(graph) if scenario.nested else graph
    trial = attempt(graph, QUESTION, setting.recursion_limit, sync=sync)
    if sync and needs_async(trial):
        return play(scenario, subject, build, setting, sync=False)
    wrapped_up = BEST_SO_FAR in final_answer({"messages": trial.state["messages"]})
    outcome = trial.outcome(finished=script.finished, wrapped_up=wrapped_up)
    return ScriptedRow(
        *setting,
        scenario=scenario.name,
        subject=subject,
        outcome="runaway" if script.gave_up else outcome,
        stop_reason=trial.stop_reason,
        error=None if script.gave_up else trial.error_text,
        model_calls=len(trial.meter.replies),
        tool_calls=trial.meter.tool_runs.count(script.tool.name),
        supersteps=trial.meter.supersteps,
        valid_thread=trial.valid_thread,
        got_answer=outcome in ("answered", "wrapped_up"),
    )


def _runs(
    scenarios: list[Scenario], subjects: Mapping[str, Build], limits: list[Setting]
) -> Iterator[ScriptedRow]:
    for scenario, (name, build) in product(scenarios, subjects.items()):
        played: dict[Setting, ScriptedRow] = {}
        for setting in limits:
            # A graph that is not told `max_steps` does the same under each value.
            told = setting if takes_max_steps(build) else Setting(setting.recursion_limit)
            if told not in played:
                played[told] = play(scenario, name, build, told)
            yield replace(played[told], max_steps=setting.max_steps)


def _choose(known: list[Scenario], names: Collection[str] | None) -> list[Scenario]:
    names = [names] if isinstance(names, str) else names
    for name in names or ():
        check_choice("scenario", name, [scenario.name for scenario in known])
    return [scenario for scenario in known if not names or scenario.name in names]
