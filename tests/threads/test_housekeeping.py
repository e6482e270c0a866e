"""`Threads`, and what every checkpointer of ours must do, on both stores."""

import json
import operator
import os
import runpy
import sqlite3
import time
from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

import langchain.agents
import pytest
from kit import THREAD, add, call, glassloop
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from storage_kit import adder, calls_then_answer, on, run_in_progress, says, sql, texts

from glassloop import (
    Limits,
    StorageError,
    ThreadBusy,
    Threads,
    UsageError,
    create_agent,
    open_checkpointer,
)


@contextmanager
def plain_saver(where):
    if where.startswith("postgresql://"):
        with PostgresSaver.from_conn_string(where) as saver:
            yield saver
    else:
        with closing(sqlite3.connect(where, check_same_thread=False)) as connection:
            yield SqliteSaver(connection)


def prebuilt(saver, **options):
    model = calls_then_answer(call("add", a=0, b=1))
    return langchain.agents.create_agent(model, [add], checkpointer=saver, **options)


def ask() -> str:
    """Ask a person."""
    return interrupt("Well?")


def checkpoints(saver):
    return len(list(saver.list(THREAD)))


def test_a_thread_goes_back_and_forth_with_the_prebuilt_on_plain_savers(where, saver):
    with plain_saver(where) as plain:
        agents = [adder(saver), prebuilt(plain), adder(saver), adder(plain), prebuilt(saver)]
        for number, agent in enumerate([*agents, *agents]):
            state = agent.invoke(says(str(number)), THREAD)
            if number == 6:
                Threads(saver).prune()
    assert texts(state) == [text for n in range(10) for text in (str(n), "1", f"re: {n}")]


async def test_the_async_side(where):
    async with open_checkpointer(where) as saver:
        agent = adder(saver)
        for number in range(14):
            await agent.ainvoke(str(number), THREAD)
        history = [state.config async for state in agent.aget_state_history(THREAD)]
        assert history == [saved.config for saved in saver.list(THREAD, limit=99)]
        assert (len(history), len(list(saver.list(THREAD, limit=65)))) == (70, 65)
        await agent.aupdate_state(THREAD, says("edit"), as_node=START)
        assert texts((await agent.aget_state(THREAD)).values)[-1] == "edit"
        await saver.adelete_thread("t")
        assert await saver.aget_tuple(THREAD) is None
    with pytest.raises(StorageError, match="was closed"):
        await agent.ainvoke("late", THREAD)


def test_a_machine_whose_clock_is_behind_loses_no_turn(saver, monkeypatch):
    agent, now = adder(saver), time.time_ns
    with monkeypatch.context() as ahead:
        ahead.setattr(time, "time_ns", lambda: now() + 3600 * 10**9)
        ahead.setattr(checkpoint_ids, "_last_v6_timestamp", None)
        agent.invoke("first", THREAD)
    monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", None)
    agent.invoke("second", THREAD)
    assert texts(agent.get_state(THREAD).values, "human") == ["first", "second"]


def test_list(saver):
    adder(saver).invoke("a\nquestion", on("done"))
    adder(saver, limits=Limits(max_steps=1, on_limit="stop")).invoke("b", on("limit"))
    adder(saver, approve=["add"]).invoke("c", on("approval"))
    adder(saver, interrupt_before=["tools"]).invoke("d", on("static"))
    prebuilt(saver).invoke(says("e"), on("theirs"))
    with run_in_progress(saver, "running"):
        found = Threads(saver).list()
    assert [(t.id, t.status, t.stop_reason, t.message_count, t.title) for t in found] == [
        ("running", "unfinished", None, 2, "slow"),
        ("theirs", "finished", None, 4, "e"),
        ("static", "paused", None, 2, "d"),
        ("approval", "paused", None, 2, "c"),
        ("limit", "finished", "max_steps", 4, "b"),
        ("done", "finished", "done", 4, "a question"),
    ]
    assert [t.id for t in Threads(saver).list(2)] == ["running", "theirs"]


def test_a_long_list_is_read_as_it_goes_and_has_each_thread_once(saver):
    agent = create_agent(calls_then_answer(), checkpointer=saver)
    for number in range(40):
        agent.invoke("hi", on(number))
    listing = iter(Threads(saver))
    first = next(listing)
    agent.invoke("again", on(0))
    agent.invoke("again", on(39))
    rest = {thread.id: thread.message_count for thread in listing}
    assert (first.id, len(rest), rest["0"]) == ("39", 39, 4)
    assert [thread.id for thread in Threads(saver).list(3)] == ["39", "0", "38"]


def test_an_export_is_json_that_an_agent_takes(where, saver):
    agent = adder(saver)
    state = agent.invoke("héllo", THREAD)
    with Threads(where) as threads:
        exported = json.loads(json.dumps(threads.export("t")))
        assert threads.show("t").splitlines()[-1] == "answer  re: héllo"
    assert (exported["thread_id"], exported["stop_reason"]) == ("t", "done")
    copy = agent.invoke([*exported["messages"], "never mind"], on("copy"))
    assert copy["messages"][:4] == state["messages"]


def test_delete(where, saver):
    odd = "'; DROP TABLE checkpoints; --%"
    adder(saver).batch(["hi"] * 2, [on(odd), THREAD])
    threads = Threads(saver)
    with pytest.raises(UsageError, match="no thread 'typo'"):
        threads.delete("t", "typo")
    threads.delete(odd)
    assert [t.id for t in threads.list()] == ["t"]
    threads.delete("t")
    tables = ["writes"] if os.path.exists(where) else ["checkpoint_writes", "checkpoint_blobs"]
    assert not any(sql(where, f"SELECT 1 FROM {table}") for table in ["checkpoints", *tables])


def test_upkeep_waits_for_a_run_and_prunes_the_others(where, saver):
    adder(saver).invoke("hi", THREAD)
    with open_checkpointer(where, lock_timeout=0) as hasty, run_in_progress(saver, "busy"):
        with pytest.raises(ThreadBusy):
            Threads(hasty).delete("busy")
        with pytest.raises(ThreadBusy, match="busy"):
            Threads(hasty).prune()
    assert checkpoints(saver) == 1
    assert texts(Threads(saver).messages("busy")) == ["slow", "through", "re: slow"]


@pytest.mark.parametrize("history", ["delta", "full"])
def test_pruning_keeps_the_state_and_the_thread_goes_on(saver, history):
    agent = adder(saver, parallel=2, history=history)
    agent.batch(["first", "other"], [THREAD, on("u")])
    state = agent.invoke("second", THREAD)
    assert (Threads(agent).prune("t"), Threads(agent).prune("t")) == (9, 0)
    assert [past.values for past in agent.get_state_history(THREAD)] == [state]
    assert len(list(agent.get_state_history(on("u")))) == 5
    later = agent.invoke("third", THREAD)
    assert later["messages"][:10] == state["messages"]
    assert agent.get_state(THREAD).values == later


def test_pruning_keeps_a_pause_within_a_nested_agent(saver):
    ran = []

    def once() -> str:
        """Count the runs."""
        ran.append(1)
        return "once"

    child = create_agent(calls_then_answer(call("ask"), call("once")), [ask, once])
    builder = StateGraph(MessagesState).add_node("helper", child).add_edge(START, "helper")
    parent = builder.compile(saver)
    for input in (says("first"), Command(resume="yes"), says("second")):
        parent.invoke(input, THREAD)
    Threads(saver).prune()
    assert checkpoints(saver) == 2
    state = parent.invoke(Command(resume="no"), THREAD)
    assert texts(state) == [
        "first",
        "yes",
        "once",
        "re: first",
        "second",
        "no",
        "once",
        "re: second",
    ]
    assert len(ran) == 2


def test_pruning_keeps_a_nested_agents_memory(saver):
    child = adder(True)

    def node(state):
        return {"messages": [("ai", " ".join(texts(child.invoke(state["messages"][-1]), "human")))]}

    parent = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(saver)
    parent.invoke(says("one"), THREAD)
    Threads(saver).prune()
    assert texts(parent.invoke(says("two"), THREAD))[-1] == "one two"


def test_pruning_under_a_plain_parent_that_is_running_without_the_lock(saver):
    def tidy() -> str:
        """Prune in the middle of the turn."""
        return "pruned" if Threads(saver).prune() else "nothing to prune"

    child = create_agent(calls_then_answer(call("tidy")), [tidy], checkpointer=True)
    builder = StateGraph(MessagesState).add_node("helper", child).add_edge(START, "helper")
    parent = builder.compile(saver)
    for question in "ab":
        state = parent.invoke(says(question), THREAD, durability="sync")
    assert texts(state) == ["a", "pruned", "re: a", "b", "pruned", "re: b"]
    assert Threads(saver).messages("t") == state["messages"]


def test_a_history_whose_writes_were_deleted_is_an_error(where, saver):
    agent = adder(saver)
    agent.invoke("first", THREAD)
    sql(where, f"DELETE FROM {'writes' if os.path.exists(where) else 'checkpoint_writes'}")
    with pytest.raises(StorageError, match="lost part"):
        agent.invoke("second", THREAD)


def test_pruning_a_delta_channel_of_the_users_own_takes_the_graph(saver):
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(lambda old, new: sum(new, old))]
        plain: Annotated[list, operator.add]

    agent = adder(saver, state_schema=State)
    for name in "ab":
        agent.invoke({**says(name), "log": [name], "plain": [name]}, THREAD)
    with pytest.raises(UsageError, match=r"'log'.*Threads\(graph\)"):
        Threads(saver).prune()
    assert Threads(agent).prune() == 9
    values = agent.get_state(THREAD).values
    assert values["log"] == values["plain"] == ["a", "b"]


LOGS = """
from typing import Annotated, TypedDict
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph

class State(TypedDict):
    log: Annotated[list, DeltaChannel(lambda old, new: sum(new, old))]

builder = StateGraph(State).add_node("log", lambda _: {"log": ["b"]}).add_edge(START, "log")
"""


def test_the_prune_command_takes_the_graph(tmp_path):
    (source := tmp_path / "logs.py").write_text(LOGS)
    with open_checkpointer(file := tmp_path / "threads.db") as saver:
        graph = runpy.run_path(source)["builder"].compile(saver)
        graph.invoke({"log": ["a"]}, THREAD)
        prune = "threads", "prune", "--db", file
        assert "--graph agent.py:agent" in glassloop(*prune).stderr
        assert "is no graph" in glassloop(*prune, "--graph", f"{source}:START").stderr
        assert "Dropped 2" in glassloop(*prune, "--graph", f"{source}:builder").stdout
        assert graph.get_state(THREAD).values == {"log": ["a", "b"]}


def test_a_prune_that_fails_halfway_changes_nothing(where, saver):
    agent = adder(saver)
    agent.invoke("hi", THREAD)
    before = [state.values for state in agent.get_state_history(THREAD)]
    if os.path.exists(where):
        fail = "BEGIN SELECT RAISE(FAIL, 'refused'); END"
        undo = "DROP TRIGGER refuse"
    else:
        body = "$$ BEGIN RAISE 'refused'; END $$ LANGUAGE plpgsql"
        sql(where, f"CREATE FUNCTION refuse() RETURNS trigger AS {body}")
        fail, undo = "EXECUTE FUNCTION refuse()", "DROP FUNCTION refuse CASCADE"
    sql(where, f"CREATE TRIGGER refuse BEFORE DELETE ON checkpoints {fail}")
    try:
        with pytest.raises(StorageError, match="refused"):
            Threads(saver).prune()
    finally:
        sql(where, undo)
    assert [state.values for state in agent.get_state_history(THREAD)] == before


def test_pruning_shrinks_the_file(tmp_path):
    with open_checkpointer(file := tmp_path / "threads.db") as saver:
        for number in range(15):
            adder(saver).invoke(str(number), THREAD)
    before = file.stat().st_size
    with Threads(file) as threads:
        threads.prune()
    assert file.stat().st_size < before / 2


def test_other_savers_can_be_read_but_not_pruned():
    agent = adder(InMemorySaver())
    agent.invoke("hi", THREAD)
    assert [t.message_count for t in Threads(agent).list()] == [4]
    with pytest.raises(UsageError, match="open_checkpointer"):
        Threads(agent).prune()
    with pytest.raises(UsageError, match="checkpointer"):
        Threads(adder(None))


@pytest.mark.parametrize("steps", [range(-1, 8), [0], [2]], ids=["old", "early", "middle"])
def test_a_history_whose_ancestors_were_deleted_is_an_error(where, saver, steps):
    agent = adder(saver, parallel=6)  # so many writes that a count of them looks complete
    for question in ("first", "second"):
        agent.invoke(question, THREAD)
    ids = {saved.metadata["step"]: saved.checkpoint["id"] for saved in saver.list(THREAD)}
    for step in steps:
        sql(where, f"DELETE FROM checkpoints WHERE checkpoint_id = '{ids[step]}'")
    left = checkpoints(saver)
    with plain_saver(where) as plain:
        for reader in (agent, adder(plain)):
            with pytest.raises(StorageError, match="'t' has lost part of its history"):
                reader.invoke("third", THREAD)
            with pytest.raises(StorageError, match="lost part"):
                reader.get_state(THREAD)
    threads = Threads(saver)
    for action in (threads.prune, threads.export):
        with pytest.raises(StorageError, match="were deleted"):
            action("t")
    assert ([t.status for t in threads.list()], checkpoints(saver)) == (["damaged"], left)
    threads.delete("t")
    assert texts(agent.invoke("anew", THREAD), "human") == ["anew"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_deleted_ancestors_in_memory(run, durability):
    agent = adder(saver := InMemorySaver(), parallel=6)
    for question in ("first", "second", "third"):
        run(agent, question, THREAD, durability=durability)
    stored = saver.storage["t"][""]
    del stored[sorted(stored)[1]]
    with pytest.raises(StorageError, match="lost part"):
        run(agent, "fourth", THREAD)
