"""What a router says is what happens. The models are scripted."""

from typing import Literal

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, MessagesState
from langgraph.prebuilt import ToolRuntime, tools_condition
from langgraph.types import Command, Send
from pydantic import BaseModel

from glassloop import (
    Limits,
    ScriptedModel,
    UsageError,
    build_graph,
    create_agent,
    final_answer,
    route_agent,
)

ADD = call("add", a=1, b=2)


class Sum(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("model", "options", "said", "reason"),
    [
        (lambda: ScriptedModel([ADD, "3."]), {}, ["tools", END], "done"),
        (runaway, {"limits": Limits(2)}, ["tools", "tools", "guard"], "max_steps"),
        (runaway, {"limits": Limits(max_tool_calls=1)}, ["tools", "guard"], "max_tool_calls"),
        (
            lambda: ScriptedModel(["Three.", call("Sum", total=3)]),
            {"response_format": Sum},
            ["agent", END],
            "done",
        ),
    ],
)
def test_the_router_is_asked_once_a_visit_and_obeyed(run, model, options, said, reason):
    seen, visited = [], []

    def spy(state):
        seen.append(route_agent(state))
        return seen[-1]

    graph = build_graph(model(), [add], **options).replace_router(spy)
    for node in ("agent", "tools", "guard", END):
        graph.insert_before(node, f"to {node}", lambda _, node=node: visited.append(node))
    state = run(graph.compile(), "Go.")
    assert seen == said
    assert [node for node in visited[1:] if node != "agent"] == [
        *(route for route in said if route not in ("agent", END)),
        END,
    ]
    assert visited.count("agent") == len(said)
    assert state["stop_reason"] == reason


def test_a_router_that_names_the_guard_decides_at_a_limit_too(run):
    def route(state) -> Literal["tools", "guard", "escalate", "__end__"]:
        return "escalate" if route_agent(state) == "guard" else route_agent(state)

    model = runaway()
    graph = build_graph(model, [add], limits=Limits(2))
    graph.add_node("escalate", lambda _: {"messages": [("ai", "A person will answer.")]})
    state = run(graph.add_edge("escalate", END).replace_router(route).compile(), "Go.")
    assert (final_answer(state), state["stop_reason"]) == ("A person will answer.", "max_steps")
    assert len(model.inputs) == 2
    assert_valid(state["messages"])


def test_a_router_that_is_written_for_replies_alone_still_meets_the_guard(run):
    graph = build_graph(runaway(), [add], limits=Limits(2)).replace_router(tools_condition)
    state = run(graph.compile(), "Go.")
    assert (final_answer(state), state["stop_reason"]) == ("The best so far.", "max_steps")


def test_a_router_that_is_overruled_at_a_limit_is_told_so():
    graph = build_graph(ScriptedModel(["No."], loop=True), limits=Limits(2))
    graph.add_node("critic", lambda _: {"messages": [("user", "Again.")]})
    graph.add_edge("critic", "agent").replace_router(lambda _: "critic", ["critic", END])
    with pytest.warns(UserWarning, match="gave 'critic', but the run goes to the guard"):
        assert graph.compile().invoke("Go.")["stop_reason"] == "max_steps"


@pytest.mark.parametrize(("written", "reason"), [("off_topic", "off_topic"), (None, "stopped")])
def test_a_router_that_goes_to_the_guard_keeps_its_own_reason(run, written, reason):
    graph = build_graph(runaway(), [add])
    graph.insert_after("agent", "check", lambda _: {"stop_reason": written})
    state = run(graph.replace_router(lambda _: "guard", ["guard"]).compile(), "Go.")
    assert state["stop_reason"] == reason
    assert [result.status for result in results(state)] == ["error"]
    assert_valid(state["messages"])


@pytest.mark.parametrize(
    "output",
    [
        lambda _: None,
        lambda _: "Sorry.",
        lambda _: {"messages": [AIMessage("", tool_calls=[{**ADD, "id": "more"}])]},
        lambda _: {"messages": [ToolMessage("stray", tool_call_id="none")]},
        lambda state: {"messages": [RemoveMessage(state["messages"][2].id)]},
        lambda _: Command(goto="agent"),
        lambda _: Command(goto="tools", update={"messages": [("ai", "Again.")]}),
    ],
)
def test_the_thread_is_valid_whatever_a_replaced_guard_returns(run, output):
    reasons, model = [], runaway()

    def guard(state):
        reasons.append(state["stop_reason"])
        return output(state)

    graph = build_graph(model, [add], limits=Limits(max_tool_calls=1))
    state = run(graph.replace_node("guard", guard).compile(), "Go.")
    assert reasons == [state["stop_reason"]] == ["max_tool_calls"]
    assert len(model.inputs) == 2
    assert_valid(state["messages"])


def test_a_replaced_guard_gives_the_answer_and_may_rename_the_reason(run):
    graph = build_graph(runaway(), [add], limits=Limits(1))
    graph.replace_node("guard", lambda _: {"messages": [("ai", "Later.")], "stop_reason": "busy"})
    state = run(graph.compile(), "Go.")
    assert (final_answer(state), state["stop_reason"]) == ("Later.", "busy")


def to_desk(runtime: ToolRuntime) -> Command:
    """Pass the customer on."""
    done = ToolMessage("Passed on.", tool_call_id=runtime.tool_call_id)
    return Command(goto="desk", update={"messages": [done]})


@pytest.mark.parametrize("calls", [[call("to_desk")], [ADD, call("to_desk"), ADD]])
def test_a_tools_goto_leads_there_and_not_also_to_the_model(run, calls):
    model, seen = ScriptedModel([calls]), []

    def desk(state):
        seen.append(len(results(state)))
        return {"messages": [("ai", "The desk here.")]}

    graph = build_graph(model, [add, to_desk]).add_node("desk", desk)
    state = run(graph.compile(InMemorySaver()), "Go.", THREAD)
    assert seen == [len(calls)]
    assert (final_answer(state), state["stop_reason"]) == ("The desk here.", "done")
    assert_valid(state["messages"])


@pytest.mark.parametrize(
    ("limits", "config", "reason"),
    [
        (Limits(max_seconds=0.05), {}, "max_seconds"),
        (Limits(), {"recursion_limit": 20}, "recursion_limit"),
    ],
)
def test_a_loop_that_bypasses_the_agent_ends_at_the_guard(run, limits, config, reason):
    graph = build_graph(ScriptedModel(["Draft.", "The best so far."]), limits=limits)
    graph.add_node("polish", lambda _: None).add_node("judge", lambda _: None)
    graph.add_edge("polish", "judge").add_edge("judge", "polish")
    state = run(graph.replace_router(lambda _: "polish", ["polish"]).compile(), "Go.", config)
    assert (final_answer(state), state["stop_reason"]) == ("The best so far.", reason)


def test_so_does_a_loop_of_sends(run):
    graph = build_graph(ScriptedModel(["Draft.", "The best so far."]))
    graph.add_node("polish", lambda _: None)
    graph.add_conditional_edges("polish", lambda _: [Send("polish", {})], ["polish"])
    agent = graph.replace_router(lambda _: "polish", ["polish"]).compile()
    assert run(agent, "Go.", {"recursion_limit": 12})["stop_reason"] == "recursion_limit"


@pytest.mark.parametrize("limit", [11, 12])
def test_a_loop_on_the_way_to_the_end_is_left_though_the_guard_passes_it_too(run, limit):
    graph = build_graph(ScriptedModel(["Draft.", "The best so far."]))
    graph.insert_before(END, "polish", lambda _: Command(goto="polish"))
    state = run(graph.compile(), "Go.", {"recursion_limit": limit})
    assert state["stop_reason"] == "recursion_limit"
    assert_valid(state["messages"])


def graph():
    return build_graph(ScriptedModel([ADD], loop=True), [add])


@pytest.mark.parametrize(
    ("mistake", "nearest"),
    [
        (lambda: graph().insert_before("tool", "x", print), "tools"),
        (lambda: graph().insert_after("agnet", "x", print), "agent"),
        (lambda: graph().replace_node("gaurd", print), "guard"),
        (lambda: graph().replace_router(route_agent, ["tolls", END]).compile(), "tools"),
        (lambda: graph().replace_router(lambda _: "tolls").compile().invoke("Go."), "tools"),
        (lambda: graph().compile(interrupt_before=["toosl"]), "tools"),
        (lambda: create_agent(runaway(), [add], approve=["ad"]), "add"),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest(mistake, nearest):
    with pytest.raises(UsageError, match=f"Did you mean '{nearest}'"):
        mistake()


@pytest.mark.parametrize("option", [{"tool_timeout": {"ad": 1}}, {"repeatable": ["ad"]}])
def test_an_unknown_tool_in_the_limits_is_warned_of(option):
    with pytest.warns(UserWarning, match="Did you mean 'add'") as caught:
        create_agent(runaway(), [add], limits=Limits(**option))
    assert caught[0].filename == __file__


class Chat(BaseModel):
    messages: list


@pytest.mark.parametrize("schema", [MessagesState, Chat])
def test_a_router_that_is_annotated_with_a_smaller_state_sees_the_limit(run, schema):
    seen = []

    def spy(state: schema):
        seen.append(route_agent(state))
        return seen[-1]

    run(build_graph(runaway(), [add], limits=Limits(2)).replace_router(spy).compile(), "Go.")
    assert seen == ["tools", "tools", "guard"]


def with_a_desk(at_limit):
    def route(state):
        return at_limit(state) if (way := route_agent(state)) == "guard" else way

    graph = build_graph(runaway(), [add], limits=Limits(1))
    graph.add_node("desk", lambda _: {"messages": [("ai", "The desk here.")]})
    return graph.replace_router(route, ["tools", "guard", "desk", END]).compile()


@pytest.mark.parametrize("at_limit", [lambda _: ["desk"], lambda state: Send("desk", state)])
def test_at_a_limit_a_list_or_a_send_is_followed(run, at_limit):
    state = run(with_a_desk(at_limit), "Go.")
    assert (final_answer(state), state["stop_reason"]) == ("The desk here.", "max_steps")


@pytest.mark.parametrize(
    ("at_limit", "named"),
    [(lambda _: END, END), (lambda _: "dsek", "dsek"), (lambda state: state["nope"], "KeyError")],
)
def test_a_router_that_names_the_guard_is_never_overruled_in_silence(run, at_limit, named):
    with pytest.warns(UserWarning, match=f"the router gave '?{named}"):
        assert final_answer(run(with_a_desk(at_limit), "Go.")) == "The best so far."


@pytest.mark.parametrize("beside", [[], [ADD]])
def test_a_tools_detour_ends_cleanly_under_any_recursion_limit(beside):
    def detour(runtime: ToolRuntime) -> Command:
        """Go by the desk."""
        result = ToolMessage("On my way.", tool_call_id=runtime.tool_call_id)
        return Command(goto="desk", update={"messages": [result]})

    model = ScriptedModel([[*beside, call("detour")]], loop=True)
    graph = build_graph(model, [add, detour], limits=Limits(on_limit="stop", max_repeats=None))
    agent = graph.add_node("desk", lambda _: None).add_edge("desk", "agent").compile()
    for limit in range(3, 16):
        assert agent.invoke("Go.", {"recursion_limit": limit})["stop_reason"] == "recursion_limit"


def test_an_undeclared_loop_ends_at_the_guard(run):
    graph = build_graph(runaway(), [add], limits=Limits(on_limit="stop"))
    graph.insert_after("tools", "poll", lambda _: Command(goto="poll"))
    state = run(graph.compile(), "Go.", {"recursion_limit": 12})
    assert (state["stop_reason"], state["step_count"]) == ("recursion_limit", 1)
