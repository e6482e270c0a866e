"""What only a server can do: restart, refuse a password, and be shared."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from kit import THREAD, call, glassloop
from storage_kit import adder, calls_then_answer, on, run_in_progress, sql, texts

from glassloop import (
    GlassloopError,
    StorageError,
    ThreadBusy,
    Threads,
    create_agent,
    open_checkpointer,
)
from glassloop.threads.stores import postgres_server


@pytest.fixture
def where(postgres):
    return postgres.new_database()


def test_many_open_a_new_database_at_once(where):
    together = threading.Barrier(6)

    def open_and_ask(number):
        together.wait()
        with open_checkpointer(where) as saver:
            return texts(adder(saver).invoke("hi", on(number)))[-1]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(open_and_ask, range(6))) == ["re: hi"] * 6


def test_a_restart_between_runs_and_within_one(postgres, where, saver, run):
    def restart() -> str:
        """Restart the server. The thread is locked again by the next write."""
        postgres.restart()
        return "restarted"

    run(adder(saver), "first", THREAD)
    postgres.restart()
    run(adder(saver), "second", THREAD)
    agent = create_agent(calls_then_answer(call("restart")), [restart], checkpointer=saver)
    for update in agent.stream("third", THREAD, stream_mode="updates"):
        if "re: third" in str(update):
            with open_checkpointer(where, lock_timeout=0) as other, pytest.raises(ThreadBusy):
                adder(other).invoke("refused", THREAD)
    assert texts(agent.get_state(THREAD).values, "ai") == ["re: first", "re: second", "re: third"]


def test_a_run_waits_for_a_server_that_is_coming_back(postgres, saver):
    postgres.stop()
    comeback = threading.Timer(1.5, postgres.start)
    comeback.start()
    try:
        assert texts(adder(saver).invoke("hi", THREAD))[-1] == "re: hi"
    finally:
        comeback.join()


def test_a_run_that_lost_its_thread_in_a_restart_does_not_write_over_the_next(
    postgres, where, saver
):
    with run_in_progress(saver) as outcome:
        postgres.restart()
        with open_checkpointer(where) as other:
            state = adder(other).invoke("second", THREAD)
    assert isinstance(outcome[0], StorageError)
    assert "another run took thread 't'" in str(outcome[0])
    assert Threads(saver).messages("t") == state["messages"]
    assert texts(adder(saver).invoke("third", THREAD), "human") == ["slow", "second", "third"]


def shown(action):
    with pytest.raises(GlassloopError) as raised:
        action()
    return "".join(traceback.format_exception(raised.value))


def test_a_server_that_stays_away(postgres, where, saver, monkeypatch, caplog):
    monkeypatch.setattr(postgres_server, "RECONNECT_SECONDS", 0)
    agent = adder(saver)
    postgres.stop()
    try:
        errors = [
            shown(lambda: agent.invoke("hi", THREAD)),
            shown(lambda: agent.get_state(THREAD)),
            shown(lambda: open_checkpointer(where)),
        ]
    finally:
        postgres.start()
    assert all("that the server runs" in error for error in errors)
    assert postgres.password not in str([errors, caplog.text, repr(saver)])
    monkeypatch.undo()
    assert texts(agent.invoke("again", THREAD), "human") == ["again"]


@pytest.mark.parametrize(
    "password", ["Qx7Zk9", "Qx7@Zk9", "Qx7/Zk9", "Qx7%zZk9", "Qx7 Zk9", "Qx7%40Zk9", "Qx7/?Zk9"]
)
def test_no_error_shows_the_password(postgres, password):
    error = shown(
        lambda: open_checkpointer(postgres.address().replace(postgres.password, password))
    )
    assert "password" in error.splitlines()[-1]
    assert "Qx7" not in error
    assert "Zk9" not in error


def test_a_database_that_is_missing_empty_or_read_only(postgres, where):
    assert "does not exist" in shown(lambda: open_checkpointer(postgres.address("missing")))
    assert "holds no threads" in shown(lambda: open_checkpointer(where, create=False))
    assert sql(where, "SELECT to_regclass('checkpoints')") == [(None,)]
    with open_checkpointer(where) as saver:
        adder(saver).invoke("hi", THREAD)
    with open_checkpointer(f"{where}?options=-cdefault_transaction_read_only%3Don") as saver:
        assert "is read-only" in shown(lambda: adder(saver).invoke("more", THREAD))
        assert texts(Threads(saver).messages("t")) == ["hi", "1", "re: hi"]


def test_the_command_takes_an_address(where, saver):
    adder(saver).invoke("hi", THREAD)
    done = glassloop("threads", "show", "t", "--db", where)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("answer  re: hi", "")
