import csv
import sys
from contextlib import suppress
from functools import partial

import pytest
from kit import THREAD, add, runaway
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from matplotlib.colors import to_rgba
from matplotlib.image import imread

from glassloop import GlassloopError, Limits, UsageError, create_agent, sweep
from glassloop.experiments import subjects
from glassloop.experiments.plots import LOOKS

quick = partial(sweep, recursion_limit=5, scenarios=["done"])


def one(rows, **wanted):
    (row,) = [r for r in rows if all(getattr(r, key) == value for key, value in wanted.items())]
    return row


def counts(row):
    return row.outcome, row.model_calls, row.tool_calls, row.supersteps


@pytest.fixture(scope="module")
def rows():
    return sweep(recursion_limit="5,6,12")


def test_there_is_a_row_for_each_scenario_subject_and_limit(rows):
    assert (
        len({(row.scenario, row.subject, row.recursion_limit) for row in rows}) == len(rows) == 60
    )


def test_glassloop_always_answers_and_leaves_a_valid_thread(rows):
    ours = [row for row in rows if row.subject == "glassloop"]
    assert all(row.got_answer and row.valid_thread and not row.error for row in ours)


@pytest.mark.parametrize("subject", ["glassloop", "plain", "counter", "prebuilt"])
def test_the_counts_of_a_finished_run(rows, subject):
    at = partial(one, rows, subject=subject, recursion_limit=12)
    assert counts(at(scenario="done")) == counts(at(scenario="nested")) == ("answered", 4, 3, 7)
    assert counts(at(scenario="parallel")) == ("answered", 4, 9, 7)


@pytest.mark.parametrize("limit", [5, 6])
def test_a_crash_is_reported_as_a_real_checkpointer_stores_it(rows, limit):
    graph = subjects.plain(runaway(), [add]).copy({"checkpointer": InMemorySaver()})
    with suppress(GraphRecursionError):
        graph.invoke({"messages": "Go"}, {**THREAD, "recursion_limit": limit})
    last = graph.get_state(THREAD).values["messages"][-1]
    row = one(rows, scenario="never_stops", subject="plain", recursion_limit=limit)
    assert row.valid_thread == (last.type == "tool")
    assert (row.outcome, row.got_answer, row.supersteps) == ("crashed", False, limit)
    assert row.error.startswith("GraphRecursionError")


def test_max_steps_reaches_each_subject_that_takes_it():
    rows = sweep(max_steps=7, scenarios=["never_stops", "repeats"])
    at = partial(one, rows, scenario="never_stops")
    assert counts(at(subject="glassloop")) == ("wrapped_up", 8, 7, 16)
    assert counts(at(subject="counter")) == ("stopped", 7, 6, 13)
    assert counts(at(subject="prebuilt"))[:3] == ("stopped", 7, 7)
    assert (at(subject="plain").outcome, at(subject="plain").error) == ("runaway", None)
    assert one(rows, scenario="repeats", subject="glassloop").stop_reason == "repeating"


def test_both_limits_give_every_pair(tmp_path):
    rows = quick(recursion_limit=[9, 5], max_steps="2,4")
    rows.plot(tmp_path / "s.svg")
    assert "glassloop, max_steps=4" in (tmp_path / "s.svg").read_text(encoding="utf-8")
    assert [(r.recursion_limit, r.max_steps) for r in rows if r.subject == "plain"] == [
        *((5, 2), (5, 4), (9, 2), (9, 4))
    ]
    tight, roomy = rows.tables()
    assert "max_steps=2" in tight.title
    assert "| done | glassloop | 9 | 5 |" in str(roomy)


def test_each_on_limit_mode_has_its_outcome():
    outcomes = {"wrap_up": "wrapped_up", "stop": "stopped", "raise": "crashed", "ask": "paused"}
    rows = quick(graphs={m: partial(create_agent, limits=Limits(on_limit=m)) for m in outcomes})
    assert {mode: one(rows, subject=mode).outcome for mode in outcomes} == outcomes
    assert one(rows, subject="raise").valid_thread


def test_an_error_that_no_limit_explains_is_shown():
    rows = quick(graphs={"mine": partial(create_agent, pre_model_hook=lambda _: 1 / 0)})
    assert rows.notes() == ["mine crashed with ZeroDivisionError: division by zero"]


def test_without_the_extras_the_prebuilt_is_left_out_and_a_plot_says_how(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "langchain", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    rows = quick()
    assert [row.subject for row in rows] == ["glassloop", "plain", "counter"]
    with pytest.raises(GlassloopError, match=r"glassloop\[draw\]"):
        rows.plot(tmp_path / "s.png")


def test_each_row_is_on_disk_when_it_is_reported(tmp_path):
    out, seen = tmp_path / "s.csv", []

    def progress(rows, total):
        seen.append((len(rows), total, len(out.read_text().splitlines()) if rows else 0))

    quick(out=out, progress=progress)
    assert seen == [(0, 4, 0), (1, 4, 2), (2, 4, 3), (3, 4, 4), (4, 4, 5)]


def test_a_formula_stays_text(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1", "\n=1"]
    quick(graphs=dict.fromkeys([*names, 'a, "b"'], create_agent), out=tmp_path / "s.csv")
    with open(tmp_path / "s.csv", encoding="utf-8", newline="") as file:
        cells = [row["subject"] for row in csv.DictReader(file)][4:]
    assert cells == [*(f"'{name}" for name in names), 'a, "b"']


def test_the_plot_is_opaque_and_shows_just_the_outcomes_that_came(rows, tmp_path):
    rows.plot(tmp_path / "s.png")
    pixels = imread(tmp_path / "s.png")
    assert pixels[..., 3].min() == 1
    shown = {
        name
        for name, look in LOOKS.items()
        if (abs(pixels - to_rgba(look.fill)).max(axis=2) < 0.002).mean() > 0.003
    }
    assert (
        shown == {row.outcome for row in rows} == {"answered", "wrapped_up", "stopped", "crashed"}
    )


def test_a_name_stays_text_in_the_plot(tmp_path):
    quick(graphs={r"$\oops$ <script>": create_agent}).plot(tmp_path / "s.svg")
    assert r"$\oops$ &lt;script&gt;" in (tmp_path / "s.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recursion_limit": "12..4"}, "Write 4..12"),
        *(({"recursion_limit": text}, "no range") for text in ["", "4-12", "4..", "a", "4,,5"]),
        ({"recursion_limit": "1..999999999"}, "1 to 100 values"),
        ({"recursion_limit": []}, "1 to 100 values"),
        *(({"max_steps": value}, "whole number") for value in [0, "0..3", 2.5, [True], 10**6]),
        ({"scenarios": ["forever"]}, "never_stops"),
        ({"graphs": [create_agent]}, "names with their functions"),
        ({"graphs": {"mine": 3}}, "builds no graph"),
    ],
)
def test_bad_input_is_refused_and_overwrites_nothing(options, message, tmp_path):
    out = tmp_path / "s.csv"
    out.write_text("earlier")
    with pytest.raises(UsageError, match=message):
        quick(**options, out=out)
    assert out.read_text() == "earlier"
