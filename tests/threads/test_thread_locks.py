"""Runs on one thread take turns."""

import asyncio
import contextvars
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kit import THREAD, assert_valid, call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from storage_kit import (
    PATIENCE,
    adder,
    calls_then_answer,
    on,
    python,
    run_in_progress,
    says,
    texts,
)

from glassloop import ThreadBusy, Threads, UsageError, create_agent, lock_thread, open_checkpointer

HASTY = on("t", lock_timeout=0.05)
QUESTIONS = [f"q{n}" for n in range(6)]


def assert_took_turns(state):
    assert_valid(state["messages"])
    asked = texts(state, "human")
    assert sorted(asked) == QUESTIONS
    assert texts(state) == [text for q in asked for text in (q, "1", f"re: {q}")]


def race(agents):
    """Half of the questions from threads, and half from the tasks of one event loop."""

    async def tasks():
        await asyncio.gather(*(agents[-1].ainvoke(q, THREAD) for q in QUESTIONS[3:]))

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(agents[0].invoke, q, THREAD) for q in QUESTIONS[:3]]
        for run in [*runs, pool.submit(asyncio.run, tasks())]:
            run.result()
    assert_took_turns(agents[0].get_state(THREAD).values)


def test_threads_and_tasks_on_two_checkpointers_of_one_store(where, saver):
    with open_checkpointer(where) as other:
        race([adder(saver), adder(other)])


def test_in_memory():
    race([adder(InMemorySaver())])
    with open_checkpointer(":memory:") as saver:
        race([adder(saver)])


def test_plain_postgres_savers(postgres):
    address = postgres.new_database()
    with (
        PostgresSaver.from_conn_string(address) as one,
        PostgresSaver.from_conn_string(address) as other,
    ):
        one.setup()
        with run_in_progress(one), pytest.raises(ThreadBusy):
            adder(other).invoke("second", HASTY)


def test_a_checkpointer_that_comes_with_the_config():
    """LangGraph's server gives one in both of these ways."""
    saver = InMemorySaver()
    given = adder(None).with_config(configurable={"__pregel_checkpointer": saver})
    race([adder(None).copy({"checkpointer": saver}), given])


def test_a_busy_thread_is_refused_and_others_go_on(saver, run):
    agent = adder(saver)
    with run_in_progress(saver):
        with pytest.raises(ThreadBusy, match=r"'t'.* 0\.05 seconds.*lock_timeout"):
            run(agent, "refused", HASTY)
        with pytest.raises(ThreadBusy):
            agent.update_state(HASTY, says("refused"))
        assert texts(run(agent, "other", on("u", lock_timeout=0)))[-1] == "re: other"
        assert texts(agent.get_state(THREAD).values) == ["slow"]
    assert texts(run(agent, "next", HASTY), "human") == ["slow", "next"]


def test_the_checkpointer_sets_the_default_wait(where, saver):
    with open_checkpointer(where, lock_timeout=0) as hasty, run_in_progress(saver):  # noqa: SIM117
        with pytest.raises(ThreadBusy, match="after 0 seconds"):
            adder(hasty).invoke("refused", THREAD)


@pytest.mark.parametrize("seconds", [-1, "5", float("nan"), True])
def test_a_bad_wait_is_refused(seconds):
    with pytest.raises(UsageError, match="0 or more seconds"):
        adder(InMemorySaver()).invoke("hi", on("t", lock_timeout=seconds))


async def test_waiters_leave_the_loop_free_and_can_be_cancelled(where, saver):
    with open_checkpointer(where) as other:
        agent = adder(other)
        with run_in_progress(saver):
            patient = on("t", lock_timeout=float("inf"))
            waiters = [asyncio.create_task(agent.ainvoke(f"w{n}", patient)) for n in range(50)]
            await agent.ainvoke("other", on("u"))
            assert not any(waiter.done() for waiter in waiters)
            for waiter in waiters[:-1]:
                waiter.cancel()
        await asyncio.wait(waiters)
        assert texts(waiters[-1].result(), "human") == ["slow", "w49"]


async def test_more_threads_at_once_than_the_pool_has_connections(saver):
    everyone = asyncio.Barrier(20)

    async def meet() -> str:
        """Wait for all the others."""
        await asyncio.wait_for(everyone.wait(), PATIENCE)
        return "met"

    agent = create_agent(calls_then_answer(call("meet")), [meet], checkpointer=saver)
    states = await agent.abatch(["hi"] * 20, [on(n) for n in range(20)])
    assert [texts(state, "tool") for state in states] == [["met"]] * 20


HOLDS = """
import os, sys, time
from glassloop import lock_thread, open_checkpointer

with lock_thread(open_checkpointer(sys.argv[1]), "t"):
    if os.fork() == 0:
        print(os.getpid(), flush=True)
    time.sleep(600)
"""


async def test_a_process_holds_its_thread_until_it_dies_though_its_child_lives(where, saver):
    with python(HOLDS, where) as holder:
        its_child = int(holder.stdout.readline())
        try:
            with pytest.raises(ThreadBusy):
                adder(saver).invoke("refused", HASTY)
            if os.path.exists(where):
                with closing(sqlite3.connect(where, check_same_thread=False)) as connection:  # noqa: SIM117
                    with pytest.raises(ThreadBusy):
                        adder(SqliteSaver(connection)).invoke("refused", HASTY)
                async with AsyncSqliteSaver.from_conn_string(where) as plain:
                    with pytest.raises(ThreadBusy):
                        await adder(plain).ainvoke("refused", HASTY)
            waiter = asyncio.create_task(adder(saver).ainvoke("next", THREAD))
            await adder(saver).ainvoke("other", on("u"))
            assert not waiter.done()
            holder.kill()
            assert texts(await waiter, "human") == ["next"]
        finally:
            os.kill(its_child, signal.SIGKILL)


@pytest.mark.parametrize("config", [None, on("u", lock_timeout=0)], ids=["inherited", "another"])
def test_an_agent_in_a_tool_does_not_wait_for_its_caller(saver, run, config):
    def consult() -> str:
        """Ask another agent."""
        return texts(adder(saver).invoke("inner", config))[-1]

    outer = create_agent(calls_then_answer(call("consult")), [consult], checkpointer=saver)
    assert texts(run(outer, "outer", THREAD)) == ["outer", "re: inner", "re: outer"]
    assert texts(outer.get_state(THREAD).values) == ["outer", "re: inner", "re: outer"]


@pytest.mark.parametrize("change", ["run", "update", "delete"])
def test_a_tool_may_not_change_the_thread_that_its_run_will_write_over(saver, run, change):
    changes = {
        "run": lambda: adder(saver).invoke("inner", THREAD),
        "update": lambda: adder(saver).update_state(THREAD, says("inner")),
        "delete": lambda: Threads(saver).delete("t"),
    }

    def meddle() -> str:
        """Change the thread."""
        contexts.append(contextvars.copy_context())
        with pytest.raises(UsageError, match="inside its own run"):
            changes[change]()
        return "refused"

    contexts = []
    outer = create_agent(calls_then_answer(call("meddle")), [meddle], checkpointer=saver)
    run(outer, "outer", THREAD)
    assert texts(outer.get_state(THREAD).values) == ["outer", "refused", "re: outer"]
    later = contexts[0].run(adder(saver).invoke, "later", THREAD)  # as a tool's background task
    assert texts(later, "human") == ["outer", "later"]


def test_an_open_stream_keeps_its_thread(saver):
    agent = adder(saver)
    stream = agent.stream("first", THREAD)
    next(stream)
    with pytest.raises(ThreadBusy, match="stream"):
        agent.invoke("refused", HASTY)
    del stream
    assert texts(agent.invoke("next", HASTY), "human") == ["first", "next"]


async def test_leaving_an_async_stream_frees_its_thread(saver):
    agent = adder(saver)
    async for _ in agent.astream("first", THREAD):
        break
    assert texts(await agent.ainvoke("next", THREAD), "human") == ["first", "next"]


@pytest.mark.parametrize(
    "form",
    [{}, {"stream_mode": ["updates"], "subgraphs": True}, {"version": "v2"}],
    ids=["plain", "tuples", "v2"],
)
def test_an_interrupt_can_be_answered_inside_the_loop_that_reads_it(form):
    agent = adder(InMemorySaver(), approve=["add"])
    for chunk in agent.stream("first", THREAD, **form):
        if "action_requests" in str(chunk):
            agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), HASTY)
    assert texts(agent.get_state(THREAD).values) == ["first", "1", "re: first"]


async def test_a_plain_parent_graph_takes_turns_with_lock_thread(saver):
    builder = StateGraph(MessagesState).add_node("helper", adder(None)).add_edge(START, "helper")
    parent = builder.compile(saver)

    def sync_turn(question):
        with lock_thread(parent, THREAD):
            parent.invoke(says(question), THREAD)

    async def async_turn(question):
        async with lock_thread(saver, "t"):
            await parent.ainvoke(says(question), THREAD)

    in_threads = [asyncio.to_thread(sync_turn, q) for q in QUESTIONS[:3]]
    await asyncio.gather(*in_threads, *map(async_turn, QUESTIONS[3:]))
    assert_took_turns(parent.get_state(THREAD).values)


async def test_runs_inside_the_lock_take_turns_among_themselves(saver):
    agent = adder(saver)
    async with lock_thread(agent, THREAD):
        await asyncio.gather(*(agent.ainvoke(q, THREAD) for q in QUESTIONS))
    assert_took_turns(agent.get_state(THREAD).values)


def test_lock_thread_says_what_it_lacks():
    with pytest.raises(UsageError, match="checkpointer"):
        lock_thread(adder(None), THREAD)
    with pytest.raises(UsageError, match="thread_id"):
        lock_thread(InMemorySaver(), {})


def test_locks_leave_one_empty_file(tmp_path):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        adder(saver).batch(["hi"] * 5, [on(f"../{n}") for n in range(5)])
    assert sorted(os.listdir(tmp_path)) == ["threads.db", "threads.db-lock"]
    assert (tmp_path / "threads.db-lock").stat().st_size == 0


def test_an_update_inside_the_loop_of_a_stream_is_told_where_it_belongs():
    agent = adder(InMemorySaver())
    for _ in agent.stream("first", THREAD):
        with pytest.raises(ThreadBusy, match="after your loop"):
            agent.update_state(HASTY, says("refused"))
    assert texts(agent.get_state(THREAD).values, "human") == ["first"]
