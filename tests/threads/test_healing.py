"""A turn that was cut short: it can be finished, and a new message loses nothing of it."""

import asyncio
import operator
from typing import Annotated, TypedDict

import langchain.agents
import langgraph.prebuilt
import pytest
from kit import THREAD, add, assert_valid, call
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt
from storage_kit import (
    PATIENCE,
    adder,
    calls_then_answer,
    on,
    outcomes,
    python,
    says,
    texts,
    until,
)

from glassloop import ScriptedModel, Threads, UsageError, build_graph, create_agent, durable, replay
from glassloop.base.metadata_keys import NOT_RUN, UNKNOWN
from glassloop.threads.recovery import session

NEW = says("never mind")
EAGER = ["updates", "custom"]  # gives each update before the next superstep is stored


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]
    mood: str


def note(text: str, runtime: ToolRuntime) -> Command:
    """Take a note."""
    result = ToolMessage(f"noted {text}", tool_call_id=runtime.tool_call_id)
    return Command(update={"messages": [result], "notes": [text]})


def ask() -> str:
    """Ask a person."""
    return interrupt("Well?")


def go_on(agent, run=lambda agent, *args: agent.invoke(*args)):
    """Send a new message, and check that what comes back is valid and is what was stored."""
    state = run(agent, NEW, THREAD)
    assert_valid(state["messages"])
    assert texts(state)[-2:] == ["never mind", "re: never mind"]
    assert agent.get_state(THREAD).values["messages"] == state["messages"]
    return state


@pytest.mark.parametrize("history", ["delta", "full"])
def test_an_abandoned_interrupt_keeps_all_that_its_siblings_did(saver, run, history):
    model = calls_then_answer(call("note", text="a"), call("ask"), call("note", text="b"))
    agent = create_agent(
        model, [note, ask], checkpointer=saver, state_schema=Notes, history=history
    )
    run(agent, "first", THREAD)
    state = go_on(agent, run)
    assert outcomes(state) == ["noted a", UNKNOWN, "noted b"]
    assert state["notes"] == agent.get_state(THREAD).values["notes"] == ["a", "b"]
    assert state["step_count"] == 1
    assert Threads(saver).messages("t") == state["messages"]


def test_a_reducer_that_only_appends_gets_the_results_in_order():
    class Appending(Notes):
        messages: Annotated[list, operator.add]

    model = calls_then_answer(call("ask"), call("note", text="a"))
    agent = create_agent(model, [note, ask], checkpointer=InMemorySaver(), state_schema=Appending)
    agent.invoke("first", THREAD)
    assert outcomes(go_on(agent)) == [UNKNOWN, "noted a"]


@pytest.mark.parametrize(
    "pause", [{"interrupt_before": ["tools"]}, {"interrupt_after": ["agent"]}, {"approve": ["add"]}]
)
def test_calls_that_were_paused_never_ran(saver, pause):
    agent = adder(saver, parallel=2, **pause)
    agent.invoke("first", THREAD)
    assert outcomes(go_on(adder(saver))) == [NOT_RUN, NOT_RUN]


def test_a_pause_asked_for_in_the_call_and_then_edited_never_ran(run):
    agent = adder(InMemorySaver())
    reply = run(agent, "first", THREAD, interrupt_before=["tools"])["messages"][-1]
    reply.tool_calls[0]["args"]["a"] = 5
    agent.update_state(THREAD, {"messages": [reply]})
    assert outcomes(go_on(agent, run)) == [NOT_RUN]


@pytest.mark.parametrize("edit", [False, True])
def test_a_crash_after_a_pause_is_not_taken_for_the_pause(saver, edit):
    def fire() -> str:
        """Take effect, and get cut off."""
        raise KeyboardInterrupt

    model = calls_then_answer(call("fire"))
    agent = create_agent(model, [fire], checkpointer=saver, interrupt_before=["tools"])
    reply = agent.invoke("first", THREAD)["messages"][-1]
    if edit:
        agent.update_state(THREAD, {"messages": [reply]})
    with pytest.raises(KeyboardInterrupt):
        agent.invoke(None, THREAD)
    assert outcomes(go_on(agent)) == [UNKNOWN]


def test_a_result_that_was_already_decided_is_delivered():
    agent = adder(InMemorySaver(), parallel=2, approve=["add"], interrupt_before=["tools"])
    agent.invoke("first", THREAD)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}, {"type": "reject"}]}), THREAD)
    first, second = texts(go_on(agent), "tool")
    assert "new message" in first
    assert second == "This call was not run: a person rejected it."


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [(1, [NOT_RUN]), (2, ["1"]), (3, ["1"])],
    ids=["after the calls", "after the result", "after the answer"],
)
def test_a_closed_stream(saver, chunks, expected):
    agent = adder(saver)
    stream = agent.stream("first", THREAD, stream_mode=EAGER)
    for _ in range(chunks):
        next(stream)
    stream.close()
    state = go_on(agent)
    assert outcomes(state) == expected
    assert ("re: first" in texts(state)) == (chunks == 3)


def test_where_the_store_may_lag_the_outcome_is_unknown():
    agent = adder(InMemorySaver())
    stream = agent.stream("first", THREAD, stream_mode=EAGER, durability="async")
    next(stream)
    stream.close()
    assert outcomes(go_on(agent)) == [UNKNOWN]


def test_a_question_that_was_stored_but_not_yet_taken_is_kept(saver):
    agent = adder(saver)
    stream = agent.stream("first", THREAD, stream_mode="checkpoints")
    assert next(stream)["next"] == [START]
    stream.close()
    assert texts(go_on(agent), "human") == ["first", "never mind"]


async def test_a_cancelled_task(saver, monkeypatch):
    monkeypatch.setattr(session, "SYNC_TOOL_SECONDS", 0.2)  # for which the step of `add` runs on

    async def hang() -> str:
        """Never end."""
        await asyncio.Event().wait()

    model = calls_then_answer(call("hang"), call("add", a=1, b=2))
    agent = create_agent(model, [hang, add], checkpointer=saver)
    added = asyncio.Event()

    async def watch():
        async for update in agent.astream("first", THREAD, stream_mode="updates"):
            if "tools" in update:
                added.set()

    task = asyncio.create_task(watch())
    await asyncio.wait_for(added.wait(), PATIENCE)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert outcomes(await agent.ainvoke(NEW, THREAD)) == [UNKNOWN, "3"]


HANGS = """
import sys, time
from kit import THREAD, add, call
from storage_kit import calls_then_answer
from glassloop import create_agent, open_checkpointer

def slow() -> str:
    "Take long."
    time.sleep(600)

calls = [{**call("add", a=1, b=2), "id": "quick"}, {**call("slow"), "id": "slow"}]
saver = open_checkpointer(sys.argv[1])
agent = create_agent(calls_then_answer(*calls), [add, slow], checkpointer=saver)
agent.batch(["first"] * 2, [THREAD, {"configurable": {"thread_id": "other"}}])
"""


def test_after_kill_9_only_the_call_in_flight_runs_again(where, saver):
    ran = []

    def add(a: int, b: int) -> str:
        """Add."""
        ran.append("quick")

    def slow(runtime: ToolRuntime) -> str:
        """Take long."""
        ran.append(runtime.tool_call_id)
        return "at last"

    with python(HANGS, where):
        until(lambda: [t.message_count for t in Threads(saver).list()] == [3, 3])
    agent = create_agent(calls_then_answer(), [add, slow], checkpointer=saver)
    assert outcomes(go_on(agent)) == ["3", UNKNOWN]
    state = agent.invoke(None, on("other"))
    assert texts(state) == ["first", "3", "at last", "re: first"]
    assert ran == ["slow"]


def spoiler(saver, update):
    def spoil(runtime: ToolRuntime) -> Command:
        """Write what the state cannot take."""
        result = ToolMessage("spoilt", tool_call_id=runtime.tool_call_id)
        return Command(update={**update, "messages": [result, *update.get("messages", ())]})

    model = calls_then_answer(call("spoil"), call("note", text="a"), call("spoil"))
    return create_agent(model, [spoil, note], checkpointer=saver, state_schema=Notes)


BAD_WRITES = [{"messages": [RemoveMessage("no such id")]}, {"notes": 7}]


@pytest.mark.parametrize("update", BAD_WRITES)
def test_a_tools_bad_write_is_its_error(saver, update):
    agent = spoiler(saver, update)
    assert agent.invoke("first", THREAD)["stop_reason"] == "done"
    state = go_on(agent)
    assert "its result cannot be kept" in outcomes(state)[0]
    assert (outcomes(state)[1], state["notes"]) == ("noted a", ["a"])


def test_writes_that_conflict_do_not_block_the_thread(saver):
    graph = build_graph(calls_then_answer(call("note", text="a")), [note], state_schema=Notes)
    for name in ("glad", "sad"):
        graph.add_node(name, lambda _: {"mood": "twice"}).add_edge("tools", name)
    with pytest.raises(Exception, match="one value"):
        (agent := graph.compile(saver)).invoke("first", THREAD)
    state = go_on(agent)
    assert (outcomes(state), state["notes"]) == (["noted a"], ["a"])


@pytest.mark.parametrize("update", BAD_WRITES)
def test_a_nodes_bad_write_does_not_block_the_thread(saver, update):
    graph = build_graph(calls_then_answer(call("note", text="a")), [note], state_schema=Notes)
    agent = graph.insert_after("tools", "spoil", lambda _: update).compile(saver)
    with pytest.raises(Exception, match=r"no such id|concatenate"):
        agent.invoke("first", THREAD)
    state = go_on(agent)
    assert (outcomes(state), state["notes"]) == (["noted a"], ["a"])


def test_bad_input_does_not_block_the_thread(saver):
    agent = adder(saver)
    agent.invoke("first", THREAD)
    with pytest.raises(ValueError, match="no such id"):
        agent.invoke([RemoveMessage("no such id")], THREAD)
    assert texts(go_on(agent), "human") == ["first", "never mind"]


def test_a_fork_takes_nothing_from_the_branch_that_it_leaves(saver):
    agent = adder(saver)
    agent.invoke("first", THREAD)
    before_reply = list(agent.get_state_history(THREAD))[-2]
    state = agent.invoke(NEW, before_reply.config)
    assert [m.text for m in state["messages"]] == ["first", "never mind", "re: never mind"]


def test_naming_the_latest_checkpoint_heals_too(saver):
    model = calls_then_answer(call("add", a=1, b=2), call("ask"))
    agent = create_agent(model, [add, ask], checkpointer=saver)
    agent.invoke("first", THREAD)
    assert outcomes(agent.invoke(NEW, agent.get_state(THREAD).config)) == ["3", UNKNOWN]


def test_a_healthy_thread_is_loaded_once(run):
    loads = []

    class Counting(InMemorySaver):
        def get_tuple(self, config):
            loads.append("checkpoint")
            return super().get_tuple(config)

        def get_delta_channel_history(self, **kwargs):
            loads.append("history")
            return super().get_delta_channel_history(**kwargs)

    agent = adder(Counting(), parallel=2)
    run(agent, "first", THREAD)
    loads.clear()
    run(agent, "second", THREAD)
    assert loads == ["checkpoint", "history"]


# Threads that the prebuilt wrote


@pytest.fixture(params=["create_agent", "create_react_agent"])
def prebuilt(request, recwarn):
    module = langchain.agents if request.param == "create_agent" else langgraph.prebuilt
    return getattr(module, request.param)


def break_thread(prebuilt, saver):
    def fail() -> str:
        """Raise, once the sibling's result is stored."""
        until(lambda: [t.message_count for t in Threads(saver).list()] == [3])
        raise RuntimeError("boom")

    model = calls_then_answer(call("fail"), call("add", a=1, b=2))
    agent = prebuilt(model, [fail, add], checkpointer=saver)
    with pytest.raises(RuntimeError, match="boom"):
        agent.invoke(says("first"), THREAD)


def test_a_new_message_heals_the_prebuilts_crash(prebuilt, saver):
    break_thread(prebuilt, saver)
    assert outcomes(go_on(adder(saver))) == [UNKNOWN, "3"]


def test_the_prebuilts_crash_in_a_tool_can_be_finished(prebuilt, saver):
    def fail() -> str:
        """Work this time."""
        return "fixed"

    break_thread(prebuilt, saver)
    state = create_agent(calls_then_answer(), [fail], checkpointer=saver).invoke(None, THREAD)
    assert texts(state) == ["first", "fixed", "3", "re: first"]


def test_the_prebuilts_crash_in_the_model_can_be_finished(prebuilt, saver):
    with pytest.raises(OSError, match="down"):
        prebuilt(ScriptedModel([OSError("down")]), [add], checkpointer=saver).invoke(
            says("first"), THREAD
        )
    agent = adder(saver)
    assert texts(agent.invoke(None, THREAD)) == ["first", "1", "re: first"]
    assert texts(agent.get_state(THREAD).values) == ["first", "1", "re: first"]


def test_a_thread_that_the_prebuilt_left_broken_in_the_middle(saver):
    dangling = AIMessage("", tool_calls=[{**call("add", a=1, b=1), "id": "lost"}])
    theirs = langchain.agents.create_agent(calls_then_answer(), [add], checkpointer=saver)
    theirs.invoke({"messages": ["first", dangling, "second"]}, THREAD)
    assert outcomes(go_on(adder(saver))) == [UNKNOWN]


def test_the_prebuilts_pause_for_approval_never_ran(saver):
    middleware = [HumanInTheLoopMiddleware({"add": True})]
    model = calls_then_answer(call("add", a=1, b=2))
    theirs = langchain.agents.create_agent(model, [add], middleware=middleware, checkpointer=saver)
    theirs.invoke(says("first"), THREAD)
    with pytest.raises(UsageError, match=r"HumanInTheLoopMiddleware.*new message"):
        adder(saver).invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert outcomes(go_on(adder(saver))) == [NOT_RUN]


# As a node of a parent graph


@pytest.mark.parametrize("remembers", [True, None])
def test_a_new_message_to_a_parent_graph(saver, run, remembers):
    model = calls_then_answer(call("add", a=1, b=2), call("ask"))
    child = create_agent(model, [add, ask], checkpointer=remembers)
    builder = StateGraph(MessagesState).add_node("helper", child).add_edge(START, "helper")
    parent = builder.compile(saver)
    run(parent, says("first"), THREAD)
    state = run(parent, NEW, THREAD)
    assert_valid(state["messages"])
    assert_valid(model.inputs[-1])
    assert texts(state)[-1] == "re: never mind"
    assert outcomes({"messages": model.inputs[-1]}) == (["3", UNKNOWN] if remembers else [])


def test_a_durable_parent_keeps_what_a_nested_agent_had_done(saver, run):
    def build(model):
        child = create_agent(model, [add, ask], record=True)
        middle = StateGraph(MessagesState).add_node("helper", child).add_edge(START, "helper")
        root = StateGraph(MessagesState).add_node("team", middle.compile()).add_edge(START, "team")
        return durable(root.compile(saver))

    parent = build(model := calls_then_answer(call("add", a=1, b=2), call("ask")))
    run(parent, says("first"), THREAD)
    state = run(parent, NEW, THREAD)
    assert_valid(state["messages"])
    assert outcomes(state) == outcomes({"messages": model.inputs[-1]}) == ["3", UNKNOWN]
    assert parent.get_state(THREAD).values["messages"] == state["messages"]
    assert (result := replay(build(ScriptedModel([])), saver)).same, result
