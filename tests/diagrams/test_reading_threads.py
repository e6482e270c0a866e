"""Stored threads read without their graph, checked against what the graph itself says."""

import operator
from typing import Annotated, TypedDict

import pytest
from kit import THREAD, add, call, runaway
from langchain.agents import create_agent as prebuilt
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from picture_kit import around, chain, graph_of, nothing

from glassloop import (
    Limits,
    ScriptedModel,
    StorageError,
    Threads,
    UsageError,
    as_node,
    as_tool,
    create_agent,
    draw,
    open_checkpointer,
)
from glassloop.threads.reading import read_messages, read_turns, thread_ids

ADD = call("add", a=1, b=2)


def ask():
    """Ask a person."""
    return interrupt("Well?")


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path):
    if request.param == "memory":
        yield InMemorySaver()
        return
    with open_checkpointer(tmp_path / "threads.db") as opened:
        yield opened


@pytest.fixture(params=["delta", "full"])
def make(request, saver):
    def agent(replies, **options):
        model = ScriptedModel(replies) if isinstance(replies, list) else replies
        return create_agent(model, [add, ask], checkpointer=saver, history=request.param, **options)

    return agent


def texts(turn):
    return [message.text for message in turn.messages]


def path(turn):
    return [visit.node for visit in turn.visits[1:]]


def assert_same_thread(graph):
    assert read_messages(graph.checkpointer, "t") == graph.get_state(THREAD).values["messages"]


def test_turns(make, saver):
    agent = make([[ADD, ADD], "Three.", "Bye."])
    agent.invoke("Add.", THREAD)
    agent.invoke("Thanks.", THREAD)
    first, second = read_turns(saver, "t")
    assert texts(first) == ["Add.", "", "3", "3", "Three."]
    assert path(first) == ["agent", "tools", "tools", "agent"]
    assert [visit.went_to for visit in first.visits[:2]] == [("agent",), ("tools", "tools")]
    assert [step.kind for step in first.steps] == ["input", "model", "tool", "tool", "model"]
    assert (first.step_count, first.stop_reason, first.supersteps) == (2, "done", 3)
    assert (texts(second), second.step_count) == (["Thanks.", "Bye."], 1)
    assert first.started <= first.steps[0].ended <= first.ended <= second.started
    assert all(visit.seconds >= 0 for visit in first.visits[1:])
    assert_same_thread(agent)


def test_a_limit(make, saver):
    make(runaway(), limits=Limits(max_steps=2)).invoke("Go.", THREAD)
    (turn,) = read_turns(saver, "t")
    assert (turn.step_count, turn.stop_reason, path(turn)[-1]) == (2, "max_steps", "guard")


def test_a_pause_keeps_the_finished_sibling(make, saver):
    agent = make([[ADD, call("ask")], "Done."])
    agent.invoke("Go.", THREAD)
    (turn,) = read_turns(saver, "t")
    assert [visit.status for visit in turn.visits[2:]] == ["finished", "paused"]
    assert (texts(turn)[-1], turn.stop_reason) == ("3", None)
    assert_same_thread(agent)
    agent.invoke(Command(resume="Yes."), THREAD)
    (turn,) = read_turns(saver, "t")
    assert path(turn) == ["agent", "tools", "tools", "agent"]
    assert turn.stop_reason == "done"


def test_a_wait_for_a_person_is_not_a_nodes_time(saver):
    graph = chain("a", "b").compile(saver, interrupt_before=["b"])
    graph.invoke({"messages": []}, THREAD)
    graph.invoke(None, THREAD)
    (turn,) = read_turns(saver, "t")
    assert [visit.seconds is None for visit in turn.visits[1:]] == [False, True]


def test_a_crash_and_then_a_new_question(make, saver):
    agent = make([ADD, RuntimeError("gone"), "Hello."])
    with pytest.raises(RuntimeError):
        agent.invoke("Go.", THREAD)
    agent.invoke("Again.", THREAD)
    crashed, next_one = read_turns(saver, "t")
    assert (crashed.stop_reason, crashed.visits[-1].status) == (None, "failed")
    assert "gone" in crashed.visits[-1].error
    assert texts(next_one) == ["Again.", "Hello."]
    assert_same_thread(agent)


def test_a_fork_follows_the_current_branch(make, saver):
    agent = make([ADD, "Old.", "Dropped.", "New."])
    agent.invoke("Go.", THREAD)
    before_answer = list(agent.get_state_history(THREAD))[1]
    agent.invoke("More.", THREAD)
    agent.invoke(None, before_answer.config)
    (turn,) = read_turns(saver, "t")
    assert texts(turn) == ["Go.", "", "3", "New."]
    assert path(turn) == ["agent", "tools", "agent"]
    assert_same_thread(agent)


def test_a_turn_keeps_messages_that_were_removed_later(make, saver):
    agent = make(["One.", "Two."])
    first = agent.invoke("First.", THREAD)["messages"][0]
    agent.update_state(THREAD, {"messages": [RemoveMessage(first.id)]})
    assert_same_thread(agent)
    agent.invoke("Second.", THREAD)
    assert [texts(turn) for turn in read_turns(saver, "t")] == [
        ["First.", "One."],
        ["Second.", "Two."],
    ]
    agent.update_state(THREAD, {"messages": Overwrite([AIMessage("Summary.", id="s")])})
    assert_same_thread(agent)


def test_runs_that_store_only_their_end(make, saver):
    agent = make([ADD, "One.", "Two."])
    for question in ("First.", "Second."):
        agent.invoke(question, THREAD, durability="exit")
    turns = read_turns(saver, "t")
    assert [(len(t.messages), t.step_count, t.supersteps) for t in turns] == [(4, 2, 3), (2, 1, 1)]
    assert_same_thread(agent)


def test_the_prebuilt_on_a_thread_of_ours(make, saver):
    make(runaway(), limits=Limits(max_steps=1)).invoke("Ours.", THREAD)
    agent = prebuilt(ScriptedModel([ADD, "Done.", ADD, ADD]), [add], checkpointer=saver)
    agent.invoke({"messages": [("user", "Theirs.")]}, THREAD)
    with pytest.raises(GraphRecursionError):
        agent.invoke({"messages": [("user", "More.")]}, {**THREAD, "recursion_limit": 3})
    turns = read_turns(saver, "t")
    assert [(t.step_count, t.stop_reason) for t in turns] == [
        (1, "max_steps"),
        (2, "done"),
        (2, None),
    ]
    assert path(turns[1]) == ["model", "tools", "model"]
    assert_same_thread(agent)


@pytest.mark.parametrize("said", [[("ai", "same")], [7], []])
def test_a_graph_whose_messages_have_no_ids_or_are_none(saver, said):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    graph = StateGraph(State).add_node("a", lambda state: {"messages": said}).add_edge(START, "a")
    for _ in range(2):
        graph.compile(saver).invoke({"messages": []}, THREAD)
    expected = [message[1] for message in said if message != 7]
    assert [(texts(t), path(t)) for t in read_turns(saver, "t")] == [(expected, ["a"])] * 2


def test_a_deferred_node_runs_once_and_last(saver):
    graph = graph_of("a", "b").add_node("last", nothing, defer=True)
    graph.add_edge(START, "last").add_edge(START, "a").add_edge("a", "b")
    graph = graph.compile(saver, interrupt_before=["b"])
    graph.invoke({"messages": []}, THREAD)
    assert path(read_turns(saver, "t")[0]) == ["a", "b"]
    graph.invoke(None, THREAD)
    assert path(read_turns(saver, "t")[0]) == ["a", "b", "last"]


def test_thread_ids_and_an_unknown_one(saver):
    with pytest.raises(UsageError, match="No thread is stored"):
        read_turns(saver, "x")
    graph = chain("a").compile(saver)
    for name in "abcdefga":
        graph.invoke({"messages": []}, {"configurable": {"thread_id": name}})
    assert thread_ids(saver) == list("agfedcb")
    with pytest.raises(UsageError, match=r"(?s)no thread 'x'.*'a', 'g'.*and 2 more") as raised:
        read_messages(saver, "x")
    assert str(raised.value) == "There is no thread 'x'."  # a server may pass this on


def test_a_thread_that_lost_its_early_checkpoints_is_not_shown_short(tmp_path):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        agent = create_agent(ScriptedModel([ADD, "Done."]), [add], checkpointer=saver)
        agent.invoke("Go.", THREAD)
        with saver.cursor() as cursor:
            cursor.execute("DELETE FROM checkpoints WHERE rowid <= 2")
        with pytest.raises(StorageError, match="lost part"):
            read_messages(saver, "t")


def test_a_pruned_thread_keeps_its_latest_turn(tmp_path):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        agent = create_agent(ScriptedModel(["One.", "Two.", "Three."]), checkpointer=saver)
        agent.invoke("First.", THREAD)
        agent.invoke("Second.", THREAD)
        Threads(agent).prune()
        agent.invoke("Third.", THREAD)
        turns = read_turns(saver, "t")
        assert [texts(turn) for turn in turns] == [["Second.", "Two."], ["Third.", "Three."]]
        assert_same_thread(agent)


def test_replies_in_the_input_are_no_steps_and_a_critic_starts_no_turn(saver):
    said = [("ai", "Draft."), ("user", "Do better."), ("ai", "Final.")]
    graph = graph_of().add_node("a", lambda state: {"messages": said}).add_edge(START, "a")
    graph.compile(saver).invoke({"messages": ["Hi.", ("ai", "Hello."), "Write."]}, THREAD)
    assert [turn.step_count for turn in read_turns(saver, "t")] == [2]


def spending(tokens, *calls):
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    calls = [{**one, "id": f"call-{tokens}-{i}"} for i, one in enumerate(calls)]
    return AIMessage("" if calls else "Done.", tool_calls=calls, usage_metadata=usage)


def worker(**options):
    model = ScriptedModel([lambda _: spending(10, ADD), lambda _: spending(1)], loop=True)
    return create_agent(model, [add], limits=Limits(max_steps=1), **options)


def agents(turn):
    found = ((path, inner) for path, inner in turn.walk() if inner.is_agent)
    return [("/".join(path), t.step_count, t.tokens, t.stop_reason) for path, t in found]


@pytest.mark.parametrize("wrap", [lambda agent: agent, as_node])
def test_an_agent_as_a_node_has_its_own_books_in_each_turn(saver, wrap):
    graph = around(wrap(worker())).compile(saver)
    for question in ("First.", "Second."):
        graph.invoke({"messages": [question]}, THREAD)
    assert [agents(turn) for turn in read_turns(saver, "t")] == [
        [("inner", 1, 11, "max_steps")]
    ] * 2


def test_an_agent_that_remembers_has_each_turn_under_the_step_that_ran_it(saver):
    graph = around(as_node(worker(name="scribe"), remember=True)).compile(saver)
    for question in ("First.", "Second."):
        graph.invoke({"messages": [question]}, THREAD)
    nested = [[texts(t)[0] for _, t in turn.walk()][1:] for turn in read_turns(saver, "t")]
    assert nested == [["First."], ["Second."]]


def test_agents_as_tools_under_sends_three_levels_down(saver):
    replies = [lambda sent: spending(200) if sent[1:] else spending(100, call("sums", task="Go."))]
    boss = create_agent(ScriptedModel(replies, loop=True), [as_tool(worker(), name="sums")])
    graph = graph_of().add_node("boss", as_node(boss))
    graph.add_conditional_edges(START, lambda _: [Send("boss", "A."), Send("boss", "B.")])
    graph.compile(saver).invoke({"messages": []}, THREAD, max_concurrency=1)
    (turn,) = read_turns(saver, "t")
    assert [row[0] for row in agents(turn)] == ["boss", "boss/sums"] * 2
    assert [(step.sent, texts(step.nested[0])[0]) for step in turn.steps[1:]] == [
        ("A.", "A."),
        ("B.", "B."),
    ]
    assert (turn.tokens, agents(turn)[0]) == (0, ("boss", 2, 300, "done"))


def test_a_node_that_runs_the_prebuilt_twice(saver):
    inner = prebuilt(ScriptedModel([spending(5), spending(7)]), name="theirs")

    def twice(state):
        for question in ("One.", "Two."):
            inner.invoke({"messages": [question]})

    around(twice).compile(saver).invoke({"messages": []}, THREAD)
    assert agents(read_turns(saver, "t")[0]) == [("theirs", 1, 5, "done"), ("theirs", 1, 7, "done")]


def test_a_pause_is_on_the_step_that_asked_with_its_answer(saver):
    inner = create_agent(ScriptedModel([ADD, "Done."]), [add], approve=["add"])
    graph = around(as_node(inner)).compile(saver)

    def pauses():
        steps = (step for _, turn in read_turns(saver, "t")[0].walk() for step in turn.steps)
        return [(step.kind, pause) for step in steps for pause in step.pauses]

    graph.invoke({"messages": ["Go."]}, THREAD)
    ((kind, waiting),) = pauses()
    assert (kind, waiting.is_answered) == ("approval", False)
    answer = {"decisions": [{"type": "edit", "edited_action": call("add", a=4, b=5)}]}
    graph.invoke(Command(resume=answer), THREAD)
    ((_, answered),) = pauses()
    assert (answered.question, answered.answer) == (waiting.question, answer)


def test_changes_that_no_node_made(make, saver):
    agent = make([call("ask"), "Hello."])
    agent.invoke("Go.", THREAD)
    question = agent.invoke("Never mind.", THREAD)["messages"][0]
    agent.update_state(THREAD, {"messages": [question.model_copy(update={"content": "Stop."})]})
    agent.update_state(THREAD, {"messages": [RemoveMessage(question.id)]})
    repair, *_, edit, removal = read_turns(saver, "t")[1].steps
    assert (repair.kind, [m.type for m in repair.messages]) == ("repair", ["tool"])
    assert [(old.text, new.text) for old, new in edit.edits] == [("Go.", "Stop.")]
    assert (removal.kind, [m.text for m in removal.removed]) == ("update", ["Stop."])


@pytest.mark.parametrize("pruned", [False, True])
def test_what_another_graph_left_undone_is_no_step_of_later_turns(tmp_path, pruned):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        with pytest.raises(ValueError, match="Down"):
            prebuilt(ScriptedModel([ValueError("Down")]), checkpointer=saver).invoke(
                {"messages": "Hi"}, THREAD
            )
        agent = create_agent(ScriptedModel(["One.", "Two."]), checkpointer=saver)
        agent.invoke("Again", THREAD)
        if pruned:
            Threads(saver).prune()
        agent.invoke("More", THREAD)
        *_, second, third = read_turns(saver, "t")
        assert {step.status for step in (*second.steps, *third.steps)} == {"finished"}
        assert "stopped here: done" in draw(agent, thread="t")


def test_the_runs_of_an_entrypoint(saver):
    worker = create_agent(ScriptedModel(["One.", "Two."]), name="worker")

    @task
    def answer(question):
        return worker.invoke(question)["messages"][-1].text

    @entrypoint(checkpointer=saver)
    def flow(question):
        return answer(question).result()

    flow.invoke("First", THREAD)
    flow.invoke("Second", THREAD)
    inner = [[texts(run) for run in turn.visits[0].nested] for turn in read_turns(saver, "t")]
    assert inner == [[["First", "One."]], [["Second", "Two."]]]
    assert "worker: 1 step" in draw(flow, thread="t")
    assert "Second" in draw(None, format="html", thread="t", checkpointer=saver)
