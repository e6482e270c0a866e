"""Sweeps over a supervisor and its worker: by agent, by budget, and with reused replies."""

import csv
import json

import pytest
from kit import THREAD, add, call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from glassloop import (
    Limits,
    ScriptedModel,
    UsageError,
    as_node,
    as_tool,
    create_agent,
    reliable,
    sweep_questions,
    sweep_stored,
)

USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


def scripted():
    """The boss hands the question on. For the worker, it is the number of rounds to make."""

    def reply(messages):
        system, question = messages[0].text, messages[1].text
        done = sum(message.type == "tool" for message in messages)
        if messages[-1].type == "human" and done:  # the wrap-up
            return AIMessage("So far.", usage_metadata=USAGE)
        if done == (1 if system == "Lead." else int(question)):
            return AIMessage("Done.", usage_metadata=USAGE)
        made = call("worker", task=question) if system == "Lead." else call("add", a=done, b=1)
        calls = [{**made, "id": f"call_{len(model.inputs)}"}]
        return AIMessage("", tool_calls=calls, usage_metadata=USAGE)

    model = ScriptedModel([reply], loop=True)
    return model


def team(model, tools):
    worker = create_agent(model, tools, system_prompt="Work.", name="worker")
    return create_agent(model, [as_tool(worker)], system_prompt="Lead.", name="boss")


def pipeline(model, tools):
    worker = create_agent(model, tools, system_prompt="Work.", limits=Limits(max_steps=2))
    return StateGraph(MessagesState).add_node("work", as_node(worker)).add_edge(START, "work")


def stored(build, question):
    graph = build(scripted(), [add])
    graph = graph.compile() if isinstance(graph, StateGraph) else graph
    graph.copy({"checkpointer": (saver := InMemorySaver())}).invoke({"messages": question}, THREAD)
    return saver


def told(row):
    return [(turn.agent, turn.steps, turn.tokens, turn.stop_reason) for turn in row.agents]


def test_one_agents_limit_is_varied_and_each_agent_is_reported(tmp_path):
    out = tmp_path / "rows.csv"
    rows = sweep_questions(
        scripted(), [add], ["2"], build=team, agent="worker", max_steps="1,3", out=out
    )
    assert told(rows[0]) == [("boss", 2, 20, "done"), ("worker", 1, 20, "max_steps")]
    assert told(rows[1]) == [("boss", 2, 20, "done"), ("worker", 3, 30, "done")]
    assert [row.outcome for row in rows] == ["wrapped_up", "answered"]
    assert "| max_steps=1 | worker | 1 | 1.0 | 1 | 20 | max_steps 1 |" in str(rows.tables()[1])
    first = next(csv.DictReader(out.read_text(encoding="utf-8").splitlines()))
    assert json.loads(first["agents"])[1]["stop_reason"] == "max_steps"


def test_a_limit_inside_a_plain_graph_shows_in_the_outcome():
    rows = sweep_questions(scripted(), [add], ["1", "5"], build=pipeline, recursion_limit=20)
    assert [(r.outcome, r.stop_reason) for r in rows] == [
        ("answered", None),
        ("wrapped_up", "max_steps"),
    ]
    assert told(rows[1]) == [("work", 2, 30, "max_steps")]


@pytest.mark.parametrize(
    "budget", ["max_steps=1..6", "max_tool_calls=1..4", "max_total_tokens=10,11,30,31,40,41"]
)
def test_a_stored_sweep_of_the_budget_says_what_a_live_one_finds(budget):
    live = sweep_questions(scripted(), [add], ["2"], build=team, budget=budget)
    judged = sweep_stored(stored(team, "2"), budget=budget)
    fits = {(row.budget, row.agent) for row in judged if row.outcome == "fits"}
    assert fits == {(r.budget, t.agent) for r in live for t in r.agents if t.stop_reason == "done"}
    assert (live[0].stop_reason, live[-1].outcome) == ("budget", "answered")
    assert str(live.least_limit().setting).startswith("budget max_")


def test_a_stored_sweep_sees_each_agent(tmp_path):
    saver = stored(team, "3")
    rows = sweep_stored(saver, max_steps="2,4")
    assert [(r.agent, r.steps, r.tokens, r.outcome) for r in rows if r.max_steps == 2] == [
        ("boss", 2, 20, "fits"),
        ("worker", 4, 40, "cut_off"),
    ]
    assert [cut.cut_off for cut in rows.by_agent()["worker"].by_limit()] == [1, 0]
    assert "| worker | max_steps=2 | 100.0% |" in str(rows.tables()[-1])
    rows.plot(tmp_path / "p.svg")
    assert "worker: max_steps=2" in (tmp_path / "p.svg").read_text(encoding="utf-8")
    assert sweep_stored(saver, agent="worker").steps() == {4: 1}
    assert {(r.agent, r.stop_reason) for r in sweep_stored(stored(pipeline, "5"))} == {
        ("work", "max_steps")
    }


def test_an_agent_that_handed_off_has_ended():
    def transfer() -> Command:
        """Hand over."""
        return Command(goto="second", graph=Command.PARENT)

    def swarm(*_):
        first = create_agent(ScriptedModel([call("transfer")]), [transfer], name="first")
        graph = StateGraph(MessagesState).add_edge(START, "first")
        graph.add_node("first", first, destinations=("second",))
        return graph.add_node("second", create_agent(ScriptedModel(["Done."]), name="second"))

    (row,) = sweep_questions(scripted(), [], ["Go"], build=swarm, agent="first", max_steps=2)
    endings = [("first", "handed off"), ("second", "done")]
    assert (row.outcome, [(t.agent, t.stop_reason) for t in row.agents]) == ("answered", endings)
    rows = sweep_stored(stored(swarm, "Go"), max_steps=2)
    assert [(r.agent, r.stop_reason, r.outcome) for r in rows] == [(*e, "fits") for e in endings]


def test_reused_replies_give_the_same_rows_for_fewer_calls():
    def run(**options):
        model = scripted()
        rows = sweep_questions(
            model, [add], ["1", "4"], system_prompt="Work.", max_steps="1..8", **options
        )
        return rows, [(r.outcome, r.model_calls, r.tokens, r.answer) for r in rows], model.inputs

    (_, fresh, all_calls), (rows, reused, calls) = run(), run(reuse_replies=True)
    assert reused == fresh
    assert len(calls) == (2 + 1) + (5 + 4)  # each question's steps, and a wrap-up for each cut
    assert f"{len(calls)} model calls were made in place of {len(all_calls)}" in rows.notes()[0]


def test_the_cost_counts_every_agent_and_each_reused_reply():
    model = reliable(scripted(), price=(1000, 2000))
    rows = sweep_questions(
        model, [add], ["1"], build=team, agent="worker", max_steps="2,3", reuse_replies=True
    )
    assert [(row.reused, row.tokens) for row in rows] == [(0, 40), (4, 40)]
    assert [row.cost for row in rows] == pytest.approx([0.052, 0.052])
    assert "| 40 | $0.052 |" in str(rows.tables()[0])
    assert sweep_questions(scripted(), [add], ["0"], system_prompt="Work.")[0].cost is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"build": team, "agent": "wroker"}, "worker"),
        ({"build": pipeline, "agent": "boss"}, "No agent named 'boss' ran .* work"),
        ({"build": team, "agent": "worker", "budget": "max_steps=3"}, "Give max_steps too"),
        ({"build": team}, "name the agent"),
        ({"budget": "5000"}, "one amount and its values"),
        ({"budget": {"max_steps": 1, "max_tool_calls": 1}}, "one amount and its values"),
        ({"budget": "tokens=5000"}, "max_total_tokens"),
        ({"budget": "max_steps=0"}, "from 1 to 10,000"),
    ],
)
def test_a_mistake_is_named(options, words):
    with pytest.raises(UsageError, match=words):
        sweep_questions(scripted(), [add], ["1"], **options)
