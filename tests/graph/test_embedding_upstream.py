"""What base/upstream/nesting.py reads from LangGraph's insides. A failure here names the change."""

import operator
from typing import Annotated, TypedDict

import pytest
from kit import THREAD
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send
from nesting_kit import parent_of, stream

from glassloop.base.upstream.nesting import ParentTask, node_around, update_of


class State(TypedDict):
    plain: int
    added: Annotated[list, operator.add]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_task_can_see_its_graph(is_async):
    seen, tasks = [], []

    def look(state, config):
        task = ParentTask(config)
        tasks.append(task)
        seen.append(
            {
                "channels": (task.has_key("plain"), task.has_key("absent")),
                "kinds of channel": (task.replaces("plain"), task.reducer("added")),
                "triggers": (task.has_node("look"), task.has_node("absent")),
                "sends": task.sends_to_this_node(),
                "namespace": (task.path.startswith("look:"), task.has_outer_graph),
                "messages handler": len(task.relays()),
                "the loop's exit stack": task.is_abandoned,
            }
        )

    graph = StateGraph(State).add_node(look)
    graph.add_conditional_edges(START, lambda state: [Send("look", state)] * 2)
    compiled = graph.compile(checkpointer=InMemorySaver())
    stream(compiled, {"plain": 1}, is_async, config=THREAD, stream_mode="messages")
    assert seen[0] == {
        "channels": (True, False),
        "kinds of channel": (True, operator.add),
        "triggers": (True, False),
        "sends": 2,
        "namespace": (True, False),
        "messages handler": 1,
        "the loop's exit stack": False,
    }
    assert tasks[0].is_abandoned, "a finished loop's exit stack is no longer empty"


def test_a_subgraph_is_found_in_a_nodes_closure():
    async def logic(*_):
        return None

    child = parent_of(lambda _: None)
    assert dict(parent_of(node_around(child, logic)).get_subgraphs()) == {"child": child}


def test_a_commands_update_can_be_read_in_any_form():
    for update in ([("a", 1)], {"a": 1}):
        assert update_of(Command(update=update)) == ([], [("a", 1)])
    assert update_of(Command(goto="x")) == ([], [])
