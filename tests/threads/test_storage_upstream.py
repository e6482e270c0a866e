"""What base/upstream/storage.py takes LangGraph to do. A failure here names what has changed."""

import operator
from typing import Annotated, TypedDict

import aiosqlite
import pytest
from kit import THREAD
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from glassloop.base.io import SYNC, run_now
from glassloop.base.upstream import storage as upstream
from glassloop.base.upstream.graphs import CompiledBase


class State(TypedDict):
    log: Annotated[list, DeltaChannel(lambda old, new: sum(new, old))]
    plain: Annotated[list, operator.add]


@pytest.fixture
def paused():
    """A graph whose node `done` has finished, beside a sent node `waits` that has paused."""
    builder = StateGraph(State)
    builder.add_node("done", lambda _: {"log": ["done"]})
    builder.add_node("waits", lambda _: interrupt("?"))
    builder.add_conditional_edges(START, lambda _: ["done", Send("waits", {})])
    graph = builder.compile(InMemorySaver())
    chunks = list(graph.stream({"log": ["input"]}, THREAD))
    assert sum(map(upstream.announces_pause, chunks)) == 1
    return graph


def test_a_checkpoint_shows_its_tasks_and_their_writes(paused):
    saved, first = paused.checkpointer.list(THREAD)
    assert upstream.due_nodes(first.checkpoint) == {START}
    assert upstream.due_nodes(saved.checkpoint) == {"done", "waits"}
    assert upstream.is_interrupted(saved)
    assert upstream.unapplied_writes(saved, ["log"]) == [[("log", ["done"])]]


def test_metadata_counts_a_delta_channels_updates(paused):
    assert upstream.since_whole_copy(paused.checkpointer.get_tuple(THREAD)) == {"log": [1, 2]}


def test_writes_of_no_task_are_applied_and_stored_with_new_input(paused):
    class Amending(upstream.Relay):
        async def load(self, config, io):
            saved = await super().load(config, io)
            return upstream.with_writes_before_input(saved, [("log", ["a"]), ("plain", ["b"])])

    amended = paused.copy({"checkpointer": Amending(paused.checkpointer)})
    amended.invoke({"log": ["next"]}, THREAD)
    expected = {"log": ["input", "a", "next", "done"], "plain": ["b"]}
    assert paused.get_state(THREAD).values == expected


def test_a_flag_changes_nothing_for_langgraph(paused):
    saver, before = paused.checkpointer, paused.get_state(THREAD)
    flag = "00000000-0000-0000-0000-00000000000f"
    run_now(upstream.put_flag(saver, saver.get_tuple(THREAD), flag, SYNC))
    assert upstream.has_flag(saver.get_tuple(THREAD), flag)
    assert paused.get_state(THREAD) == before


def test_a_relay_has_all_of_its_savers_methods():
    relay = upstream.Relay(saver := InMemorySaver())
    assert (relay.delete_thread, relay.serde) == (saver.delete_thread, saver.serde)
    assert isinstance(relay, BaseCheckpointSaver)
    assert callable(CompiledBase._state_checkpointer)


def test_ids_follow_the_last_timestamp(monkeypatch):
    monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", None)
    upstream.keep_ids_after(future := "2f000000-0000-6000-8000-000000000000")
    assert str(checkpoint_ids.uuid6()) > future


async def test_an_aiosqlite_connection_knows_its_path(tmp_path):
    async with aiosqlite.connect(tmp_path / "a.db") as connection:
        assert upstream.aiosqlite_file(connection) == str(tmp_path / "a.db")
