"""`as_node`. The models are scripted."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from kit import THREAD, add, assert_valid, call, runaway
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from nesting_kit import ask, asking_tool, echo, parent_of, relay, texts
from pydantic import BaseModel

from glassloop import (
    ScriptedModel,
    UsageError,
    as_node,
    build_graph,
    create_agent,
    final_answer,
    open_checkpointer,
)


class Ticket(TypedDict):
    question: str
    answer: str


class PydanticTicket(BaseModel):
    question: str
    answer: str = ""


@dataclass
class DataTicket:
    question: str
    answer: str = ""


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


class Batch(TypedDict):
    questions: list[str]
    answers: Annotated[list[str], operator.add]


def question(state):
    return state["question"] if isinstance(state, dict) else state.question


def answer(result):
    return {"answer": final_answer(result)}


def sent_texts(model):
    return [message.text for message in model.inputs[-1]]


def fanned_out(agent, **options):
    node = as_node(agent, output=lambda result: {"answers": [final_answer(result)]}, **options)
    graph = StateGraph(Batch).add_node("child", node)
    graph.add_conditional_edges(START, lambda state: [Send("child", q) for q in state["questions"]])
    return graph.compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("schema", [Ticket, PydanticTicket, DataTicket])
def test_fits_a_parent_of_any_state(run, schema):
    node = as_node(create_agent(echo()), input=question, output=answer)
    assert run(parent_of(node, schema), {"question": "Why?"})["answer"] == "Re: Why?"


@pytest.mark.parametrize(
    "given", ["Why?", ("user", "Why?"), [{"role": "user", "content": "Why?"}], ask("Why?")]
)
def test_input_gives_text_messages_or_a_state_and_may_be_async(run, given):
    async def input(_):
        return given

    async def output(result):
        return answer(result)

    node = as_node(create_agent(echo()), input=input, output=output)
    assert run(parent_of(node, Ticket), {"question": ""})["answer"] == "Re: Why?"


@pytest.mark.parametrize("schema", [MessagesState, Appending])
@pytest.mark.parametrize("remember", [False, True])
def test_by_default_only_the_new_messages_go_up(run, schema, remember):
    model = relay(call("add", a=1, b=2))
    node = as_node(create_agent(model, [add]), remember=remember)
    parent = parent_of(node, schema, checkpointer=InMemorySaver())
    for _ in range(3):
        state = run(parent, ask("Sum?"), THREAD)
    assert len(state["messages"]) == 12
    assert sent_texts(model) == (["Sum?", "", "3", "3"] * 3)[:-1]


@pytest.mark.parametrize("wrap", [dict, lambda update: Command(update=update)])
def test_lists_that_go_down_and_come_back_are_not_doubled(run, wrap):
    class State(Appending):
        notes: Annotated[list, operator.add]
        plain: list
        replaced: Annotated[list, lambda _, new: new]

    def note(state):
        return {"notes": ["n"], "plain": [*state["plain"], 2], "replaced": [*state["replaced"], 2]}

    agent = create_agent(echo(), state_schema=State, post_model_hook=note)
    node = as_node(agent, input=lambda state: state, output=wrap)
    state = run(
        parent_of(node, State), {**ask("Hi"), "notes": ["n"], "plain": [1], "replaced": [1]}
    )
    assert len(state["messages"]) == 2
    assert (state["notes"], state["plain"], state["replaced"]) == (["n", "n"], [1, 2], [1, 2])


def test_what_the_parent_did_not_have_comes_back_whole(run):
    node = as_node(create_agent(echo()), input=lambda _: "New", output=dict)
    state = run(parent_of(node, Appending), ask("Old"))
    assert [message.text for message in state["messages"][1:]] == ["New", "Re: New"]


def test_a_parent_whose_messages_have_no_reducer_keeps_them(run):
    class State(TypedDict):
        messages: list

    question, answer = run(parent_of(as_node(create_agent(echo())), State), ask("Hi"))["messages"]
    assert (question, answer.text) == (("user", "Hi"), "Re: Hi")


def test_a_removal_in_the_child_does_not_hide_the_new_messages(run):
    def forget(state):
        return {"messages": [RemoveMessage(old.id) for old in state["messages"][:-1]]}

    node = as_node(create_agent(echo(), post_model_hook=forget))
    parent = parent_of(node, checkpointer=InMemorySaver())
    run(parent, ask("a"), THREAD)
    assert texts(run(parent, ask("b"), THREAD)) == ["a", "Re: a", "b", "Re: b"]


def test_a_question_of_its_own_stays_out_of_the_parent_even_after_a_resume(run):
    agent = create_agent(relay(call("confirm", what="x")), [asking_tool([])])
    parent = parent_of(as_node(agent, input=lambda _: "Private"), checkpointer=InMemorySaver())
    run(parent, ask("Hi"), THREAD)
    state = run(parent, Command(resume="yes"), THREAD)
    assert texts(state) == ["Hi", "", "x: yes", "x: yes"]
    assert_valid(state["messages"])


def test_fan_out_gives_each_send_a_conversation_and_a_budget(run):
    model = echo()
    questions = [f"q{n}" for n in range(12)]
    state = run(fanned_out(create_agent(model)), {"questions": questions}, THREAD)
    assert state["answers"] == [f"Re: {q}" for q in questions]
    assert {len(sent) for sent in model.inputs} == {1}


def test_parallel_interrupts_resume_one_by_one(run):
    done, model = [], relay(lambda text: call("confirm", what=text))
    parent = fanned_out(create_agent(model, [asking_tool(done)]))
    state = run(parent, {"questions": ["a", "b", "c"]}, THREAD)
    ids = {pause.value: pause.id for pause in state["__interrupt__"]}
    for what in "cab":
        state = run(parent, Command(resume={ids[what]: what.upper()}), THREAD)
    assert state["answers"] == ["a: A", "b: B", "c: C"]
    assert (done, len(model.inputs)) == (["c", "a", "b"], 6)


def test_a_runaway_ends_cleanly_and_output_sees_why(run):
    node = as_node(
        create_agent(runaway(), [add]),
        input=question,
        output=lambda r: {"answer": r["stop_reason"]},
    )
    state = run(parent_of(node, Ticket), {"question": "Go"}, {"recursion_limit": 6})
    assert state["answer"] == "recursion_limit"


@pytest.mark.parametrize("remember", [False, True])
def test_shows_in_xray_pictures_and_in_the_state(remember):
    agent = create_agent(relay(call("confirm", what="x")), [asking_tool([])])
    parent = parent_of(as_node(agent, remember=remember), checkpointer=InMemorySaver())
    assert {"child:agent", "child:tools", "child:guard"} <= parent.get_graph(xray=True).nodes.keys()
    parent.invoke(ask("Go"), THREAD)
    (task,) = parent.get_state(THREAD, subgraphs=True).tasks
    assert (texts(task.state.values), task.state.next) == (["Go", ""], ("tools",))


def test_the_node_takes_the_name_of_the_agent():
    graph = StateGraph(MessagesState).add_node(as_node(create_agent(echo(), name="clerk")))
    assert list(graph.nodes) == ["clerk"]


def test_an_agent_can_be_a_node_inside_another(run):
    graph = build_graph(echo()).insert_before("agent", "first", as_node(create_agent(echo())))
    state = run(graph.compile(checkpointer=InMemorySaver()), "Hi", THREAD)
    assert (texts(state), state["step_count"]) == (["Hi", "Re: Hi", "Re: Re: Hi"], 1)


# Remembering


def remembering(agent, **options):
    node = as_node(agent, input=question, output=answer, remember=True)
    return parent_of(node, Ticket, **{"checkpointer": InMemorySaver(), **options})


def test_forgets_unless_told_to_remember(run):
    model = echo()
    node = as_node(create_agent(model), input=question, output=answer)
    parent = parent_of(node, Ticket, checkpointer=InMemorySaver())
    for text in "ab":
        run(parent, {"question": text}, THREAD)
    assert sent_texts(model) == ["b"]


@pytest.mark.parametrize("history", ["delta", "full"])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_remembers_in_the_file_for_each_thread(run, history, durability, tmp_path):
    model = echo()
    for text, thread in [("a", "t"), ("x", "other"), ("a", "t"), ("b", "t")]:
        with open_checkpointer(tmp_path / "threads.db") as saver:
            parent = remembering(create_agent(model, history=history), checkpointer=saver)
            config = {"configurable": {"thread_id": thread}}
            run(parent, {"question": text}, config, durability=durability)
    assert sent_texts(model) == ["a", "Re: a", "a", "Re: a", "b"]


def test_two_nodes_of_one_agent_remember_apart_and_leave_it_usable(run):
    model = echo()
    agent = create_agent(model)
    nodes = [as_node(agent, input=lambda _, t=t: t, output=answer, remember=True) for t in "xy"]
    parent = parent_of(nodes, Ticket, checkpointer=InMemorySaver())
    for _ in range(2):
        run(parent, {"question": ""}, THREAD)
    assert sent_texts(model) == ["y", "Re: y", "y"]
    assert final_answer(run(agent, "alone")) == "Re: alone"


def test_a_pause_before_a_remembering_node_does_not_drop_its_question(run):
    parent = remembering(create_agent(echo()), interrupt_before=["child"])
    for text in "abc":
        run(parent, {"question": text}, THREAD)
        assert run(parent, None, THREAD)["answer"] == f"Re: {text}"


def test_a_pause_in_input_or_output_neither_drops_nor_repeats_a_turn(run):
    model = echo()
    node = as_node(
        create_agent(model),
        input=lambda _: interrupt("What?"),
        output=lambda result: interrupt("Send it?") and answer(result),
        remember=True,
    )
    parent = parent_of(node, Ticket, checkpointer=InMemorySaver())
    for text in "ab":
        run(parent, {"question": ""}, THREAD)
        run(parent, Command(resume=text), THREAD)
        assert run(parent, Command(resume=True), THREAD)["answer"] == f"Re: {text}"
    assert (sent_texts(model), len(model.inputs)) == (["a", "Re: a", "b"], 2)


def test_a_remembering_agent_resumes_its_interrupts_and_survives_one_that_is_dropped(run):
    done, model = [], relay(lambda text: call("confirm", what=text))
    parent = remembering(create_agent(model, [asking_tool(done)]))
    run(parent, {"question": "dropped"}, THREAD)
    for text in "ab":
        run(parent, {"question": text}, THREAD)
        assert run(parent, Command(resume="yes"), THREAD)["answer"] == f"{text}: yes"
    assert (done, len(model.inputs)) == (["a", "b"], 5)
    assert_valid(model.inputs[-1])


def test_a_retry_of_the_node_goes_on_in_the_same_conversation(run):
    model = ScriptedModel([call("add", a=1, b=2), KeyError("flaky"), "Three."], loop=True)
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=KeyError)
    node = as_node(create_agent(model, [add]), remember=True)
    graph = StateGraph(MessagesState).add_node("child", node, retry_policy=policy)
    parent = graph.add_edge(START, "child").compile(checkpointer=InMemorySaver())
    for _ in range(2):
        state = run(parent, ask("Sum?"), THREAD)
    assert texts(state) == ["Sum?", "", "3", "Three."] * 2


def test_going_back_in_the_parent_takes_the_memory_back_too(run):
    model = echo()
    parent = remembering(create_agent(model))
    for text in "abc":
        run(parent, {"question": text}, THREAD)
    states = parent.get_state_history(THREAD)
    before_b = next(s for s in states if s.next == ("child",) and s.values["question"] == "b")
    assert run(parent, None, before_b.config)["answer"] == "Re: b"
    assert sent_texts(model) == ["a", "Re: a", "b"]


def test_memory_needs_a_checkpointer_and_one_send_at_a_time(run):
    with pytest.raises(UsageError, match="with a checkpointer"):
        run(remembering(create_agent(echo()), checkpointer=None), {"question": "a"})
    parent = fanned_out(create_agent(echo()), remember=True)
    assert run(parent, {"questions": ["a"]}, THREAD)["answers"] == ["Re: a"]
    with pytest.raises(UsageError, match="several Sends"):
        run(parent, {"questions": ["a", "b"]}, THREAD)


# Mistakes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": question}, "no `messages` to take the answer"),
        ({"output": answer}, "no messages for the agent"),
        ({"input": lambda _: " ", "output": answer}, "empty question"),
        ({"input": lambda _: None, "output": answer}, "gave a NoneType"),
        ({"input": lambda state: state, "output": answer}, "input gave no messages"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_called(run, options, message):
    model = echo()
    with pytest.raises(UsageError, match=message):
        run(parent_of(as_node(create_agent(model), **options), Ticket), {"question": "Why?"})
    assert model.inputs == []


def test_wrong_arguments_fail_at_once():
    with pytest.raises(UsageError, match="not compiled"):
        as_node(build_graph(echo()))
    with pytest.raises(UsageError, match="not a ScriptedModel"):
        as_node(echo())
    with pytest.raises(UsageError, match="input must be a function"):
        as_node(create_agent(echo()), input="question")
