"""A client leaves. Starlette then cancels an anyio scope, which cancels again at each await."""

import asyncio
import random
import threading
import time
from contextlib import closing, suppress

import anyio
import pytest
from kit import THREAD, assert_valid, call
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import RunControl
from storage_kit import PATIENCE, adder, calls_then_answer, on, says, texts

from glassloop import (
    StorageError,
    ThreadBusy,
    Threads,
    UsageError,
    as_tool,
    build_graph,
    create_agent,
    durable,
    lock_thread,
    open_checkpointer,
)


async def read(agent, config):
    async for _ in agent.astream("first", config, stream_mode=["messages", "updates"]):
        pass


async def test_no_thread_stays_locked_whenever_its_client_leaves(where, saver):
    agent, chance = adder(saver, parallel=2), random.Random(0)

    async def leave(number):
        with anyio.CancelScope() as scope:
            moments = chance.randrange(40 * number + 1)
            asyncio.get_running_loop().call_later(moments / 2000, scope.cancel)
            await read(agent, on(number))
        return scope.cancelled_caught

    assert any(await asyncio.gather(*map(leave, range(30))))
    async with asyncio.timeout(PATIENCE):
        while asyncio.all_tasks() != {asyncio.current_task()}:
            await asyncio.sleep(0.01)
    with open_checkpointer(where, lock_timeout=0) as other:
        for number in range(30):
            state = adder(other).invoke("never mind", on(number))
            assert_valid(state["messages"])
            assert Threads(saver).messages(number) == state["messages"]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_reader_that_dies_between_two_chunks_frees_its_thread(saver, fails):
    stream, has_read = adder(saver).astream("first", THREAD), asyncio.Event()

    async def send():
        await anext(stream)
        has_read.set()
        await asyncio.sleep(0 if fails else PATIENCE)
        raise ConnectionError

    reader = asyncio.create_task(send())
    await has_read.wait()
    if not fails:
        reader.cancel()
    await asyncio.gather(reader, return_exceptions=True)
    assert texts(await adder(saver).ainvoke("second", THREAD), "human") == ["first", "second"]
    with pytest.raises(UsageError, match="was stopped"):
        await anext(stream)


async def test_a_stream_can_be_read_by_one_task_after_another(saver):
    stream = adder(saver).astream("first", THREAD, stream_mode="updates")
    steps = [await asyncio.ensure_future(anext(stream, None)) for _ in range(4)]
    assert [step and list(step) for step in steps] == [["agent"], ["tools"], ["agent"], None]


class SlowWrite:
    """Holds up the write of the model's reply."""

    def __init__(self, saver):
        self.started, self.may_land, write = threading.Event(), threading.Event(), saver._commit

        def commit(writes):
            if "re: first" in str(writes) and not self.started.is_set():
                self.started.set()
                assert self.may_land.wait(PATIENCE)
            write(writes)

        saver._commit = commit


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_slow_write_keeps_the_lock_until_it_has_landed(where, saver, is_nested):
    agent = create_agent(calls_then_answer(), checkpointer=saver)
    builder = StateGraph(MessagesState).add_node("reply", lambda _: says("re: first"))
    plain, slow = builder.add_edge(START, "reply").compile(saver), SlowWrite(saver)

    async def serve():
        if not is_nested:
            return await read(agent, THREAD)
        async with lock_thread(plain, THREAD):
            return await plain.ainvoke(says("first"), THREAD)

    def try_meanwhile():
        try:
            with open_checkpointer(where, lock_timeout=0.3) as other, pytest.raises(ThreadBusy):
                adder(other).invoke("too soon", THREAD)
        finally:
            slow.may_land.set()

    async with anyio.create_task_group() as group:
        group.start_soon(serve)
        await asyncio.to_thread(slow.started.wait, PATIENCE)
        meanwhile = asyncio.create_task(asyncio.to_thread(try_meanwhile))
        group.cancel_scope.cancel()
    await meanwhile
    state = await agent.ainvoke("second", on("t", lock_timeout=0))
    assert texts(state) == ["first", "re: first", "second", "re: second"]
    assert (await agent.aget_state(THREAD)).values == state


def test_no_thread_stays_locked_when_its_event_loop_shuts_down(saver):
    async def wait(state):
        get_stream_writer()("waiting")
        await asyncio.Event().wait()

    graph = durable(StateGraph(MessagesState).add_node(wait).add_edge(START, "wait").compile(saver))

    async def serve(name, has_read):
        async for _ in graph.astream("first", on(name), stream_mode="custom"):
            has_read.set()
            try:
                await asyncio.Event().wait()
            finally:
                for _ in range(name):  # so that the run hears of it at each point of its clean-up
                    await asyncio.sleep(0)

    async def leave_behind(name):
        run = asyncio.create_task(serve(name, has_read := asyncio.Event()))
        await has_read.wait()
        return run

    for name in range(12):
        assert asyncio.run(leave_behind(name)).cancelled()
        with lock_thread(graph, on(name), timeout=0):
            pass


async def test_an_async_tool_is_cancelled_with_its_run(saver):
    entered, ended = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        """Wait for ever."""
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    agent = create_agent(calls_then_answer(call("wait")), [wait], checkpointer=saver)
    async with anyio.create_task_group() as group:
        group.start_soon(read, agent, THREAD)
        await entered.wait()
        group.cancel_scope.cancel()
    await asyncio.wait_for(ended.wait(), PATIENCE)


@pytest.mark.parametrize("streams", [False, True])
async def test_a_node_that_catches_its_cancellation_does_not_keep_the_thread(saver, streams):
    entered, later = asyncio.Event(), []

    async def stubborn(state):
        entered.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    builder = StateGraph(MessagesState).add_sequence([stubborn, ("later", later.append)])
    graph = durable(builder.add_edge(START, "stubborn").compile(saver))

    async def read_values():
        return [state async for state in graph.astream("first", THREAD)]

    run = asyncio.create_task(read_values() if streams else graph.ainvoke("first", THREAD))
    await entered.wait()
    run.cancel()
    await asyncio.wait([run], timeout=PATIENCE)
    assert (run.cancelled(), later) == (True, [])
    async with lock_thread(graph, THREAD, timeout=0):
        pass


class Payments:
    """A sync tool that ends when the test says so."""

    def __init__(self):
        self.entered, self.may_end, self.made = threading.Event(), threading.Event(), []

    def pay(self) -> str:
        """Pay."""
        self.entered.set()
        assert self.may_end.wait(PATIENCE)
        self.made.append(1)
        return "Paid."


@pytest.mark.parametrize("place", ["root", "node", "tool"])
async def test_a_sync_tool_that_ends_after_its_client_has_left_is_kept(saver, place):
    payments, model = Payments(), calls_then_answer(call("pay"))
    agent = create_agent(model, [payments.pay], checkpointer=saver)
    if place == "node":
        builder = StateGraph(MessagesState).add_node("clerk", agent).add_edge(START, "clerk")
        agent = durable(builder.compile(saver))
    elif place == "tool":
        boss = calls_then_answer(call("clerk", task="Pay."))
        agent = create_agent(boss, [as_tool(agent, name="clerk")], checkpointer=saver)
    async with anyio.create_task_group() as group:
        group.start_soon(read, agent, THREAD)
        await asyncio.to_thread(payments.entered.wait, PATIENCE)
        group.cancel_scope.cancel()
    with pytest.raises(ThreadBusy):
        await agent.ainvoke(None, on("t", lock_timeout=0))
    payments.may_end.set()
    async with lock_thread(agent, THREAD):
        assert len(model.inputs) == 1
    assert texts(await agent.ainvoke(None, THREAD))[-1] == "re: first"
    assert (payments.made, model.inputs[-1][-1].text) == ([1], "Paid.")


def test_closing_a_sync_stream_keeps_the_calls_under_way_and_drains_no_other_run(saver):
    payments, control = Payments(), RunControl()

    def ring() -> str:
        """Ring once the payment is under way."""
        payments.entered.wait(PATIENCE)
        get_stream_writer()("ring")
        return "Rung."

    model = calls_then_answer(call("pay"), call("ring"))
    agent = create_agent(model, [payments.pay, ring], checkpointer=saver)
    with closing(agent.stream("first", THREAD, stream_mode="custom", control=control)) as stream:
        next(stream)
        threading.Timer(0.2, payments.may_end.set).start()
    assert (len(model.inputs), control.drain_requested) == (1, False)
    assert texts(agent.invoke(None, THREAD), "tool") == ["Paid.", "Rung."]
    assert payments.made == [1]


async def test_a_tool_that_outlasts_its_time_is_unknown_and_writes_nothing(saver, monkeypatch):
    monkeypatch.setattr("glassloop.threads.recovery.session.SYNC_TOOL_SECONDS", 0.1)
    entered, may_go_on, outcome = threading.Event(), threading.Event(), []
    builder = StateGraph(MessagesState).add_node("note", lambda _: says("late"))
    inner, done = builder.add_edge(START, "note").compile(), threading.Event()

    def linger() -> str:
        """Go on after the client has left."""
        entered.set()
        may_go_on.wait(PATIENCE)
        try:
            inner.invoke(says("inner"))
        except StorageError as error:
            outcome.append(str(error))
        finally:
            done.set()

    agent = create_agent(calls_then_answer(call("linger")), [linger], checkpointer=saver)
    async with anyio.create_task_group() as group:
        group.start_soon(read, agent, THREAD)
        await asyncio.to_thread(entered.wait, PATIENCE)
        group.cancel_scope.cancel()
    assert "unknown" in texts(await adder(saver).ainvoke("second", THREAD), "tool")[0]
    before = list(saver.list(on("t")))
    may_go_on.set()
    assert done.wait(PATIENCE)
    assert outcome == ["The run on thread 't' has already ended."]
    assert list(saver.list(on("t"))) == before


def test_a_call_that_ends_as_its_sibling_fails_the_run_is_kept(saver):
    payments = Payments()

    def fail() -> str:
        """Fail, the first time."""
        if not payments.may_end.is_set():
            payments.entered.wait(PATIENCE)
            threading.Timer(0.2, payments.may_end.set).start()
            raise OSError("disk")

    model = calls_then_answer(call("pay"), call("fail"))
    agent = create_agent(model, [payments.pay, fail], handle_tool_errors=False, checkpointer=saver)
    # LangGraph calls this between a task's end and its writes, where a busy machine pauses too.
    slow = on("t", __pregel_node_finished=lambda node: time.sleep(0.1))
    with pytest.raises(OSError, match="disk"):
        agent.invoke("first", slow)
    assert texts(agent.invoke(None, THREAD))[-1] == "re: first"
    assert payments.made == [1]


def test_a_step_that_begins_as_its_reader_leaves_stores_no_ending(saver):
    class LateStart(BaseCallbackHandler):
        def on_chain_start(self, *_, name=None, **__):
            if name == "agent":
                time.sleep(0.3)

    model = calls_then_answer()
    graph = build_graph(model).add_node("quick", lambda _: None).add_edge(START, "quick")
    agent, config = graph.compile(saver), {**THREAD, "callbacks": [LateStart()]}
    with closing(agent.stream("first", config, stream_mode="updates")) as stream:
        next(stream)
    assert texts(agent.invoke(None, THREAD)) == ["first", "re: first"]
