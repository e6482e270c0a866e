"""Commands for the parent lose no result and no update. The models are scripted."""

import operator
from typing import Annotated

import pytest
from kit import THREAD, add, assert_valid, call, results
from langchain_core.messages import ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, Send, interrupt
from nesting_kit import ask

from glassloop import ScriptedModel, as_node, as_tool, create_agent, open_checkpointer


class Office(MessagesState):
    notes: Annotated[list, operator.add]
    visited: Annotated[list, operator.add]
    owner: str


def transfer(to: str, runtime: ToolRuntime) -> Command:
    """Pass the conversation on."""
    done = ToolMessage(f"Passed to {to}.", tool_call_id=runtime.tool_call_id)
    update = {"messages": [*runtime.state["messages"], done], "notes": [to], "owner": to}
    return Command(graph=Command.PARENT, goto=to, update=update)


def note(text: str) -> Command:
    """Leave a note for the office."""
    return Command(graph=Command.PARENT, update={"notes": [text]})


def delegate(to: str) -> Command:
    """Give somebody a job."""
    return Command(graph=Command.PARENT, goto=Send(to, {}))


def confirm() -> str:
    """Ask a person."""
    return interrupt("Sure?")


@pytest.fixture(params=[lambda agent: agent, as_node], ids=["itself", "as_node"])
def office(request):
    def build(*calls):
        tools = [add, transfer, note, delegate, confirm]
        front = create_agent(ScriptedModel([calls]), tools, node_name="model")
        graph = StateGraph(Office).add_node("front", request.param(front)).add_edge(START, "front")
        for name in ("sales", "repairs"):
            graph.add_node(name, lambda _, name=name: {"visited": [name]})
        return graph.compile(saver)

    with open_checkpointer(":memory:") as saver:
        yield build


def test_a_call_beside_a_handoff_keeps_its_result(run, office):
    state = run(office(call("transfer", to="sales"), call("add", a=1, b=2)), ask("Go."), THREAD)
    assert [result.text for result in results(state)] == ["Passed to sales.", "3"]
    assert state["visited"] == ["sales"]
    assert_valid(state["messages"])


def test_a_handoff_waits_through_a_siblings_pause(run, office):
    graph = office(call("transfer", to="sales"), call("confirm"))
    assert run(graph, ask("Go."), THREAD)["visited"] == []
    state = run(graph, Command(resume="Yes."), THREAD)
    assert [result.text for result in results(state)] == ["Passed to sales.", "Yes."]
    assert state["visited"] == ["sales"]


def test_every_update_arrives_in_the_order_of_the_calls(run, office):
    calls = [call("note", text="a"), call("transfer", to="sales"), call("note", text="b")]
    state = run(office(*calls), ask("Go."), THREAD)
    assert state["notes"] == ["a", "sales", "b"]
    assert_valid(state["messages"])


def test_of_two_handoffs_the_earlier_call_is_followed_and_the_other_is_told(run, office):
    graph = office(call("transfer", to="repairs"), call("transfer", to="sales"))
    state = run(graph, ask("Go."), THREAD)
    assert (state["visited"], state["owner"]) == (["repairs"], "repairs")
    assert state["notes"] == ["repairs", "sales"]
    assert [result.text for result in results(state)] == [
        "Passed to repairs.",
        "Not followed: an earlier call of this reply handed off to repairs.",
    ]
    assert_valid(state["messages"])


def test_every_send_is_followed(run, office):
    graph = office(call("delegate", to="repairs"), call("delegate", to="sales"))
    assert run(graph, ask("Go."), THREAD)["visited"] == ["repairs", "sales"]


def send_on(to: str, runtime: ToolRuntime) -> Command:
    """Pass the conversation on, inside a `Send`."""
    done = ToolMessage(f"Sent to {to}.", tool_call_id=runtime.tool_call_id)
    carried = {"messages": [*runtime.state["messages"], done]}
    return Command(graph=Command.PARENT, goto=[Send(to, carried)])


class OwnNode(ToolNode):
    pass


@pytest.mark.parametrize("given_as", [list, OwnNode])
@pytest.mark.parametrize(
    ("handoff", "words"), [("transfer", "Passed to sales."), ("send_on", "Sent to sales.")]
)
def test_the_next_agent_sees_the_whole_round(run, given_as, handoff, words):
    calls = [call("add", a=1, b=2), call(handoff, to="sales")]
    front = create_agent(ScriptedModel([calls]), given_as([add, transfer, send_on]))
    sales = ScriptedModel(["Sold."])
    graph = StateGraph(Office).add_node("front", front).add_node("sales", create_agent(sales))
    state = run(graph.add_edge(START, "front").compile(), ask("Go."))
    assert [message.text for message in sales.inputs[0][2:]] == ["3", words]
    assert_valid(state["messages"])


@pytest.mark.parametrize("given_as", [list, OwnNode])
def test_every_update_of_a_child_that_is_a_tool_arrives(run, given_as):
    notes = [call("note", text="a"), call("note", text="b")]
    child = create_agent(ScriptedModel([notes]), given_as([note]), name="clerk")
    model = ScriptedModel([call("clerk", task="Take notes."), "Noted."])
    state = run(create_agent(model, [as_tool(child)], state_schema=Office), "Go.")
    assert (state["notes"], state["messages"][-1].text) == (["a", "b"], "Noted.")
    assert_valid(state["messages"])
