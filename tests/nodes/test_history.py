"""`history="delta"`: the same messages as `add_messages` gives, in linear storage."""

import copy
import operator
import random
from typing import Annotated

import pytest
from kit import THREAD, add, assert_valid, call
from langchain.agents import create_agent as prebuilt
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite
from typing_extensions import TypedDict

from glassloop import AgentGraph, Limits, ScriptedModel, UsageError, create_agent, open_checkpointer


def writer(script):
    """A graph that makes one write of the script in each run."""
    graph = AgentGraph()
    graph.add_node("write", lambda state: {"messages": script(state["messages"])})
    return graph.add_edge(START, "write").compile(InMemorySaver())


def random_write(dice, ids):
    known = [*ids]

    def item():
        text = str(dice.randrange(3))
        options = [text, ("ai", text), {"role": "user", "content": text}, AIMessageChunk(text)]
        options += [HumanMessage(text), AIMessage(text, id=f"m{dice.randrange(6)}")]
        if known:
            options += [
                RemoveMessage(dice.choice(known)),
                AIMessage(text, id=dice.choice(known)),
            ] * 2
        return dice.choice(options)

    if dice.random() < 0.1:
        return [item(), RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("fresh"), "start"]
    return item() if dice.random() < 0.3 else [item() for _ in range(dice.randrange(4))]


@pytest.mark.parametrize("seed", range(10))
def test_the_reducer_agrees_with_add_messages_and_its_ids_survive_a_reload(seed):
    dice, expected = random.Random(seed), []

    def script(thread):
        write = random_write(dice, [message.id for message in thread])
        expected[:] = add_messages(thread, copy.deepcopy(write))
        return write

    agent = writer(script)
    for _ in range(20):
        messages = agent.invoke({"messages": []}, THREAD)["messages"]
        assert [(type(m), m.content) for m in messages] == [(type(m), m.content) for m in expected]
        assert agent.get_state(THREAD).values["messages"] == messages
        assert len({message.id for message in messages} - {None}) == len(messages)


def test_removing_an_unknown_message_is_an_error():
    with pytest.raises(UsageError, match="no message with that id"):
        writer(lambda thread: [RemoveMessage("nowhere")]).invoke("hi", THREAD)


def test_overwrite_then_append():
    agent = writer(lambda thread: Overwrite([("user", "only")]) if len(thread) == 1 else [])
    agent.invoke("first", THREAD)
    assert [m.content for m in agent.invoke("next", THREAD)["messages"]] == ["only", "next"]


def stored_bytes(rounds, **options):
    def fetch(n: int) -> str:
        """Fetch a kilobyte."""
        return f"{n:04}" * 256

    model = ScriptedModel([*(call("fetch", n=n) for n in range(rounds)), "done"])
    with open_checkpointer(":memory:") as saver:
        agent = create_agent(
            model, [fetch], limits=Limits(max_steps=999), checkpointer=saver, **options
        )
        assert agent.invoke("go", THREAD)["step_count"] == rounds + 1
        assert len(agent.get_state(THREAD).values["messages"]) == 2 * rounds + 2
        pages, size = (
            saver.conn.execute(f"PRAGMA {p}").fetchone()[0] for p in ("page_count", "page_size")
        )
        return pages * size


def test_storage_is_linear():
    assert stored_bytes(500) < 15 * stored_bytes(50)


def test_a_users_plain_add_messages_is_stored_as_a_delta_too():
    assert stored_bytes(50, state_schema=MessagesState) < stored_bytes(50, history="full") / 5


def test_a_users_own_reducer_is_kept(run):
    class Appending(TypedDict):
        messages: Annotated[list, operator.add]

    model = ScriptedModel([call("add", a=1, b=1), "2", "again"])
    agent = create_agent(model, [add], state_schema=Appending, checkpointer=InMemorySaver())
    twice = HumanMessage("hi", id="same")
    run(agent, {"messages": [twice]}, THREAD)
    messages = run(agent, {"messages": [twice]}, THREAD)["messages"]
    assert [m.content for m in messages] == ["hi", "", "2", "2", "hi", "again"]
    assert_valid(messages)


def test_one_thread_opens_as_delta_as_full_and_in_the_prebuilt(tmp_path):
    model = ScriptedModel([call("add", a=1, b=1), "2"], loop=True)
    with open_checkpointer(tmp_path / "threads.db") as saver:
        delta = create_agent(model, [add], checkpointer=saver)
        full = create_agent(model, [add], checkpointer=saver, history="full")
        theirs = prebuilt(model, [add], checkpointer=saver)
        for turn, agent in enumerate([delta, full, delta, theirs, delta, delta, theirs, full], 1):
            assert len(agent.invoke({"messages": "go"}, THREAD)["messages"]) == 4 * turn
