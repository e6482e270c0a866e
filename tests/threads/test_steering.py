"""`Threads.steer` and `Threads.stop`. The models are scripted."""

import asyncio
import operator
import random
import runpy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from fake_ollama import FakeOllama, Reply
from kit import THREAD, add, assert_valid, call, glassloop, runaway
from langchain.agents import create_agent as create_prebuilt
from langchain.agents.middleware import PIIMiddleware, after_agent, after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from glassloop import (
    Limits,
    ScriptedModel,
    StorageError,
    Threads,
    UsageError,
    as_node,
    as_tool,
    build_graph,
    create_agent,
    durable,
    open_checkpointer,
    replay,
)

own_file = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "by_hand.py"))["build"]
GO = {"messages": [("user", "Go.")]}
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def standard(model, tools, max_steps=25, **options):
    return create_agent(model, tools, limits=Limits(max_steps=max_steps), **options)


def in_workflow(model, tools, checkpointer=None, **options):
    graph = StateGraph(MessagesState).add_node("work", as_node(standard(model, tools, **options)))
    return graph.add_edge(START, "work").compile(checkpointer)


def in_durable_workflow(model, tools, checkpointer=None, **options):
    graph = StateGraph(MessagesState).add_node("work", standard(model, tools, **options))
    return durable(graph.add_edge(START, "work").compile(checkpointer))


@pytest.fixture(params=[standard, own_file, in_workflow, in_durable_workflow])
def build(request):
    return request.param


TWO_WIRINGS = pytest.mark.parametrize("build", [own_file, in_durable_workflow])


@pytest.fixture
def memory():
    return InMemorySaver()


def steering(saver, *texts, then):
    """A step of a script, during which these messages are sent."""

    def step(_):
        assert all(Threads(saver).steer("t", text) for text in texts)
        if isinstance(then, Exception):
            raise then
        return then

    return step


def said(messages):
    return [message.text or "(calls)" for message in messages]


def test_messages_follow_the_results_in_their_order(build, memory):
    calls = [call("add", a=1, b=1), call("add", a=2, b=2)]
    model = ScriptedModel([steering(memory, "One.", "Two.", then=calls), "Done."])
    state = build(model, [add], checkpointer=memory).invoke(GO, THREAD)
    assert said(model.inputs[1]) == ["Go.", "(calls)", "2", "4", "One.", "Two."]
    assert len(model.inputs) == 2
    assert said(state["messages"])[-3:] == ["One.", "Two.", "Done."]
    assert not any(key.startswith("_") for key in state)


def test_a_final_answer_does_not_end_a_turn_that_has_a_message(build, run, memory):
    model = ScriptedModel([steering(memory, "In French.", then="Hello."), "Bonjour.", "Bye."])
    agent = build(model, [add], checkpointer=memory)
    assert said(run(agent, GO, THREAD)["messages"]) == ["Go.", "Hello.", "In French.", "Bonjour."]
    assert not Threads(memory).steer("t", "Too late.")
    assert said(run(agent, GO, THREAD)["messages"])[4:] == ["Go.", "Bye."]


@pytest.mark.parametrize("build", [standard, own_file])
def test_steering_stays_under_the_turns_limits(build, memory):
    model = ScriptedModel([steering(memory, "More.", then="Some.")], loop=True)
    agent = build(model, [add], max_steps=2, checkpointer=memory)
    state = agent.invoke(GO, THREAD)
    assert (state["step_count"], state["stop_reason"], len(model.inputs)) == (2, "max_steps", 3)
    # What was sent during the wrap-up comes with the next run.
    state = build(ScriptedModel(["Done."]), [add], checkpointer=memory).invoke(GO, THREAD)
    assert said(state["messages"]).count("More.") == 3
    assert said(state["messages"])[-3:] == ["Go.", "More.", "Done."]


@pytest.mark.parametrize(
    ("build", "where"),
    [(standard, "postgres"), (own_file, "sqlite"), (in_workflow, "sqlite")],
    indirect=["where"],
)
def test_a_paused_turn_takes_a_message_and_stays_paused(build, saver):
    model = ScriptedModel([call("add", a=1, b=1), "Done."])
    agent, threads = build(model, [add], approve=["add"], checkpointer=saver), Threads(saver)
    agent.invoke(GO, THREAD)
    assert not threads.stop("t")
    assert threads.steer("t", "Be brief.")
    assert agent.get_state(THREAD).interrupts
    agent.invoke(APPROVE, THREAD)
    assert said(model.inputs[1]) == ["Go.", "(calls)", "2", "Be brief."]


@TWO_WIRINGS
@pytest.mark.parametrize("next_input", [None, {"messages": [("user", "Again.")]}])
@pytest.mark.parametrize("was_delivered", [False, True])
def test_a_message_comes_once_through_a_crash(build, memory, next_input, was_delivered):
    down = ValueError("down")
    first = [steering(memory, "Mind this.", then=call("add", a=1, b=1)), down]
    script = first if was_delivered else [steering(memory, "Mind this.", then=down)]
    with pytest.raises(ValueError, match="down"):
        build(ScriptedModel(script), [add], checkpointer=memory).invoke(GO, THREAD)
    assert not Threads(memory).steer("t", "Nothing runs.")
    model = ScriptedModel(["Done."], loop=True)
    for given in (next_input, GO):
        state = build(model, [add], checkpointer=memory).invoke(given, THREAD)
        assert said(model.inputs[-1]).count("Mind this.") == 1
    assert_valid(state["messages"])


def test_hooks_see_it_before_the_model_does(memory):
    seen, ended = [], []
    model = ScriptedModel([steering(memory, "I am a@example.com", "Yes.", then="Who?"), "Noted."])
    create_agent(
        model,
        middleware=[PIIMiddleware("email"), after_agent(lambda *_: ended.append(1))],
        pre_model_hook=lambda state: seen.append(state["messages"][-1].text),
        checkpointer=memory,
    ).invoke("Go.", THREAD)
    assert said(model.inputs[1]) == ["Go.", "Who?", "I am [REDACTED_EMAIL]", "Yes."]
    assert (seen[0], seen[-1], len(seen), ended) == ("Go.", "Yes.", 3, [1])


def test_it_passes_a_critic_and_a_direct_result(memory):
    def critic(_):
        if len(model.inputs) == 2:
            Threads(memory).steer("t", "Late.")

    model = ScriptedModel([steering(memory, "Why?", then=call("add", a=1, b=1)), "So.", "Done."])
    graph = build_graph(model, [tool(add, return_direct=True)])
    state = graph.insert_after("agent", "critic", critic).compile(memory).invoke("Go.", THREAD)
    assert said(state["messages"]) == ["Go.", "(calls)", "2", "Why?", "So.", "Late.", "Done."]
    assert (state["stop_reason"], state["step_count"]) == ("done", 3)


def test_it_never_goes_to_an_agent_inside_a_tool(run, memory):
    inner = ScriptedModel([steering(memory, "For the boss.", then=call("add", a=1, b=1)), "Two."])
    worker = as_tool(create_agent(inner, [add], name="worker"))
    outer = ScriptedModel([call("worker", task="Add."), "Done."])
    run(create_agent(outer, [worker], checkpointer=memory), GO, THREAD)
    assert said(inner.inputs[1]) == ["Add.", "(calls)", "2"]
    assert said(outer.inputs[1])[-2:] == ["Two.", "For the boss."]


def test_a_thread_whose_only_agent_of_ours_is_in_a_tool_takes_none(memory):
    inner = ScriptedModel([lambda _: str(Threads(memory).steer("t", "Anyone?"))])
    worker = as_tool(create_agent(inner, name="worker"))
    outer = ScriptedModel([call("worker", task="Add."), "Done."])
    state = create_prebuilt(outer, [worker], checkpointer=memory).invoke(GO, THREAD)
    assert said(state["messages"])[2:] == ["False", "Done."]


def test_a_workflow_keeps_it_for_its_agent_and_refuses_it_after_that(memory):
    class State(TypedDict):
        messages: list
        accepted: Annotated[list, operator.add]

    def send(_):
        return {"accepted": [Threads(memory).steer("t", "Mind this.")]}

    model = ScriptedModel(["Done."])
    graph = StateGraph(State).add_sequence(
        [("before", send), ("work", as_node(create_agent(model))), ("after", send)]
    )
    graph.add_edge(START, "before").add_edge("after", END)
    assert durable(graph.compile(memory)).invoke(GO, THREAD)["accepted"] == [True, False]
    assert said(model.inputs[0]) == ["Go.", "Mind this."]


@pytest.mark.parametrize("build", [standard, own_file])
def test_streams_and_the_trace_show_it_and_the_run_replays(build, memory):
    script = [steering(memory, "One.", then=call("add", a=1, b=1))]
    script += [steering(memory, "Two.", then="So far."), "Done."]
    agent = build(ScriptedModel(script), [add], checkpointer=memory)
    chunks = list(agent.stream(GO, THREAD, stream_mode=["messages", "updates"]))
    streamed = [chunk[0] for mode, chunk in chunks if mode == "messages"]
    assert said(m for m in streamed if m.type == "human") == ["One.", "Two."]
    updates = [chunk["agent"] for mode, chunk in chunks if mode == "updates" and "agent" in chunk]
    assert said(m for u in updates for m in u.get("messages", ())).count("One.") == 1
    assert "steer   One." in Threads(memory).show("t")
    assert replay(build(ScriptedModel([]), [add]), memory, "t").same


def test_no_race_with_the_end_of_a_turn_loses_or_doubles_one(saver):
    chance, accepted, threads = random.Random(0), [], Threads(saver)
    model = ScriptedModel([lambda _: time.sleep(0.005) or "Done."], loop=True)
    agent = create_agent(model, checkpointer=saver)
    with ThreadPoolExecutor(1) as pool:
        for number in range(15):
            turn = pool.submit(agent.invoke, "Go.", THREAD)
            time.sleep(chance.uniform(0, 0.02))
            accepted += [f"n{number}"] * threads.steer("t", f"n{number}")
            messages = turn.result()["messages"]
            assert [text for text in said(messages) if text.startswith("n")] == accepted
            assert messages[-1].text == "Done."
    assert accepted


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_another_process_steers_and_stops(where):
    def other_process(*args):
        assert glassloop("threads", *args, "--db", where).returncode == 0
        return call("add", a=1, b=1)

    script = [
        lambda _: other_process("steer", "t", "Mind this."),
        lambda _: other_process("stop", "t"),
    ]
    model = ScriptedModel([*script, "Never."])
    with open_checkpointer(where) as saver:
        state = create_agent(model, [add], checkpointer=saver).invoke("Go.", THREAD)
    assert said(model.inputs[-1])[-1] == "Mind this."
    assert (state["stop_reason"], len(model.inputs)) == ("cancelled", 2)


@pytest.mark.parametrize(
    ("build", "hangs_in"),
    [
        (standard, "nested agent"),
        (own_file, "model"),
        (own_file, "tool"),
        (in_workflow, "tool"),
        (in_durable_workflow, "model"),
    ],
)
def test_stop_ends_a_hung_turn_and_no_later_one(build, run, memory, hangs_in, monkeypatch):
    monkeypatch.setattr("glassloop.base.deadline.RUNG_POLL_SECONDS", 600)  # a stop must wake it
    release = threading.Event()

    def hang(_=None):
        """Never end."""
        time.sleep(0.02)  # until the run waits for it
        assert Threads(memory).stop("t")
        release.wait(60)
        return "Late."

    worker = as_tool(create_agent(ScriptedModel([hang]), name="worker"))
    first = {"model": hang, "tool": call("hang"), "nested agent": call("worker", task="Go.")}
    agent = build(ScriptedModel([first[hangs_in]]), [hang, worker], checkpointer=memory)
    try:
        state = run(agent, GO, THREAD)
    finally:
        release.set()
    assert "Late." not in said(state["messages"])
    assert state["messages"][-1].response_metadata["stop_reason_of_turn"] == "cancelled"
    assert_valid(state["messages"])
    assert not Threads(memory).stop("t")
    later = build(ScriptedModel(["Done."]), [hang, worker], checkpointer=memory)
    assert said(run(later, GO, THREAD)["messages"])[-1] == "Done."


def test_stop_closes_a_silent_stream_of_a_sync_run_and_keeps_its_words(memory, monkeypatch):
    words, seen = "So far", []
    with FakeOllama([Reply(words, calls=[("add", {"a": 1, "b": 1})], ending="hang")]) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        agent = create_agent(
            "scripted",
            [add],
            post_model_hook=lambda state: seen.append(state["messages"][-1].text),
            middleware=[after_model(lambda state, _: seen.append(state["messages"][-1].text))],
            checkpointer=memory,
        )
        shown = ""
        for chunk, _ in agent.stream("Go.", THREAD, stream_mode="messages"):
            if (shown := shown + chunk.text) == words:
                Threads(memory).stop("t")
        assert server.client_has_left.wait(30)
    state = agent.get_state(THREAD).values
    assert (state["stop_reason"], len(server.chats)) == ("cancelled", 1)
    assert (said(state["messages"]), seen) == (["Go.", words], [words] * 2)


@pytest.mark.parametrize("build", [standard, own_file])
def test_a_stopped_turn_does_not_pause_for_an_approval(build, memory):
    model = ScriptedModel([call("add", a=1, b=1)])
    agent = build(model, [add], approve=lambda _: Threads(memory).stop("t"), checkpointer=memory)
    state = agent.invoke(GO, THREAD)
    assert "__interrupt__" not in state
    assert "not_run" in state["messages"][2].response_metadata
    assert state["messages"][-1].response_metadata["stop_reason_of_turn"] == "cancelled"


def test_a_result_from_before_a_message_is_not_the_turns(memory):
    class Sum(BaseModel):
        total: int

    model = ScriptedModel([steering(memory, "Add 1.", then=call("Sum", total=1))])
    limits = Limits(max_steps=1, on_limit="stop")
    agent = create_agent(
        model, response_format=ToolStrategy(Sum), limits=limits, checkpointer=memory
    )
    state = agent.invoke("Go.", THREAD)
    assert (state["stop_reason"], state["structured_response"]) == ("max_steps", None)


def test_a_message_does_not_come_again_after_a_handoff(run, memory):
    def escalate() -> Command:
        """Pass it on."""
        return Command(graph=Command.PARENT, goto="desk")

    first = steering(memory, "Mind this.", then="Hm.")
    model = ScriptedModel([first, call("escalate"), "Done."])
    graph = StateGraph(MessagesState).add_node("front", as_node(create_agent(model, [escalate])))
    graph = graph.add_node("desk", lambda _: None).add_edge(START, "front").compile(memory)
    for _ in range(2):
        run(graph, GO, THREAD)
    assert [said(sent).count("Mind this.") for sent in model.inputs] == [0, 1, 0]


def test_a_copy_of_a_thread_has_its_waiting_messages(saver):
    model = ScriptedModel([call("add", a=1, b=1), "Done.", "Done."])
    agent, threads = standard(model, [add], approve=["add"], checkpointer=saver), Threads(saver)
    agent.invoke(GO, THREAD)
    assert threads.steer("t", "Be brief.")
    threads.copy("t", "copy")
    for thread in ("t", "copy"):
        state = agent.invoke(APPROVE, {"configurable": {"thread_id": thread}})
        assert said(state["messages"])[3:] == ["Be brief.", "Done."]


def test_what_a_killed_sender_has_left_reaches_no_later_turn(tmp_path):
    """The rows are those of the stored format."""
    model = ScriptedModel([lambda _: str(Threads(saver).steer("t", "Fresh.")), "Done."])
    with open_checkpointer(tmp_path / "threads.db") as saver:
        saver.make_inbox()
        for id, body in (("message", '{"content": "Stale."}'), ("stop", None)):
            saver.query("INSERT INTO glassloop_inbox VALUES ('t', ?, ?, 'offered', 1)", id, body)
        state = create_agent(model, checkpointer=saver).invoke("Go.", THREAD)
    assert said(state["messages"]) == ["Go.", "True", "Fresh.", "Done."]


def test_a_role_without_the_table_runs_and_is_told_what_it_cannot_reach(postgres):
    address = postgres.new_database()
    with open_checkpointer(address) as owner:
        owner.query(f"CREATE ROLE clerk LOGIN PASSWORD '{postgres.password}'")
        owner.query("GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk")
        owner.query("REVOKE ALL ON glassloop_inbox FROM clerk")
    with open_checkpointer(address.replace("owner", "clerk")) as saver:
        model = ScriptedModel([steering(saver, "From here.", then="So."), call("add", a=1, b=1)])
        state = standard(model, [add], approve=["add"], checkpointer=saver).invoke(GO, THREAD)
        assert "From here." in said(state["messages"])
        with pytest.raises(StorageError, match="GRANT SELECT"):
            Threads(saver).steer("t", "To the pause.")
        Threads(saver).delete("t")
        assert not Threads(saver).steer("t", "To nobody.")


async def test_the_async_forms(saver):
    async def slow() -> str:
        """Take a while."""
        started.set()
        await asyncio.sleep(60)

    started, threads = asyncio.Event(), Threads(saver)
    agent = create_agent(ScriptedModel([call("slow"), "Done."]), [slow], checkpointer=saver)
    turn = asyncio.create_task(agent.ainvoke("Go.", THREAD))
    await started.wait()
    assert await threads.asteer("t", HumanMessage([{"type": "text", "text": "\0 é \ud800"}]))
    assert await threads.astop("t")
    assert (await turn)["stop_reason"] == "cancelled"
    assert said((await agent.ainvoke("On.", THREAD))["messages"])[-2:] == ["\0 é \ufffd", "Done."]


def test_deleting_a_thread_deletes_its_messages(saver, memory):
    for store, delete in ((saver, saver.delete_thread), (memory, Threads(memory).delete)):
        create_agent(runaway(), [add], approve=["add"], checkpointer=store).invoke("Go.", THREAD)
        assert Threads(store).steer("t", "Secret.")
        delete("t")
        state = create_agent(ScriptedModel(["Hi."]), checkpointer=store).invoke("New.", THREAD)
        assert said(state["messages"]) == ["New.", "Hi."]


def test_bad_input(memory):
    threads = Threads(memory)
    assert not threads.steer("nobody", "Hello?")
    assert not threads.stop("nobody")
    for message, words in [
        (" ", "empty"),
        ("x" * 10**6, "1 MB"),
        (AIMessage("Hi"), "HumanMessage"),
    ]:
        with pytest.raises(UsageError, match=words):
            threads.steer("t", message)
    plain = StateGraph(MessagesState).add_node("a", lambda _: None).add_edge(START, "a").compile()
    with pytest.raises(UsageError, match="AgentState"):
        durable(plain, steer="a")
