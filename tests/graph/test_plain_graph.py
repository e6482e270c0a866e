"""The public parts on a plain `StateGraph`, and the agent inside other runnables. All scripted."""

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from nesting_kit import ask, echo, parent_of, texts

from glassloop import (
    AgentGraph,
    AgentNode,
    AgentState,
    Budget,
    GuardNode,
    Limits,
    ScriptedModel,
    ToolsNode,
    as_tool,
    create_agent,
    final_answer,
    route_agent,
    route_guard,
)


@pytest.fixture(params=["plain", "plain, wrapped", "ours, wrapped"])
def wired(request):
    """Wires the loop under other names, with routers of other names."""

    def wrap(node):
        return (
            node.with_retry(wait_exponential_jitter=False) if "wrapped" in request.param else node
        )

    def after_thinking(state):
        return route_agent(state)

    def build(model, tools, limits):
        graph = StateGraph(AgentState) if "plain" in request.param else AgentGraph()
        agent = AgentNode(model, tools, limits=limits)
        graph.add_node("think", wrap(agent))
        graph.add_node("act", wrap(ToolsNode(tools, limits=limits)))
        graph.add_node("stop", wrap(GuardNode(agent)))
        graph.add_edge(START, "think").add_edge("act", "think")
        ways = {"tools": "act", "guard": "stop", END: END}
        graph.add_conditional_edges("think", after_thinking, ways)
        graph.add_conditional_edges("stop", lambda s: route_guard(s), {"agent": "think", END: END})
        return graph.compile(InMemorySaver())

    return build


def ending(state):
    assert_valid(state["messages"])
    return final_answer(state), state["stop_reason"], state["step_count"]


def test_each_turn_has_its_own_books(run, wired):
    agent = wired(ScriptedModel([call("add", a=1, b=2), "3."], loop=True), [add], Limits(3))
    assert [ending(run(agent, ask("Go."), THREAD)) for _ in range(7)] == [("3.", "done", 2)] * 7


def test_each_runaway_turn_ends_at_the_guard(run, wired):
    agent = wired(runaway(), [add], Limits(2))
    endings = [ending(run(agent, ask("Go."), THREAD)) for _ in range(3)]
    assert endings == [("The best so far.", "max_steps", 2)] * 3


def test_a_grant_goes_on_with_the_same_turn(run, wired):
    agent = wired(runaway(), [add], Limits(2, on_limit="ask"))
    assert run(agent, ask("Go."), THREAD)["__interrupt__"][0].value["step_count"] == 2
    assert run(agent, Command(resume=1), THREAD)["__interrupt__"][0].value["step_count"] == 3
    assert ending(run(agent, Command(resume=False), THREAD))[1:] == ("max_steps", 3)


def confirm() -> str:
    """Ask a person."""
    return interrupt("Sure?")


def test_a_resume_keeps_the_books_and_a_new_question_starts_afresh(run, wired):
    agent = wired(ScriptedModel([call("confirm"), "Done."], loop=True), [confirm], Limits(2))
    run(agent, ask("First."), THREAD)
    assert ending(run(agent, Command(resume="Yes."), THREAD)) == ("Done.", "done", 2)
    run(agent, ask("Second, which is left paused."), THREAD)
    assert ending(run(agent, ask("Third."), THREAD)) == ("Done.", "done", 1)


def test_a_failing_tool_and_a_call_past_the_limit_each_get_a_result(run, wired):
    def fail() -> str:
        """Always fails."""
        raise OSError("out of order")

    model = ScriptedModel([[call("fail"), call("add", a=1, b=2), call("add", a=3, b=4)], "So."])
    state = run(wired(model, [add, fail], Limits(max_tool_calls=2)), ask("Go."), THREAD)
    assert [result.status for result in results(state)] == ["error", "success", "error"]
    assert ending(state) == ("So.", "max_tool_calls", 1)


def in_a_tool(agent):
    def consult(messages: list) -> dict:
        """Ask the agent."""
        return agent.invoke({"messages": messages})

    return StructuredTool.from_function(consult)


@pytest.mark.parametrize(
    "around",
    [
        lambda agent: agent.with_retry(wait_exponential_jitter=False),
        lambda agent: RunnableLambda(lambda question: agent.invoke(question)),
        in_a_tool,
    ],
)
def test_inside_another_runnable_the_agent_has_all_of_its_steps(run, around):
    state = run(around(create_agent(runaway(), [add])), ask("Go."))
    assert (state["stop_reason"], state["step_count"]) == ("max_steps", 25)


def test_a_child_that_remembers_gets_its_question_after_its_parent_has_paused(run):
    child = create_agent(echo(), checkpointer=True)
    parent = parent_of(child, checkpointer=InMemorySaver(), interrupt_before=["child"])
    for question in ("One", "Two"):
        run(parent, ask(question), THREAD)
        state = run(parent, None, THREAD)
    assert texts(state) == ["One", "Re: One", "Two", "Re: Two"]


def on_state(schema, model, router=route_agent, tools=(add,), **options):
    agent = AgentNode(model, tools, **options)
    graph = StateGraph(schema).add_node("agent", agent).add_node("tools", ToolsNode(tools))
    graph.add_node("guard", GuardNode(agent)).add_edge(START, "agent").add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", router).compile(InMemorySaver())


def test_the_limits_hold_on_a_state_of_messages_alone(run):
    graph = on_state(MessagesState, runaway(), limits=Limits(2))
    for turn in (1, 2):
        state = run(graph, ask("Go."), THREAD)
        assert (len(results(state)), final_answer(state)) == (2 * turn, "The best so far.")


def test_a_state_with_no_place_for_the_counts_is_warned_of(run):
    graph = on_state(MessagesState, ScriptedModel([call("add", a=1, b=2), "3."]), tools_condition)
    with pytest.warns(UserWarning, match="Base the state on glassloop.AgentState"):
        assert final_answer(run(graph, ask("Go."), THREAD)) == "3."


def test_a_budget_knows_whose_calls_they_are_and_who_is_inside_whom(run):
    worker = as_tool(create_agent(runaway(), [add], name="worker"))
    model = ScriptedModel([call("worker", task="Add."), "What I have."])
    budget = Budget(max_steps=3)
    config = {"configurable": {"thread_id": "t", "budget": budget}}
    state = run(on_state(AgentState, model, tools=[worker], name="boss"), ask("Go."), config)
    assert final_answer(state) == "What I have."
    assert {name: s.tool_calls for name, s in budget.by_agent.items()} == {"boss": 1, "worker": 2}


def test_a_turn_with_no_reply_has_no_structured_result(run):
    class WithResult(AgentState):
        structured_response: dict

    schema = {"title": "Sum", "type": "object", "properties": {"total": {"type": "integer"}}}
    graph = on_state(WithResult, ScriptedModel([call("Sum", total=3)]), response_format=schema)
    assert run(graph, ask("Go."), THREAD)["structured_response"] == {"total": 3}
    (budget := Budget()).cancel()
    state = run(graph, ask("Again."), {"configurable": {"thread_id": "t", "budget": budget}})
    assert (state["stop_reason"], state["structured_response"]) == ("cancelled", None)
