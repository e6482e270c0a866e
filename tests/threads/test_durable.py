"""`durable(graph)`: what the agent has around its runs, for any compiled graph."""

import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from kit import THREAD, add, assert_valid, call, runaway
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt

from glassloop import (
    AgentNode,
    AgentState,
    GuardNode,
    Limits,
    ScriptedModel,
    ToolsNode,
    UsageError,
    as_node,
    as_tool,
    create_agent,
    draw,
    durable,
    final_answer,
    route_agent,
)


def chain(state, *nodes):
    builder = StateGraph(state).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "n0")


def echo(state):
    return {"messages": [AIMessage(f"re: {state['messages'][-1].text}")]}


def race(run):
    start = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (start.wait(), run()), range(4)))


@dataclass
class Count:
    total: int = 0


def count(state):
    time.sleep(0.02)
    return {"total": state.total + 1}


def test_racing_runs_take_turns():
    graph = durable(durable(chain(Count, count).compile(InMemorySaver())))
    race(lambda: graph.with_config(tags=["a copy"]).invoke({}, THREAD))
    assert graph.get_state(THREAD).values == {"total": 4}


def test_an_entrypoint_takes_turns_and_pauses():
    @entrypoint(InMemorySaver())
    def tally(step, *, previous):
        time.sleep(0.02)
        return (previous or 0) + (step or interrupt("How much?"))

    graph = durable(tally)
    race(lambda: graph.invoke(1, THREAD))
    assert "__interrupt__" in graph.invoke(0, THREAD)
    assert graph.invoke(Command(resume=10), THREAD) == 14


def test_a_step_is_stored_before_the_next_starts():
    class Slow(InMemorySaver):
        def put(self, *args):
            time.sleep(0.05)
            return super().put(*args)

    def look(_):
        return {"total": saver.get(THREAD)["channel_values"]["total"] * 10}

    graph = durable(chain(Count, count, look).compile(saver := Slow()))
    assert graph.invoke({"total": 1}, THREAD) == {"total": 20}


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


class Replacing(TypedDict):
    messages: list


@pytest.mark.parametrize("state", [MessagesState, Appending])
def test_new_input_after_a_crash_answers_the_open_calls(state):
    def reply(state):
        calls = [] if len(state["messages"]) > 1 else [{**call("pay"), "id": "1"}]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    def tools(state):
        if state["messages"][-1].tool_calls:
            raise ConnectionError

    graph = durable(chain(state, reply, tools).compile(InMemorySaver()))
    with pytest.raises(ConnectionError):
        graph.invoke("Pay.", THREAD)
    messages = graph.invoke("Well?", THREAD)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "human", "ai"]
    assert "unknown" in messages[2].text
    assert_valid(messages)


def test_messages_without_a_reducer_are_healed_as_one_list():
    def crash(_):
        raise ConnectionError

    graph = durable(chain(Replacing, crash).compile(InMemorySaver()))
    for input in ({"messages": [AIMessage("", tool_calls=[{**call("pay"), "id": "1"}])]}, {}):
        with pytest.raises(ConnectionError):
            graph.invoke(input, THREAD)
    assert [message.type for message in graph.get_state(THREAD).values["messages"]] == [
        "ai",
        "tool",
    ]


def test_a_state_is_passed_on_as_it_was_given():
    graph = durable(chain(Appending, lambda _: {"messages": ["b"]}).compile())
    assert graph.invoke({"messages": ["a"]}) == {"messages": ["a", "b"]}


async def test_it_is_still_a_compiled_graph():
    plain = chain(MessagesState, echo).compile(name="echo")
    graph = durable(plain)
    assert draw(graph) == draw(plain)
    assert [list(update) async for update in graph.astream("Hi")] == [["n0"]]
    for node in (graph, as_node(graph)):
        parent = durable(chain(MessagesState, node).compile(InMemorySaver()))
        assert final_answer(await parent.ainvoke("Hi", THREAD)) == "re: Hi"
    model = ScriptedModel([call("echo", task="Hi"), "Done."])
    boss = create_agent(model, [as_tool(graph)], checkpointer=InMemorySaver())
    assert boss.invoke("Go.", THREAD)["messages"][2].text == "re: Hi"


async def test_astream_is_still_known_as_a_generator():
    graph = durable(chain(MessagesState, echo).compile())
    assert [list(chunk) async for chunk in RunnableLambda(graph.astream).astream("Hi")] == [["n0"]]


async def test_the_ainvoke_of_a_subclass_comes_before_the_run():
    class OneThread(CompiledStateGraph):
        async def ainvoke(self, input, config=None):
            return await super().ainvoke(input, THREAD)

    plain = chain(MessagesState, echo).compile(InMemorySaver())
    plain.__class__ = OneThread
    assert final_answer(await durable(plain).ainvoke("Hi")) == "re: Hi"
    assert final_answer(plain.get_state(THREAD).values) == "re: Hi"


def test_the_loops_nodes_keep_their_limits_in_each_turn():
    agent = AgentNode(runaway(), [add], limits=Limits(max_steps=2, on_limit="stop"))
    builder = StateGraph(AgentState).add_node("agent", agent).add_node("tools", ToolsNode([add]))
    builder.add_node("guard", GuardNode(agent)).add_conditional_edges("agent", route_agent)
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    graph = durable(builder.compile(InMemorySaver()))
    for turn in (1, 2):
        state = graph.invoke("Go.", THREAD)
        assert (state["stop_reason"], state["step_count"]) == ("max_steps", 2)
        assert sum(message.type == "tool" for message in state["messages"]) == 2 * turn


def test_what_is_no_compiled_graph_is_refused():
    with pytest.raises(UsageError, match=r"graph\.compile\(\)"):
        durable(chain(Count, count))
    with pytest.raises(UsageError, match="not a function"):
        durable(count)


@pytest.mark.parametrize("place", ["root", "node of a durable graph", "memory in a plain graph"])
def test_the_config_of_the_latest_state_resumes_and_an_earlier_one_travels(run, place):
    paid, failures = [], [ValueError("down"), ValueError("still down")]

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "Paid."

    def reply(sent):
        if sent[-1].type == "tool" and failures:
            return failures.pop()
        return call("pay") if sent[-1].text == "Pay." else f"{sent[0].text} OK."

    graph = create_agent(ScriptedModel([reply], loop=True), [pay], checkpointer=InMemorySaver())
    if place == "node of a durable graph":
        graph = durable(chain(MessagesState, graph).compile(InMemorySaver()))
    elif place == "memory in a plain graph":
        clerk = as_node(graph, input=lambda state: state["messages"][-1].text, remember=True)
        graph = chain(MessagesState, clerk).compile(InMemorySaver())
    run(graph, {"messages": ["I am Ann."]}, THREAD)
    with pytest.raises(ValueError, match="down"):
        run(graph, {"messages": ["Pay."]}, THREAD)
    with pytest.raises(ValueError, match="down"):
        run(graph, None, graph.get_state(THREAD).config)
    assert final_answer(run(graph, None, graph.get_state(THREAD).config)) == "I am Ann. OK."
    assert paid == [1]

    asked = next(s for s in graph.get_state_history(THREAD) if s.metadata["source"] == "input")
    run(graph, None, asked.config)
    assert paid == [1, 1]
