"""The compiled agent, added to a parent graph just as it is. The models are scripted."""

import operator
from typing import Annotated, TypedDict

import pytest
from kit import THREAD, add, assert_valid, call, runaway
from langchain_core.messages import AnyMessage, RemoveMessage, convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, add_messages
from langgraph.types import Command
from nesting_kit import ask, asking_tool, echo, parent_of, texts
from pydantic import BaseModel

from glassloop import Limits, ScriptedModel, UsageError, create_agent


class Tutorial(TypedDict):
    messages: Annotated[list, add_messages]
    step_count: int


class Pydantic(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages]
    customer: str = "a member"


@pytest.mark.parametrize("schema", [MessagesState, Tutorial, Pydantic])
@pytest.mark.parametrize("history", ["delta", "full"])
@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_many_turns_double_nothing_and_each_has_a_fresh_budget(run, schema, history, checkpointer):
    model = ScriptedModel([call("add", a=1, b=2), "Three."], loop=True)
    agent = create_agent(
        model, [add], limits=Limits(max_steps=2), history=history, checkpointer=checkpointer
    )
    parent = parent_of(agent, schema, checkpointer=InMemorySaver())
    for _ in range(4):
        state = run(parent, ask("Sum?"), THREAD)
    assert texts(state) == ["Sum?", "", "3", "Three."] * 4
    assert [len(sent) for sent in model.inputs] == list(range(1, 16, 2))
    assert_valid(state["messages"])


def test_a_parent_that_declares_our_keys_gets_them(run):
    class State(Tutorial):
        stop_reason: str

    agent = create_agent(runaway(), [add], limits=Limits(max_steps=2))
    state = run(parent_of(agent, State), {**ask("Go"), "step_count": 99})
    assert (state["step_count"], state["stop_reason"]) == (2, "max_steps")


def test_keys_that_both_states_declare_are_shared_and_no_others(run):
    class Child(MessagesState):
        customer: str
        scratch: str

    class State(MessagesState):
        customer: str
        secret: str

    seen = []

    def hook(state):
        seen.append(dict(state))
        return {"customer": state["customer"].upper(), "scratch": "private"}

    agent = create_agent(echo(), state_schema=Child, post_model_hook=hook)
    state = run(parent_of(agent, State), {**ask("Hi"), "customer": "c7", "secret": "s"})
    assert state.keys() == {"messages", "customer", "secret"}
    assert state["customer"] == "C7"
    assert "secret" not in seen[0]


@pytest.mark.parametrize("limit", [4, 5, 6, 7, 12])
def test_a_runaway_ends_cleanly_within_the_recursion_limit_of_the_top(run, limit):
    agent = create_agent(runaway(), [add], limits=Limits(max_steps=None))
    state = run(parent_of(parent_of(agent)), ask("Go"), {"recursion_limit": limit})
    assert texts(state)[-1] == "The best so far."
    assert_valid(state["messages"])


def test_a_runaway_ends_cleanly_under_the_limit_that_batch_fills_in():
    (state,) = parent_of(create_agent(runaway(), [add])).batch([ask("Go")])
    assert texts(state)[-1] == "The best so far."


def test_a_parent_without_messages_is_pointed_to_as_node(run):
    class State(TypedDict):
        question: str

    model = echo()
    agent = create_agent(model, system_prompt="Be brief.")
    with pytest.raises(UsageError, match="as_node"):
        run(parent_of(agent, State), {"question": "Why?"})
    assert model.inputs == []


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_removal_in_the_child_leaves_the_parent_whole(run, checkpointer):
    def keep_the_last(state):
        return {"messages": [RemoveMessage(old.id) for old in state["messages"][:-1]]}

    model = echo()
    agent = create_agent(model, pre_model_hook=keep_the_last, checkpointer=checkpointer)
    parent = parent_of(agent, checkpointer=InMemorySaver())
    for question in "abc":
        state = run(parent, ask(question), THREAD)
    assert texts(state) == ["a", "Re: a", "b", "Re: b", "c", "Re: c"]
    assert [[message.text for message in sent] for sent in model.inputs] == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize("checkpointer", [None, True])
def test_an_interrupt_resumes_on_the_same_budget(run, checkpointer):
    model = ScriptedModel([call("confirm", what="x"), "Done."], loop=True)
    agent = create_agent(model, [asking_tool([])], checkpointer=checkpointer)
    parent = parent_of(agent, Tutorial, checkpointer=InMemorySaver())
    for _ in range(2):
        assert run(parent, ask("Go"), THREAD)["__interrupt__"][0].value == "x"
        state = run(parent, Command(resume="yes"), THREAD)
    assert texts(state) == ["Go", "", "x: yes", "Done."] * 2
    assert state["step_count"] == 2


def test_two_agents_take_turns_on_one_thread(run):
    first = create_agent(ScriptedModel([call("add", a=1, b=2), "Three."]), [add])
    state = run(parent_of([first, create_agent(echo())]), ask("Sum?"))
    assert texts(state) == ["Sum?", "", "3", "Three.", "Re: Three."]


def test_its_tokens_are_streamed_only_with_subgraphs():
    parent = parent_of(create_agent(echo()))
    streamed = [chunk.text for chunk, _ in parent.stream(ask("a b"), stream_mode="messages")]
    assert streamed == ["Re: a b"]
    nested = parent.stream(ask("a b"), stream_mode="messages", subgraphs=True)
    assert [chunk.text for _, (chunk, _) in nested] == ["Re: ", "a ", "b"]


class Appending(TypedDict):
    messages: Annotated[list, operator.add]
    notes: Annotated[list, operator.add]
    visits: Annotated[int, operator.add]


def test_a_parent_that_appends_gets_only_what_is_new(run):
    class Child(MessagesState):
        notes: Annotated[list, operator.add]
        visits: Annotated[int, operator.add]

    def hook(state):
        return {
            "notes": ["seen"],
            "visits": 1,
            "messages": [RemoveMessage(state["messages"][0].id)],
        }

    agent = create_agent(
        ScriptedModel(["Hello."], loop=True), state_schema=Child, post_model_hook=hook
    )
    parent = parent_of(agent.with_retry(), Appending, checkpointer=InMemorySaver())
    run(parent, {"messages": [("user", "Hi"), ("user", "You")], "notes": ["first"]}, THREAD)
    state = run(parent, {"messages": [("user", "Hi")]}, THREAD)
    assert [m.text for m in convert_to_messages(state["messages"])] == [
        "Hi",
        "You",
        "Hello.",
        "Hi",
        "Hello.",
    ]
    assert (state["notes"], state["visits"]) == (["first", "seen", "seen"], 2)


def test_a_list_that_cannot_be_appended_to_the_parents_is_pointed_to_as_node(run):
    class Child(MessagesState):
        notes: list

    agent = create_agent(echo(), state_schema=Child, post_model_hook=lambda _: {"notes": ["other"]})
    with pytest.raises(UsageError, match=r"'notes'.*as_node"):
        run(parent_of(agent, Appending), {**ask("Hi"), "notes": ["first"]})


def test_a_node_that_calls_the_agent_gets_its_whole_result(run):
    agent = create_agent(echo())
    parent = parent_of(lambda state: {"visits": len(agent.invoke(state)["messages"])}, Appending)
    assert run(parent, ask("Hi"))["visits"] == 2
