"""The writes of many runs share a transaction, and nothing else."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest
from kit import THREAD, call
from storage_kit import adder, calls_then_answer, on, sql, texts

from glassloop import ScriptedModel, StorageError, Threads, create_agent, open_checkpointer
from glassloop.threads.stores import sqlite

NAMES = [str(number) for number in range(12)]


async def turns(agent, names=NAMES):
    runs = (agent.ainvoke(name, on(name)) for name in names)
    return await asyncio.gather(*runs, return_exceptions=True)


def stored(where):
    with Threads(where) as threads:
        return {thread.id: texts(threads.messages(thread.id))[-1] for thread in threads}


async def test_a_reply_is_stored_before_its_call_runs(where, saver):
    async def look(question: str) -> str:
        """Look at the thread as another process would."""
        return str(len(await asyncio.to_thread(Threads(other).messages, question)))

    model = ScriptedModel(
        [lambda m: "ok" if m[1:] else call("look", question=m[0].text)], loop=True
    )
    with open_checkpointer(where) as other:
        states = await turns(create_agent(model, [look], checkpointer=saver))
    assert [texts(state, "tool") for state in states] == [["2"]] * len(NAMES)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_write_that_is_refused_fails_its_own_run_alone(kind, tmp_path, request):
    if kind == "sqlite":
        where = tmp_path / "threads.db"
        rule = """CREATE TRIGGER no_5 BEFORE INSERT ON writes WHEN new.thread_id = '5'
            BEGIN SELECT raise(ABORT, 'no_5'); END"""
    else:
        where = request.getfixturevalue("postgres").new_database()
        rule = "ALTER TABLE checkpoint_writes ADD CONSTRAINT no_5 CHECK (thread_id <> '5')"
    with open_checkpointer(where) as saver:
        sql(where, rule)
        outcomes = dict(zip(NAMES, await turns(adder(saver)), strict=True))
        assert isinstance(error := outcomes.pop("5"), StorageError)
        assert "no_5" in str(error)
        for name, state in outcomes.items():
            assert Threads(saver).messages(name) == state["messages"]


async def test_runs_go_on_while_their_connections_are_cut_again_and_again(postgres):
    cut = """SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE application_name = 'glassloop' AND datname = current_database()"""
    with open_checkpointer(where := postgres.new_database()) as saver:
        running, cuts = asyncio.create_task(turns(adder(saver))), 0
        with psycopg.connect(where, autocommit=True) as admin:
            while not running.done() and cuts < 20:
                cuts += admin.execute(cut).fetchone()[0]
                await asyncio.sleep(0.02)
        assert [texts(state)[-1] for state in await running] == [f"re: {n}" for n in NAMES]
    assert cuts > 2
    assert stored(where) == {name: f"re: {name}" for name in NAMES}


def test_a_run_that_stores_only_its_end_does_not_write_over_one_that_came_between(postgres):
    def lose_the_thread() -> str:
        """Restart the server, and let another run have the thread."""
        postgres.restart()
        with open_checkpointer(where) as other:
            adder(other).invoke("between", THREAD)
        return "lost"

    with open_checkpointer(where := postgres.new_database()) as saver:
        adder(saver).invoke("first", THREAD)
        model = calls_then_answer(call("lose_the_thread"))
        agent = create_agent(model, [lose_the_thread], checkpointer=saver, history="full")
        with pytest.raises(StorageError, match="another run took thread 't'"):
            agent.invoke("late", THREAD, durability="exit")
    assert stored(where) == {"t": "re: between"}


async def test_a_locked_file_fails_the_waiting_runs_and_no_later_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    with open_checkpointer(file := tmp_path / "threads.db") as saver:
        with closing(sqlite3.connect(file)) as program:
            program.execute("BEGIN IMMEDIATE")
            errors = await turns(adder(saver))
        assert all("keeps it locked" in str(error) for error in errors)
        await turns(adder(saver))
    assert stored(file) == {name: f"re: {name}" for name in NAMES}
