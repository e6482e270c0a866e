"""What storage takes LangGraph to do, seen from outside. A failure here names what has changed."""

from typing import Annotated, TypedDict

import pytest
from kit import THREAD
from langchain_core.messages import HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from storage_kit import adder, on, run_in_progress, texts

from glassloop import StorageError, ThreadBusy, Threads, open_checkpointer


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, new: sum(new, old))]


def said(text):
    return {"messages": [HumanMessage(text, id=text)]}


@pytest.fixture
def paused():
    """A plain graph whose node `done` has finished, beside a sent node `waits` that has paused."""
    builder = StateGraph(State)
    builder.add_node("done", lambda _: said("done"))
    builder.add_node("waits", lambda _: interrupt("?"))
    builder.add_conditional_edges(START, lambda _: ["done", Send("waits", {})])
    graph = builder.compile(InMemorySaver())
    graph.invoke(said("input"), THREAD)
    return graph


def test_a_checkpoint_shows_its_pause_and_what_its_tasks_wrote(paused):
    (thread,) = Threads(paused).list()
    assert thread.status == "paused"
    assert texts(Threads(paused).messages("t")) == ["input", "done"]


def test_writes_of_no_task_are_applied_and_stored_with_new_input(paused):
    agent = adder(paused.checkpointer)
    state = agent.invoke("next", THREAD)
    assert texts(state, "human") == ["input", "done", "next"]
    assert agent.get_state(THREAD).values == state


def test_metadata_counts_a_delta_channels_updates():
    (agent := adder(saver := InMemorySaver())).invoke("hi", THREAD)
    saver.writes.clear()
    with pytest.raises(StorageError, match="lost part of its history"):
        agent.get_state(THREAD)


def test_the_flag_of_a_resumed_checkpoint_changes_nothing_for_langgraph():
    agent = adder(InMemorySaver(), interrupt_before=["tools"])
    agent.invoke("hi", THREAD)
    before = agent.get_state(THREAD)
    assert texts(agent.invoke(None, THREAD)) == ["hi", "1", "re: hi"]
    after = agent.get_state(before.config)
    assert (after.values, after.next) == (before.values, before.next)
    assert [task.id for task in after.tasks] == [task.id for task in before.tasks]


def test_ids_follow_those_of_a_machine_whose_clock_is_ahead(monkeypatch):
    agent = adder(InMemorySaver())
    monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", 0x2F0 << 48)
    agent.invoke("there", THREAD)
    checkpoint_ids._last_v6_timestamp = None
    agent.invoke("here", THREAD)
    assert texts(agent.get_state(THREAD).values, "human") == ["there", "here"]


async def test_an_aiosqlite_connection_tells_which_file_to_lock(tmp_path):
    async with AsyncSqliteSaver.from_conn_string(path := str(tmp_path / "a.db")) as plain:
        with open_checkpointer(path) as ours, run_in_progress(ours), pytest.raises(ThreadBusy):
            await adder(plain).ainvoke("hi", on("t", lock_timeout=0))
