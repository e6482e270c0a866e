"""The docs on limits say what the code does. A table's failure shows the text to paste in."""

import dataclasses
import re
import shlex
from functools import partial
from pathlib import Path
from typing import get_args

import pytest
from kit import THREAD, add, call, results, runaway
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from glassloop import Limits, ScriptedModel, UsageError, create_agent, needed_recursion_limit, sweep
from glassloop.base.limits import OnLimit
from glassloop.experiments import subjects
from glassloop.experiments.rows import Table
from glassloop.experiments.trial import Outcome
from glassloop.nodes.state import StopReason

PAGE = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
MEASURED = (Path(__file__).parents[2] / "docs/measurements.md").read_text(encoding="utf-8")
SWEEPS = (Path(__file__).parents[2] / "docs/sweeps.md").read_text(encoding="utf-8")


def table_of(command):
    option, values, *rest = shlex.split(command)
    (table,) = sweep(**{option[2:].replace("-", "_"): values}, scenarios=rest[1::2]).tables()
    return str(table)


def conversion_table():
    builds = {
        "`glassloop`": create_agent,
        "`glassloop` with a `pre_model_hook`": partial(create_agent, pre_model_hook=lambda _: {}),
        "`plain`": subjects.plain,
        "`prebuilt`": subjects.prebuilt,
        "`prebuilt` with `ModelCallLimitMiddleware`": lambda m, t: subjects.prebuilt(m, t, 25),
    }
    rounds = [0, 1, 3, 10]
    body = [
        [name, *(needed_recursion_limit(build, rounds=n) for n in rounds)]
        for name, build in builds.items()
    ]
    return str(Table("", ["rounds", *map(str, rounds)], body))


def paused_agent():
    limits = Limits(max_steps=2, on_limit="ask")
    agent = create_agent(runaway(), [add], limits=limits, checkpointer=InMemorySaver())
    (pause,) = agent.invoke("Go", THREAD)["__interrupt__"]
    assert set(pause.value) == {"limit", "step_count", "message"}
    return agent


def test_each_sweep_table_is_its_commands_output():
    shown = re.findall(r"^`glassloop sweep (.*)`\n\n((?:\|.*\n)+)", MEASURED, re.M)
    assert len(shown) == 2
    for command, table in shown:
        assert table.strip() == table_of(command)


def test_the_conversion_table_is_measured():
    assert conversion_table() in MEASURED


def test_every_field_and_name_is_listed():
    for field in dataclasses.fields(Limits):
        assert f"| `{field.name}` | `{field.default!r}` |" in PAGE
    for mode in get_args(OnLimit):
        assert f'| `"{mode}"` |' in PAGE
    for page, names in [(PAGE, StopReason), (SWEEPS, Outcome)]:
        for name in get_args(names):
            assert re.search(rf"^\|[^|]*`{name}`", page, re.M)


@pytest.mark.parametrize(
    ("answers", "steps", "stop_reason"),
    [
        ([True, "y", "yes", "continue"], 4, None),
        ([3, "3"], 5, None),
        ([False, 0, "n", "no", "stop"], 2, "max_steps"),
    ],
)
def test_the_answers_to_ask(answers, steps, stop_reason):
    for answer in answers:
        result = paused_agent().invoke(Command(resume=answer), THREAD)
        assert (result["step_count"], result["stop_reason"]) == (steps, stop_reason)


def test_an_unclear_answer_leaves_the_pause_as_it_was():
    agent = paused_agent()
    with pytest.raises(UsageError, match="True, False or a number"):
        agent.invoke(Command(resume="perhaps"), THREAD)
    assert agent.invoke(Command(resume=False), THREAD)["stop_reason"] == "max_steps"


@pytest.mark.parametrize(("cycle", "reason"), [(12, "repeating"), (13, "max_steps")])
def test_the_longest_cycle(cycle, reason):
    model = ScriptedModel([call("add", a=n, b=0) for n in range(cycle)], loop=True)
    limits = Limits(max_steps=27, max_repeats=2, on_limit="stop")
    assert create_agent(model, [add], limits=limits).invoke("Go")["stop_reason"] == reason


def test_what_counts_as_a_step():
    retried = create_agent(ScriptedModel(["", "Hello."])).invoke("Go")
    assert retried["step_count"] == 1
    schema = {"title": "Sum", "type": "object", "properties": {"n": {"type": "integer"}}}
    model = ScriptedModel(["Three.", call("Sum", n=3)])
    assert create_agent(model, response_format=schema).invoke("Go")["step_count"] == 2


def test_calls_past_the_limit_are_not_run_and_the_last_one_allows_an_answer():
    def run(width):
        model = ScriptedModel([[call("add", a=n, b=1) for n in range(width)], "Done."])
        return create_agent(model, [add], limits=Limits(max_tool_calls=2)).invoke("Go")

    assert run(2)["stop_reason"] == "done"
    assert [result.status for result in results(run(3))] == ["success", "success", "error"]


def test_the_standard_loop_ends_cleanly_from_a_limit_of_three():
    rows = sweep(recursion_limit="2..3", scenarios=["never_stops"])
    assert [row.outcome for row in rows if row.subject == "glassloop"] == ["crashed", "wrapped_up"]


def test_a_stored_counter_eats_into_the_next_turn():
    model = ScriptedModel([call("add", a=1, b=1), "Two."], loop=True)
    graph = subjects.counter(model, [add], 3).copy({"checkpointer": InMemorySaver()})
    first, second = (graph.invoke({"messages": "Go"}, THREAD)["messages"][-1] for _ in range(2))
    assert first.text == "Two."
    assert second.tool_calls
