"""Calls that nobody waits for any more, and the event loop that sync runs share."""

import asyncio
import signal
import subprocess
import sys
import threading
import time

import pytest
from gate_kit import by_hand
from kit import call, results
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import BaseTool, tool

from glassloop import Budget, Limits, ScriptedModel, create_agent

PATIENCE = 60


def calling(tools, *names, timeout=PATIENCE):
    model = ScriptedModel([[call(name) for name in names], "Done."], loop=True)
    return create_agent(model, tools, limits=Limits(tool_timeout=timeout))


def said(state):
    return [result.text for result in results(state)]


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


class Tracer(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def on_tool_end(self, output, **_):
        self.seen.append(output.text)

    def on_tool_error(self, error, **_):
        self.seen.append(f"error: {error}")


@pytest.mark.parametrize("is_subclass", [False, True])
def test_a_tracer_is_told_of_a_timeout_at_once_and_of_nothing_after(run, release, is_subclass):
    ended = threading.Event()

    class Slow(BaseTool):
        name: str = "slow"
        description: str = "Take long."

        def _run(self):
            release.wait(PATIENCE)
            ended.set()
            return "late"

    slow = Slow() if is_subclass else tool("slow", description="Slow.")(lambda: Slow()._run())
    config = {"callbacks": [tracer := Tracer()]}
    run(calling([slow], "slow", timeout=0.5), "Go.", config)
    assert tracer.seen == ["error: it timed out after 0.5 seconds"]
    release.set()
    assert ended.wait(PATIENCE)
    run(calling([slow], "slow"), "Go.", config)
    assert tracer.seen[1:] == ["late"]


@pytest.mark.parametrize("timeout", [PATIENCE, None])
def test_ctrl_c_returns_during_parallel_calls_and_starts_no_more(release, timeout):
    started, ended, both = [], [], threading.Barrier(2)

    def send():
        """Send a letter."""
        started.append(1)
        if both.wait(PATIENCE) == 0:
            time.sleep(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(PATIENCE)
        ended.append(1)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            calling([send], *["send"] * 5, timeout=timeout).invoke("Go.", {"max_concurrency": 2})
    finally:
        signal.signal(signal.SIGINT, before)
    assert (len(started), ended) == (2, [])


def test_nor_does_a_plain_graph_start_the_calls_that_wait(release):
    started, ended = [], threading.Event()

    def send():
        """Send a letter."""
        started.append(1)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(PATIENCE)
        ended.set()

    graph = by_hand(ScriptedModel([[call("send")] * 3]), [send]).compile()
    before = signal.signal(signal.SIGINT, lambda *_: started[1:] or signal.default_int_handler(*_))
    try:
        with pytest.raises(KeyboardInterrupt):
            graph.invoke({"messages": ["Go."]}, {"max_concurrency": 1})
        release.set()
        assert ended.wait(PATIENCE)
        time.sleep(0.3)
    finally:
        signal.signal(signal.SIGINT, before)
    assert started == [1]


def test_models_that_hang_hold_up_no_other_agent(release, monkeypatch):
    monkeypatch.setattr("glassloop.base.workers.MOST_GIVEN_UP", 1)

    def hang(_):
        budget.cancel()
        release.wait(PATIENCE)
        return "Late."

    for reply, ending in ((hang, "cancelled"), ("Here.", "done")):
        config = {"configurable": {"budget": (budget := Budget(max_steps=9))}}
        assert create_agent(ScriptedModel([reply])).invoke("Go.", config)["stop_reason"] == ending


BUSY = '''
import os
from langchain_core.messages import AIMessage
from glassloop import Limits, ScriptedModel, create_agent

{kind} convert():
    """Convert a great many records."""
    try:
        while True:
            AIMessage("a record")
    except SystemExit:
        os.write(1, b"stopped")

model = ScriptedModel([dict(name="convert"), "It took too long."])
create_agent(model, [convert], limits=Limits(tool_timeout=0.5)).invoke("go")
'''


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_call_that_is_still_at_work_is_stopped_before_the_process_exits(kind):
    command = [sys.executable, "-c", BUSY.format(kind=kind)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "stopped", "")


# Async tools in a sync run


async def where() -> str:
    """Name the event loop."""
    return str(id(asyncio.get_running_loop()))


def test_async_tools_can_share_a_client_across_calls_and_runs():
    lock = asyncio.Lock()

    async def fetch() -> str:
        """Use the client."""
        async with lock:
            await asyncio.sleep(0.05)
        return await where()

    agent = calling([fetch], "fetch", "fetch", "fetch")
    assert {*said(agent.invoke("Go.")), *said(agent.invoke("Go."))} == {
        *said(calling([where], "where").invoke("Go."))
    }


def test_a_blocked_loop_times_out_and_is_replaced_until_it_moves_again(release, monkeypatch):
    async def block() -> str:
        """Block the loop."""
        release.wait(PATIENCE)

    asking = calling([where], "where")
    first = said(asking.invoke("Go."))
    assert "timed out" in said(calling([block], "block", timeout=0.5).invoke("Go."))[0]
    with monkeypatch.context() as patch:
        patch.setattr("glassloop.base.shared_loop.BLOCKED_SECONDS", 0.2)
        (spare,) = said(asking.invoke("Go."))
    assert spare.isdigit()
    assert [spare] != first
    release.set()
    until = time.monotonic() + PATIENCE
    while said(asking.invoke("Go.")) != first:
        assert time.monotonic() < until


def test_an_async_call_that_times_out_is_cancelled():
    cancelled = threading.Event()

    async def wait() -> str:
        """Wait for long."""
        try:
            await asyncio.sleep(2 * PATIENCE)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    assert "timed out" in said(calling([wait], "wait", timeout=0.5).invoke("Go."))[0]
    assert cancelled.wait(PATIENCE)


def test_an_async_tool_can_invoke_an_agent_that_has_async_tools():
    async def delegate() -> str:
        """Ask another agent, without awaiting it."""
        return said(calling([where], "where").invoke("Go."))[0]

    assert said(calling([delegate], "delegate").invoke("Go."))[0].isdigit()
