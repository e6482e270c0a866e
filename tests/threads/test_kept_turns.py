"""Turns that earlier versions left at any point (see keep_turns.py) end as they would have."""

import lzma
from collections import Counter

import psycopg
import pytest
from keep_turns import (
    KEPT,
    KEPT_SECOND,
    KINDS,
    NEW_QUESTION,
    QUESTION,
    RAN,
    SECOND_QUESTION,
    SECOND_TURNS,
    finish,
)
from kit import assert_valid

from glassloop import Threads, open_checkpointer

FILES = sorted({"0.1.0.sqlite", "0.1.0.sql", *(file.stem for file in KEPT.glob("*.xz"))})


@pytest.fixture(scope="class", params=FILES)
def kept(request, tmp_path_factory):
    """A fresh copy for each class of tests: its checkpointer, and its threads' ids."""
    data = lzma.decompress((KEPT / f"{request.param}.xz").read_bytes())
    if request.param.endswith(".sqlite"):
        where = tmp_path_factory.mktemp("kept") / "threads.db"
        where.write_bytes(data)
    else:
        where = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(where) as connection:
            connection.execute(data)
    with open_checkpointer(where, create=False) as saver:
        yield saver, sorted(thread.id for thread in Threads(saver).list())


def threads_of(name, kept):
    found = [thread for thread in kept[1] if thread.split()[0] == name]
    assert found
    return found


def told(messages):
    def word(message):
        if getattr(message, "status", None) == "error":
            return "!"
        return "-" if "notice" in message.response_metadata else message.text

    return [word(message) for message in messages if message.text]


class TestWhatIsKept:
    def test_every_stored_key_of_a_turn_is_used(self, kept, request):
        is_old = request.node.callspec.params["kept"] < "0.3"
        stored = (saved.checkpoint["channel_values"] for saved in kept[0].list(None))
        assert {key for values in stored for key in values.get("_turn", ())} >= {
            *("steps", "tool_calls", "tokens", "seconds", "granted", "recent", "streaks"),
            *("retries", "replied", "correction", "approved", "room", "limit", "blocked"),
            *("outcome", "stopped"),
            *(("clock", "ready") if is_old else ("after_review",)),
        }

    def test_they_are_finished_paused_or_cut_off(self, kept):
        statuses = {thread.status for thread in Threads(kept[0]).list()}
        assert statuses == {"finished", "paused", "unfinished"}


class TestGoingOn:
    @pytest.mark.parametrize("name", KINDS)
    def test_the_turn_ends_as_it_would_have(self, kept, name):
        kind, threads = KINDS[name], Threads(kept[0])
        agent = kind.build(kept[0])
        for thread in threads_of(name, kept):
            before = told(threads.messages(thread))
            RAN.clear()
            state = finish(kind, agent, thread, None)

            said = told(state["messages"])
            if name == "max_seconds" and said[1] == "!":  # the limit may cut its slow call short
                assert "outcome_unknown" in state["messages"][2].response_metadata
                said[1] = "p1"
            ending = said, state.get("stop_reason"), state.get("step_count")
            assert ending == ([QUESTION, *kind.texts], kind.stop_reason, kind.steps), thread
            assert_valid(state["messages"])
            assert threads.messages(thread) == state["messages"], thread
            if name != "as_tool":  # whose child's results are not in the thread's messages
                assert Counter(RAN) <= Counter(kind.texts) - Counter(before), thread
            if name == "corrected":
                assert state["structured_response"] == {"pages": 2}, thread


class TestANewMessage:
    @pytest.mark.parametrize("name", KINDS)
    def test_it_is_answered_and_nothing_is_lost(self, kept, name):
        agent = KINDS[name].build(kept[0])
        for thread in threads_of(name, kept)[::3]:
            before = Counter(told(Threads(kept[0]).messages(thread)))
            RAN.clear()
            config = {"configurable": {"thread_id": thread}}
            messages = agent.invoke({"messages": [("user", NEW_QUESTION)]}, config)["messages"]

            assert_valid(messages)
            asked = told(messages).index(NEW_QUESTION)
            assert (told(messages)[asked + 1], RAN) == ("All right.", []), thread
            if name not in ("subgraph", "as_node"):  # a plain parent drops its unfinished task
                assert Counter(told(messages)[:asked]) >= before, thread


@pytest.mark.parametrize(
    "release", sorted({"0.2.0.sqlite", *(f.stem for f in KEPT_SECOND.glob("*"))})
)
def test_a_second_turn_that_was_cut_off_at_its_input_counts_afresh(release, tmp_path):
    where = tmp_path / "threads.db"
    where.write_bytes(lzma.decompress((KEPT_SECOND / f"{release}.xz").read_bytes()))
    with open_checkpointer(where, create=False) as saver:
        threads, were_at_input = Threads(saver).list(), 0
        for thread in threads:
            agent = SECOND_TURNS[thread.id.split()[0]](saver)
            config = {"configurable": {"thread_id": thread.id}}
            stored = agent.get_state(config).metadata
            were_at_input += stored["source"] == "input"
            state = agent.invoke(None, config)
            ending = told(state["messages"])[-4:], state["stop_reason"], state["step_count"]
            assert ending == ([SECOND_QUESTION, "p2", "p3", "Read."], "done", 3), thread.id
    assert were_at_input >= 2 * len(SECOND_TURNS)  # with and without the input's own writes
