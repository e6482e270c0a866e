"""The sweep that needs no model: limits, over scripted scenarios, over graphs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.io import ASYNC, SYNC, Io
from glassloop.experiments import plots
from glassloop.experiments.rows import File, Progress, Row, Rows, Table, grouped
from glassloop.experiments.scenarios import BEST_SO_FAR, QUESTION, Scenario, Script, all_scenarios
from glassloop.experiments.settings import Setting, Values, as_ranges, check_number, settings
from glassloop.experiments.subjects import (
    Build,
    built,
    in_parent,
    standard_subjects,
    takes_max_steps,
)
from glassloop.experiments.trial import Report, attempt, needs_async
from glassloop.threads.reading import final_answer

DEFAULT_SETTINGS = [Setting(recursion_limit=limit) for limit in range(4, 13)]
PATIENCE = 50
"""The model calls, beyond what a run's rounds and limits allow, after which it is a runaway."""


@dataclass(frozen=True)
class _Case(Row):
    scenario: str
    subject: str


@dataclass(frozen=True)
class ScriptedRow(Report, _Case):
    """A case, and how its run went."""


class ScriptedRows(Rows[ScriptedRow]):
    rounds = 0

    def tables(self) -> list[Table]:
        """One table, or where both limits are set, one for each value of the other limit."""
        axis, beside = self._axis()
        return [_table(rows, axis, fixed) for fixed, rows in grouped(self, beside).items()]

    def notes(self) -> list[str]:
        """The errors that no limit explains."""
        errors = {
            row.subject: row.error
            for row in self
            if row.error and not row.error.startswith(("GraphRecursionError", "LimitReached"))
        }
        return [f"{subject} crashed with {error}" for subject, error in errors.items()]

    def plot(self, path: File) -> None:
        axis, beside = self._axis()
        titles = {scenario.name: scenario.title for scenario in all_scenarios(self.rounds)}
        panels = {
            titles[scenario]: grouped(rows, lambda row: row.subject + beside(row))
            for scenario, rows in grouped(self, lambda row: row.scenario).items()
        }
        plots.outcome_grid(panels, axis, path)

    def _axis(self) -> tuple[str, Callable[[ScriptedRow], str]]:
        """The limit that varies most, and the words that give a row's other limit, if it is set."""
        other, axis = sorted(
            ("max_steps", "recursion_limit"),
            key=lambda name: len({getattr(row, name) for row in self} - {None}),
        )
        return axis, lambda row: f", {other}={value}" if (value := getattr(row, other)) else ""


def _table(rows: list[ScriptedRow], axis: str, fixed: str) -> Table:
    outcomes = [name for name in plots.LOOKS if any(row.outcome == name for row in rows)]
    body = [
        [
            *case,
            *(as_ranges(getattr(r, axis) for r in line if r.outcome == name) for name in outcomes),
            as_ranges(getattr(r, axis) for r in line if not r.valid_thread),
        ]
        for case, line in grouped(rows, lambda row: (row.scenario, row.subject)).items()
    ]
    header = ["scenario", "subject", *(o.replace("_", " ") for o in outcomes), "broken thread"]
    return Table(f"The {axis} behind each outcome (scripted model{fixed})", header, body)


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
    scenario: Scenario, subject: str, build: Build, setting: Setting, io: Io = SYNC
) -> ScriptedRow:
    """One run of a new graph, with a new script."""
    script = Script(scenario, PATIENCE + sum(n or 0 for n in (scenario.rounds, *setting.limits)))
    graph = built(subject, build, script.model, [script.tool], setting.max_steps)
    graph = in_parent(graph) if scenario.nested else graph
    trial = attempt(graph, QUESTION, setting, io)
    if io is SYNC and needs_async(trial.error):
        return play(scenario, subject, build, setting, ASYNC)
    wrapped_up = BEST_SO_FAR in final_answer({"messages": trial.state["messages"]})
    report = trial.report(finished=script.finished, wrapped_up=wrapped_up)
    if script.gave_up:
        report = replace(report, outcome="runaway", error=None, got_answer=False)
    return ScriptedRow(*setting.limits, scenario.name, subject, **vars(report))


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
