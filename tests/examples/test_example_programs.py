"""The programs in examples/, with scripted models and, for the wire, a real one."""

import itertools
import runpy
import sys
from pathlib import Path

import pytest
from fake_ollama import FakeOllama
from kit import THREAD, add, assert_valid, call, results, runaway
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command

from glassloop import (
    AgentGraph,
    AgentNode,
    Budget,
    GuardNode,
    Limits,
    ScriptedModel,
    ToolsNode,
    create_agent,
    final_answer,
    format_trace,
    route_agent,
    route_guard,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
PRODUCT = call("calculator", expression="17 * 23")


def build(name, *args, **kwargs):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["build"](*args, **kwargs)


def test_the_critic_sends_a_poor_answer_back(run):
    model = ScriptedModel(["Quite a lot.", PRODUCT, "It is 391."])
    state = run(build("critic", model), "What is 17 times 23?")
    assert "no figure" in model.inputs[1][-1].text
    assert (final_answer(state), state["step_count"]) == ("It is 391.", 3)
    assert state["stop_reason"] == "done"


def test_a_critic_that_is_never_content_meets_the_guard(run):
    state = run(build("critic", ScriptedModel(["A lot."], loop=True)), "How many?")
    assert (state["stop_reason"], state["step_count"]) == ("max_steps", 6)


@pytest.mark.parametrize(("desk", "tool"), [("maths", "calculator"), ("clock", "current_time")])
def test_the_router_picks_one_specialist(run, desk, tool):
    model = ScriptedModel([call("Choice", desk=desk), "An answer."])
    state = run(build("router", model), {"messages": [("user", "A question")]})
    assert model.offered[1:] == [[tool]]
    assert [(m.name, m.text) for m in state["messages"]] == [
        (None, "A question"),
        (desk, "An answer."),
    ]


def test_the_router_says_what_it_can_do_when_the_model_will_not_choose(run):
    model = ScriptedModel([call("Choice", desk="poetry")], loop=True)
    state = run(build("router", model), {"messages": [("user", "A poem")]})
    assert final_answer(state).startswith("I can help with")


def test_map_reduce_works_on_each_question_and_sums_up(run):
    def reply(sent):
        if sent[0].type == "system":
            return f"{len(sent[-1].text.splitlines())} findings."
        asked = sent[-1].type == "human"
        return call("calculator", expression=sent[-1].text) if asked else f"= {sent[-1].text}"

    graph = build("map_reduce", ScriptedModel([reply], loop=True))
    state = run(graph, {"questions": ["2 + 2", "3 * 3", "10 - 1"]})
    assert state["findings"] == ["2 + 2 = 4", "3 * 3 = 9", "10 - 1 = 9"]
    assert state["summary"] == "3 findings."


def test_the_supervisor_sees_only_its_colleagues_answers(run):
    script = [call("maths", task="17 times 23"), PRODUCT, lambda sent: f"I get {sent[-1].text}."]
    model = ScriptedModel([*script, "391."])
    state = run(build("supervisor", model), "What is 17 times 23?")
    assert model.offered == [["maths", "clock"], ["calculator"], ["calculator"], ["maths", "clock"]]
    assert [result.text for result in results(state)] == ["I get 391."]


def test_the_supervisor_and_its_colleagues_share_one_budget(run):
    def reply(sent):
        if sent[0].type == "system":
            return [call("maths", task="17 times 23"), call("clock", task="The time")]
        return PRODUCT if "17" in sent[0].text else call("current_time")

    budget = Budget(max_steps=6)
    agent = build("supervisor", ScriptedModel([reply], loop=True))
    state = run(agent, "Go.", {"configurable": {"budget": budget}})
    assert (state["stop_reason"], budget.spent.steps) == ("budget", 6)
    assert set(budget.by_agent) == {"supervisor", "maths", "clock"}
    assert_valid(state["messages"])


def fail() -> str:
    """Always fails."""
    raise OSError("out of order")


def from_the_parts(model, tools, limits, checkpointer):
    agent, graph = AgentNode(model, tools, limits=limits), AgentGraph()
    graph.add_node("agent", agent).add_node("guard", GuardNode(agent))
    graph.add_node("tools", ToolsNode(tools, limits=limits))
    graph.add_edge(START, "agent").add_edge("tools", "agent")
    graph.add_conditional_edges("agent", route_agent).add_conditional_edges("guard", route_guard)
    return graph.compile(checkpointer=checkpointer)


def scripted(*replies):
    return lambda: ScriptedModel(replies, loop=True)


@pytest.mark.parametrize(
    ("make_model", "limits", "config", "reason"),
    [
        (scripted([call("add", a=1, b=2), call("fail"), call("x")], "3"), Limits(), {}, "done"),
        (scripted(call("add", a=1, b=2)), Limits(), {}, "repeating"),
        (runaway, Limits(max_steps=3), {}, "max_steps"),
        (runaway, Limits(max_tool_calls=2, on_limit="stop"), {}, "max_tool_calls"),
        (runaway, Limits(), {"recursion_limit": 4}, "recursion_limit"),
        (runaway, Limits(), {"recursion_limit": 9}, "recursion_limit"),
        (runaway, Limits(max_steps=2, on_limit="ask"), {}, "max_steps"),
    ],
)
def test_the_agent_from_the_parts_behaves_as_create_agent(run, make_model, limits, config, reason):
    def two_turns(make_agent):
        model = make_model()
        agent = make_agent(model, [add, fail], limits=limits, checkpointer=InMemorySaver())
        seen = []
        for question in ("First", "Second"):
            state, answers = run(agent, question, THREAD | config), iter([1, False])
            while "__interrupt__" in state:
                state = run(agent, Command(resume=next(answers)), THREAD | config)
            assert_valid(state["messages"])
            assert state["stop_reason"] == reason
            seen.append((format_trace(state), state["step_count"]))
        path = [snapshot.next for snapshot in agent.get_state_history(THREAD)]
        return seen, path, model.offered, [format_trace(sent) for sent in model.inputs]

    assert two_turns(from_the_parts) == two_turns(create_agent)


def main(name, model, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--model", model, "What is 2 + 2?"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["critic", "router", "map_reduce", "supervisor"])
def test_takes_a_model_and_a_question_from_the_command_line(name, monkeypatch, capsys):
    def reply(body):
        return '{"desk": "maths"}' if body.get("format") else "It is 4."

    with FakeOllama(itertools.repeat(reply)) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        printed = main(name, "scripted", monkeypatch, capsys)
    assert "What is 2 + 2?" in printed
    assert printed.endswith("It is 4.\n")
    assert {chat["model"] for chat in server.chats} == {"scripted"}


def test_the_new_file_keeps_its_thread(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    with FakeOllama(["It is 4.", "Still 4."]) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        printed = [main("by_hand", "scripted", monkeypatch, capsys) for _ in range(2)]
    assert printed == ["It is 4.\n", "Still 4.\n"]
    assert "It is 4." in [message["content"] for message in server.chats[1]["messages"]]


@pytest.mark.ollama
def test_the_router_ends_with_an_answer_on_a_real_model(real_ollama, monkeypatch, capsys):
    first, *_, last = main("router", real_ollama, monkeypatch, capsys).splitlines()
    assert first.split() in (["desk", "maths"], ["desk", "clock"])
    assert last.startswith("answer")
