"""Any rewiring keeps the limits and a valid thread. The models are scripted."""

import threading
from typing import Literal

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from glassloop import (
    AgentGraph,
    AgentNode,
    Limits,
    ScriptedModel,
    ToolsNode,
    UsageError,
    build_graph,
    final_answer,
    replay,
    route_agent,
)


def two_calls():
    return ScriptedModel([[call("add", a=1, b=2), call("add", a=3, b=4)], "3 and 7"], loop=True)


def nothing(state):
    return None


def path(agent, input="go"):
    return [node for update in agent.stream(input) for node in update]


def edges(agent):
    return {(edge.source, edge.target) for edge in agent.get_graph().edges}


def tutorial_tools(state: MessagesState):
    calls = state["messages"][-1].tool_calls
    return {"messages": [ToolMessage(str(add(**c["args"])), tool_call_id=c["id"]) for c in calls]}


@pytest.mark.parametrize(
    ("insert", "node", "expected"),
    [
        ("insert_after", START, "x agent tools tools agent"),
        ("insert_before", "agent", "x agent tools tools x agent"),
        ("insert_after", "agent", "agent x tools tools agent x"),
        ("insert_before", "tools", "agent x tools tools agent"),
        ("insert_after", "tools", "agent tools tools x agent"),
        ("insert_before", END, "agent tools tools agent x"),
    ],
)
def test_where_an_inserted_node_runs(insert, node, expected):
    graph = getattr(build_graph(two_calls(), [add]), insert)(node, "x", nothing)
    assert path(graph.compile()) == expected.split()


def test_a_node_after_the_tools_sees_the_whole_round(run):
    seen = []
    graph = build_graph(two_calls(), [add])
    graph.insert_after(
        "tools", "log", lambda state: seen.append([r.content for r in results(state)])
    )
    assert run(graph.compile(), "go")["stop_reason"] == "done"
    assert seen == [["3", "7"]]


def test_the_way_to_the_guard_skips_nodes_after_the_agent():
    reasons = []
    graph = build_graph(runaway(), [add], limits=Limits(max_steps=1))
    graph.insert_after("agent", "check", nothing).insert_before("guard", "alarm", nothing)
    graph.insert_after("guard", "notify", lambda state: reasons.append(state["stop_reason"]))
    to_the_guard = ["agent", "check", "tools", "agent", "alarm", "guard"]
    assert path(graph.compile()) == [*to_the_guard, "check", "notify"]  # the wrap-up is checked
    assert reasons == ["max_steps"]


def with_critic(graph):
    graph.add_node("critic", lambda state: {"messages": [("user", "Try again.")]})
    graph.add_edge("critic", "agent")
    return graph.replace_router(
        lambda state: "tools" if state["messages"][-1].tool_calls else "critic"
    )


def with_undeclared_goto(graph):
    graph.add_node("critic", lambda state: Command(goto="agent"))
    return graph.replace_router(
        lambda state: "tools" if state["messages"][-1].tool_calls else "critic"
    )


def with_a_way_back_from_the_end(graph):
    def again(state) -> Command[Literal["agent"]]:
        return Command(goto="agent")

    return graph.insert_before(END, "again", again)


def everywhere(graph):
    for node in ("agent", "tools", "guard"):
        graph.insert_before(node, f"before_{node}", nothing).insert_after(
            node, f"after_{node}", nothing
        )
    return graph.insert_after(START, "first", nothing).insert_before(END, "last", nothing)


REWIRINGS = {
    "everywhere": everywhere,
    "critic": with_critic,
    "goto": with_undeclared_goto,
    "way back": with_a_way_back_from_the_end,
    "tools": lambda graph: graph.replace_node("tools", tutorial_tools),
    "ToolNode": lambda graph: graph.replace_node("tools", ToolNode([add])),
    "router": lambda graph: graph.replace_router(tools_condition),
    "always tools": lambda graph: graph.replace_router(lambda state: "tools"),
    "side branch": lambda graph: graph.add_node("log", nothing).add_edge("agent", "log"),
}


@pytest.mark.parametrize("rewiring", REWIRINGS)
def test_the_limits_hold(run, rewiring):
    graph = REWIRINGS[rewiring](build_graph(runaway(), [add], limits=Limits(max_steps=3)))
    state = run(graph.compile(), "go")
    assert (state["stop_reason"], state["step_count"]) == ("max_steps", 3)
    assert [r.status for r in results(state)] == ["success"] * 3
    assert_valid(state["messages"])


@pytest.mark.parametrize("rewiring", REWIRINGS)
@pytest.mark.parametrize(
    "model", [runaway, lambda: ScriptedModel(["An answer."], loop=True)], ids=["calls", "text"]
)
def test_any_recursion_limit_ends_cleanly(rewiring, model):
    graph = REWIRINGS[rewiring](build_graph(model(), [add]))
    agent, least = graph.compile(), 4 + len(graph.nodes) - 3
    for limit in range(least, least + 9):
        state = agent.invoke("go", {"recursion_limit": limit})
        assert state["stop_reason"] in ("recursion_limit", "done")
        assert_valid(state["messages"])


def test_a_replacement_agent_node(run):
    model = runaway()
    bound = model.bind_tools([add])

    def chatbot(state: MessagesState):
        return {"messages": [bound.invoke(state["messages"])]}

    graph = build_graph(model, [add], limits=Limits(max_steps=2)).replace_node("agent", chatbot)
    state = run(graph.compile(), "go")
    assert (state["stop_reason"], len(results(state)), final_answer(state)) == (
        "max_steps",
        2,
        "The best so far.",
    )
    assert_valid(state["messages"])


@pytest.mark.parametrize(
    "output",
    [{"messages": ("ai", "Hi")}, Command(update={"messages": [AIMessage("Hi")]})],
    ids=["dict", "Command"],
)
def test_a_replacement_agent_node_that_answers(run, output):
    state = run(
        build_graph(two_calls(), [add]).replace_node("agent", lambda _: output).compile(), "go"
    )
    assert (final_answer(state), state["step_count"], state["stop_reason"]) == ("Hi", 1, "done")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_replacement_tool_node_gets_the_whole_state_once_a_round(run, is_async):
    seen = []

    def tools(state):
        seen.append(len(state["messages"]))
        return tutorial_tools(state)

    async def async_tools(state):
        return tools(state)

    graph = build_graph(two_calls(), [add]).replace_node(
        "tools", async_tools if is_async else tools
    )
    assert [r.content for r in results(run(graph.compile(), "go"))] == ["3", "7"]
    assert seen == [2]


@pytest.mark.parametrize("fault", ["raises", "forgets", "hangs"])
def test_a_replacement_tool_node_cannot_kill_the_run(run, fault):
    release = threading.Event()
    node = {
        "raises": lambda _: 1 / 0,
        "forgets": nothing,
        "hangs": lambda _: release.wait() and None,
    }[fault]
    limits = Limits(tool_timeout=0.02 if fault == "hangs" else 300)
    state = run(
        build_graph(two_calls(), [add], limits=limits).replace_node("tools", node).compile(), "go"
    )
    release.set()
    assert ([r.status for r in results(state)], state["stop_reason"]) == (["error"] * 2, "done")
    assert_valid(state["messages"])


def test_a_replacement_tool_node_is_shown_only_the_calls_that_may_run(run):
    graph = build_graph(two_calls(), [add], limits=Limits(max_tool_calls=1))
    state = run(graph.replace_node("tools", tutorial_tools).compile(), "go")
    assert [r.status for r in results(state)] == ["success", "error"]


def test_a_router_that_ends_early_leaves_no_call_open(run):
    state = run(build_graph(two_calls(), [add]).replace_router(lambda _: END).compile(), "go")
    assert (state["stop_reason"], ["not run" in r.content for r in results(state)]) == (
        "done",
        [True] * 2,
    )


def test_a_plain_edge_to_the_tools_still_runs_each_call_on_its_own(run):
    ran = []

    def step(n: int) -> int:
        """Pause at 1."""
        if n == 1:
            interrupt("ok?")
        ran.append(n)
        return n

    graph = build_graph(ScriptedModel([[call("step", n=0), call("step", n=1)], "ok"]), [step])
    graph.add_node("review", nothing).add_edge("review", "tools")
    graph.replace_router(lambda s: "review" if route_agent(s) == "tools" else END, ["review", END])
    agent = graph.compile(InMemorySaver())
    run(agent, "go", THREAD)
    assert run(agent, Command(resume=True), THREAD)["stop_reason"] == "done"
    assert ran == [0, 1]


def test_a_replacement_router_goes_through_inserted_nodes_under_another_node_name():
    graph = build_graph(two_calls(), [add], node_name="model").insert_before("tools", "x", nothing)
    agent = graph.replace_router(tools_condition).compile()
    assert path(agent) == ["model", "x", "tools", "tools", "model"]


def test_the_edges_are_true():
    assert edges(with_critic(build_graph(two_calls(), [add])).compile()) == {
        (START, "agent"),
        ("agent", "tools"),
        ("agent", "critic"),
        ("agent", "guard"),
        ("agent", END),
        ("critic", "agent"),
        ("tools", "agent"),
        ("guard", END),
    }
    asking = build_graph(two_calls(), [add], limits=Limits(on_limit="ask"), node_name="model")
    assert ("guard", "model") in edges(asking.compile())


def test_compiling_leaves_the_builder_as_it_was():
    graph = build_graph(two_calls(), [add])
    first = graph.compile()
    second = graph.insert_after("agent", "x", nothing).compile()
    assert ("x" in path(first), "x" in path(second)) == (False, True)
    assert path(second.builder.compile()) == path(second)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda g: g.insert_after("tool", "x", nothing), "'agent', 'tools', 'guard'"),
        (lambda g: g.insert_before("tool", "x", nothing), "'agent', 'tools', 'guard'"),
        (lambda g: g.replace_node("model", nothing), "'agent', 'tools', 'guard'"),
        (lambda g: g.insert_after("agent", "guard", nothing), "in use.*'agent', 'tools', 'guard'"),
        (lambda g: g.insert_after("agent", "x", "nothing"), "a function"),
        (lambda g: g.add_edge("tools", "critic").compile(), "'critic'.*'agent', 'tools', 'guard'"),
        (
            lambda g: g.replace_router(nothing, ["critic"]).compile(),
            "'critic'.*'agent', 'tools', 'guard'",
        ),
        (
            lambda g: g.replace_router(lambda _: "critic").compile().invoke("go"),
            "'critic'.*'tools'",
        ),
        (lambda g: g.add_node("second", AgentNode(two_calls())).compile(), "one loop"),
    ],
)
def test_a_mistake_lists_the_valid_names(mistake, words):
    with pytest.raises(UsageError, match=words):
        mistake(build_graph(two_calls(), [add]))


def test_an_agent_with_limits_needs_a_guard():
    graph = AgentGraph().add_node("agent", AgentNode(two_calls())).add_edge(START, "agent")
    with pytest.raises(UsageError, match="GuardNode"):
        graph.compile()


def counting(ran):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        ran.append(a)
        return a + b

    return add


def test_a_replacement_agents_goto_runs_each_call_once_and_within_the_limits(run):
    ran, model = [], runaway()

    def agent(state) -> Command[Literal["tools", "__end__"]]:
        reply = model.bind_tools([add]).invoke(state["messages"])
        return Command(update={"messages": [reply]}, goto="tools")

    graph = build_graph(model, [counting(ran)]).replace_node("agent", agent)
    assert run(graph.compile(), "go", {"recursion_limit": 7})["stop_reason"] == "recursion_limit"
    assert ran == [0, 1]


@pytest.mark.parametrize(
    ("goto", "calls", "steps"), [(END, 0, 1), ("agent", 0, 2), ("tools", 2, 2)]
)
@pytest.mark.parametrize("insert", [("insert_before", "tools"), ("insert_after", "agent")], ids=str)
def test_an_inserted_nodes_goto_replaces_its_edge(run, insert, goto, calls, steps):
    ran = []

    def review(state):
        return Command(goto=goto) if state["messages"][-1].tool_calls else None

    graph = getattr(build_graph(two_calls(), [counting(ran)]), insert[0])(
        insert[1], "review", review
    )
    state = run(graph.compile(), "go")
    assert (len(ran), state["step_count"], state["stop_reason"]) == (calls, steps, "done")
    assert_valid(state["messages"])


def test_a_router_after_the_tools_sees_the_whole_round(run):
    graph = build_graph(two_calls(), [add])
    graph.edges.remove(("tools", "agent"))
    graph.add_conditional_edges(
        "tools", lambda s: END if len(results(s)) == 2 else "agent", ["agent", END]
    )
    state = run(graph.compile(), "go")
    assert ([r.content for r in results(state)], state["step_count"]) == (["3", "7"], 1)


def test_calls_that_a_hook_adds_count_toward_the_limit(run):
    def more(state):
        reply = state["messages"][-1]
        extra = [{**call("add", a=9, b=n), "id": f"{reply.id}{n}"} for n in range(3)]
        return {"messages": [reply.model_copy(update={"tool_calls": [*reply.tool_calls, *extra]})]}

    ran = []
    graph = build_graph(
        runaway(), [counting(ran)], post_model_hook=more, limits=Limits(max_tool_calls=2)
    )
    assert (run(graph.compile(), "go")["stop_reason"], len(ran)) == ("max_tool_calls", 2)


def test_our_own_nodes_as_replacements_keep_the_graphs_limits():
    graph = build_graph(two_calls(), [add], limits=Limits(max_steps=2, tool_timeout=7))
    graph.replace_node("agent", AgentNode(runaway("Mine."), [add])).replace_node(
        "tools", ToolsNode([add])
    )
    state = graph.compile().invoke("go")
    assert (state["step_count"], final_answer(state)) == (2, "Mine.")
    assert graph.nodes["tools"].runnable.limits.tool_timeout == 7


def test_a_replacement_tool_node_that_raises_blames_no_single_call():
    state = (
        build_graph(two_calls(), [add])
        .replace_node("tools", lambda _: 1 / 0)
        .compile()
        .invoke("go")
    )
    assert all("unknown" in r.text and "ZeroDivisionError" in r.text for r in results(state))
    assert len(results(state)) == 2


def test_a_turn_that_ends_before_any_reply_has_no_answer():
    graph = build_graph(ScriptedModel(["Hello"]))
    graph.insert_after(
        START, "gate", lambda s: Command(goto=END) if len(s["messages"]) > 1 else None
    )
    agent = graph.compile(InMemorySaver())
    assert [final_answer(agent.invoke(text, THREAD)) for text in ("hi", "again")] == ["Hello", ""]


class Total(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("answer", "asked"),
    [
        ({"messages": [AIMessage('{"total": 3}')]}, 0),
        ({"messages": [AIMessage("", tool_calls=[{**call("Total", total=3), "id": "1"}])]}, 0),
        ({"messages": [AIMessage("Three.")], "structured_response": Total(total=3)}, 0),
        ({"messages": [AIMessage("Three.")]}, 1),
        ({"messages": [AIMessage('{"total": "three"}')]}, 1),
    ],
    ids=["as JSON", "as a call", "written", "missing", "invalid"],
)
def test_a_replaced_agent_keeps_the_response_format(run, answer, asked):
    def agent(state):
        first = AIMessage("", tool_calls=[{**call("add", a=1, b=2), "id": "0"}])
        return answer if results(state) else {"messages": [first]}

    model = ScriptedModel([call("Total", total=3)])
    graph = build_graph(model, [add], response_format=Total).replace_node("agent", agent)
    state = run(compiled := graph.compile(saver := InMemorySaver()), "Add.", THREAD)
    assert (state["structured_response"], state["stop_reason"]) == (Total(total=3), "done")
    assert len(model.offered) == asked
    assert_valid(state["messages"])
    assert replay(compiled, saver, "t").same


class OwnToolNode(ToolNode):
    pass


@pytest.mark.parametrize("kind", ["function", "subclass"])
def test_replaced_tools_run_inside_the_wrappers_of_middleware(run, kind):
    ran = []

    def pay(amount: int) -> str:
        """Pay."""
        return ran.append(amount) or f"paid {amount}"

    def own(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(pay(**c["args"]), tool_call_id=c["id"]) for c in calls]}

    model = ScriptedModel([[call("pay", amount=n) for n in (1, 200, 300)], "ok"])
    rule = {"allowed_decisions": ["approve", "reject"]}
    rule["when"] = lambda request: request.tool_call["args"]["amount"] > 100
    review = HumanInTheLoopMiddleware({"pay": rule}, interrupt_mode="per_call")
    graph = build_graph(model, [pay], middleware=[review])
    graph.replace_node("tools", own if kind == "function" else OwnToolNode([pay]))
    agent = graph.compile(InMemorySaver())

    pauses = run(agent, "Pay.", THREAD)["__interrupt__"]
    assert (len(pauses), ran) == (2, [1])
    answers = {
        p.id: {"type": "approve" if "200" in str(p.value["args"]) else "reject"} for p in pauses
    }
    state = run(agent, Command(resume=answers), THREAD)
    assert ([r.status for r in results(state)], ran) == (["success", "success", "error"], [1, 200])
    assert_valid(state["messages"])
    assert replay(agent, agent.checkpointer, THREAD["configurable"]["thread_id"])


@pytest.mark.parametrize(
    ("own", "text", "reason"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError", "done"),
        (lambda _: None, "outcome is unknown", "done"),
        (lambda _: {"stop_reason": "mine"}, "outcome is unknown", "mine"),
    ],
)
def test_and_each_call_has_a_result_there_too(own, text, reason):
    passes_on = wrap_tool_call(lambda request, handler: handler(request))
    graph = build_graph(two_calls(), [add], middleware=[passes_on]).replace_node("tools", own)
    state = graph.compile().invoke("Add.")
    assert ([text in r.text for r in results(state)], state["stop_reason"]) == ([True] * 2, reason)
