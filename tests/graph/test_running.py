"""Streams, batches, state edits and time travel. The models are scripted."""

from contextvars import ContextVar

import pytest
from kit import THREAD, add, assert_valid, call, results
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime

from glassloop import Limits, ScriptedModel, create_agent, final_answer, open_checkpointer


def count(runtime: ToolRuntime) -> str:
    """Count, and report progress."""
    runtime.stream_writer("halfway")
    return "3"


def echo(sent):
    """One round of `add`, then an answer that quotes the result."""
    return f"It is {sent[-1].content}" if sent[-1].type == "tool" else call("add", a=1, b=2)


@pytest.fixture(params=["sync", "async"])
def stream(request):
    async def chunks(agent, *args, **kwargs):
        if request.param == "sync":
            return list(agent.stream(*args, **kwargs))
        return [chunk async for chunk in agent.astream(*args, **kwargs)]

    return chunks


@pytest.fixture
def agent():
    return create_agent(ScriptedModel([call("count"), "There are three."]), [count])


async def test_values(stream, agent):
    states = await stream(agent, "go", stream_mode="values")
    assert [(len(s["messages"]), s["stop_reason"]) for s in states] == [
        (1, None),
        (2, None),
        (3, None),
        (4, "done"),
    ]
    assert set(states[-1]) == {"messages", "step_count", "stop_reason"}


async def test_updates(stream, agent):
    updates = await stream(agent, "go")
    assert [(node, set(update)) for chunk in updates for node, update in chunk.items()] == [
        ("agent", {"messages", "step_count"}),
        ("tools", {"messages"}),
        ("agent", {"messages", "step_count", "stop_reason"}),
    ]


@pytest.mark.parametrize("callbacks", [[], [BaseCallbackHandler()]], ids=["untraced", "traced"])
async def test_a_models_and_a_tools_own_callbacks_hear_the_same_in_any_run(stream, callbacks):
    heard = []

    class Own(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, _, *, name, metadata, tags, **__):
            heard.append((name, metadata["langgraph_node"], metadata["user"], "night" in tags))

        on_tool_start = on_chat_model_start

    model, adder = ScriptedModel([echo], loop=True), tool(add)
    model.callbacks = adder.callbacks = [Own()]
    config = {"callbacks": callbacks, "metadata": {"user": "u1"}, "tags": ["night"]}
    await stream(create_agent(model, [adder]), "go", config)
    assert heard == [(None, node, "u1", True) for node in ("agent", "tools", "agent")]


async def test_a_context_variable_that_a_step_sets_stays_in_that_step(stream):
    tenant, seen = ContextVar("tenant", default=None), []

    def prompt(state):
        seen.append(tenant.get())
        tenant.set("a")
        return state["messages"]

    await stream(create_agent(ScriptedModel([echo], loop=True), [add], prompt=prompt), "go")
    assert [*seen, tenant.get()] == [None, None, None]


async def test_tokens_come_once(stream, agent):
    messages = [message for message, _ in await stream(agent, "go", stream_mode="messages")]
    assert [m.content for m in messages if m.content] == ["3", "There ", "are ", "three."]
    assert isinstance(messages[-1], AIMessageChunk)


async def test_the_wrap_up_streams_too(stream):
    agent = create_agent(
        ScriptedModel([call("count"), "So far."]), [count], limits=Limits(max_steps=1)
    )
    chunks = await stream(agent, "go", stream_mode="messages")
    assert "".join(m.text for m, about in chunks if about["langgraph_node"] == "guard") == "So far."


async def test_custom(stream, agent):
    assert await stream(agent, "go", stream_mode="custom") == ["halfway"]


async def test_events(agent):
    events = [event async for event in agent.astream_events("go")]
    assert [e["name"] for e in events if e["event"] == "on_tool_end"] == ["count"]
    tokens = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == "There are three."


async def test_batch():
    agent = create_agent(ScriptedModel([lambda sent: sent[-1].text.upper()], loop=True))
    for states in (agent.batch(["a", "b"]), await agent.abatch(["a", "b"])):
        assert [final_answer(state) for state in states] == ["A", "B"]


def test_the_typed_output_of_version_2(agent):
    assert final_answer(agent.invoke("go", version="v2")) == "There are three."


@pytest.fixture(params=["delta", "full"])
def paused(request, tmp_path, run):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        model = ScriptedModel([echo], loop=True)
        agent = create_agent(
            model, [add], checkpointer=saver, interrupt_before=["tools"], history=request.param
        )
        assert run(agent, "go", THREAD)["stop_reason"] is None
        assert agent.get_state(THREAD).next == ("tools",)
        yield agent


def test_editing_a_call_before_it_runs(run, paused):
    reply = paused.get_state(THREAD).values["messages"][-1]
    reply.tool_calls[0]["args"]["b"] = 41
    paused.update_state(THREAD, {"messages": [reply]})
    state = run(paused, None, THREAD)
    assert (final_answer(state), len(results(state))) == ("It is 42", 1)


@pytest.mark.parametrize("as_node", ["tools", None])
def test_answering_a_call_oneself(run, paused, as_node):
    call_id = paused.get_state(THREAD).values["messages"][-1].tool_calls[0]["id"]
    paused.update_state(THREAD, {"messages": [ToolMessage("7", tool_call_id=call_id)]}, as_node)
    assert final_answer(run(paused, None, THREAD)) == "It is 7"


def test_ending_the_turn_oneself(run, paused):
    paused.update_state(THREAD, {"messages": [AIMessage("Never mind.")]}, "agent")
    state = paused.get_state(THREAD)
    assert (state.next, state.values["stop_reason"]) == ((), "done")
    assert_valid(state.values["messages"])


def test_time_travel_forks_and_leaves_the_past(run, paused):
    run(paused, None, THREAD)
    first_end = paused.get_state(THREAD)
    past = next(state for state in paused.get_state_history(THREAD) if state.next == ("tools",))
    reply = past.values["messages"][-1]
    reply.tool_calls[0]["args"]["b"] = 9
    forked = run(paused, None, paused.update_state(past.config, {"messages": [reply]}))
    assert (final_answer(forked), forked["step_count"]) == ("It is 10", 2)
    assert paused.get_state(THREAD).values["messages"] == forked["messages"]
    assert paused.get_state(first_end.config).values == first_end.values


def test_a_thread_can_be_seeded(run):
    agent = create_agent(ScriptedModel([lambda sent: str(len(sent))]), checkpointer=InMemorySaver())
    agent.update_state(THREAD, {"messages": [("user", "hi"), ("ai", "Hello")]})
    assert final_answer(run(agent, "more", THREAD)) == "3"


def test_a_graph_with_no_checkpointer_runs_inside_a_tool(run):
    inner = StateGraph(MessagesState).add_node("n", lambda state: None).add_edge(START, "n")

    def consult() -> int:
        """Run another graph."""
        return len(inner.compile(checkpointer=False).invoke({"messages": "hi"})["messages"])

    agent = create_agent(
        ScriptedModel([call("consult"), "ok"]), [consult], checkpointer=InMemorySaver()
    )
    assert results(run(agent, "go", THREAD))[0].content == "1"
