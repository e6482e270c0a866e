"""LangGraph's own `timeout=` on a node that holds code of ours. The models are scripted."""

import asyncio

import pytest
from kit import THREAD, add, assert_valid, call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import NodeTimeoutError
from langgraph.graph import START, MessagesState, StateGraph

from glassloop import ScriptedModel, as_node, build_graph, create_agent, final_answer


def parent(node, seconds):
    graph = StateGraph(MessagesState).add_node("inner", node, timeout=seconds)
    return graph.add_edge(START, "inner").compile(InMemorySaver())


def own_nodes(model, tools, seconds):
    graph = build_graph(model, tools)
    graph.set_node_defaults(timeout=seconds)
    return graph.compile(InMemorySaver())


each_wiring = pytest.mark.parametrize(
    "wire",
    [
        own_nodes,
        lambda model, tools, seconds: parent(create_agent(model, tools), seconds),
        lambda model, tools, seconds: parent(as_node(create_agent(model, tools)), seconds),
    ],
    ids=["own nodes", "a plain node", "as_node"],
)


@each_wiring
async def test_a_turn_within_the_timeout_runs_as_ever(wire):
    model = ScriptedModel([call("add", a=1, b=2), "It is 3."])
    state = await wire(model, [add], 60).ainvoke({"messages": ["1 + 2?"]}, THREAD)
    assert_valid(state["messages"])
    assert final_answer(state) == "It is 3."


@each_wiring
async def test_one_that_takes_longer_gets_langgraphs_error(wire):
    async def hang() -> None:
        """Never end."""
        await asyncio.Event().wait()

    with pytest.raises(NodeTimeoutError):
        await wire(ScriptedModel([call("hang")]), [hang], 0.2).ainvoke(
            {"messages": ["Go."]}, THREAD
        )
