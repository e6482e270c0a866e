"""LangGraph's contract for a checkpointer, and the upkeep that it includes."""

import asyncio
from dataclasses import dataclass

import pytest
from kit import THREAD, add, call, glassloop
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.types import Command
from storage_kit import adder, calls_then_answer, on, python, run_in_progress, texts

from glassloop import (
    AgentState,
    ThreadBusy,
    Threads,
    UsageError,
    create_agent,
    open_checkpointer,
)


async def test_langgraphs_conformance_suite(where):
    @checkpointer_test(name="glassloop")
    async def opened():
        async with open_checkpointer(where) as saver:
            yield saver

    results = (await validate(opened)).results
    assert {name: one.failures for name, one in results.items() if one.tests_failed} == {}
    assert [name for name, one in results.items() if not one.tests_passed] == []


def test_deleting_a_run_leaves_those_before_and_after_it_readable(saver):
    agent = adder(saver)
    states = [agent.invoke(name, {**THREAD, "metadata": {"run_id": name}}) for name in "abcd"]
    saver.delete_for_runs(["b", "d"])
    past = list(agent.get_state_history(THREAD))
    assert [one.values for one in past if not one.next] == [states[2], states[0]]
    assert texts(agent.invoke("e", THREAD), "human") == ["a", "b", "c", "e"]
    assert texts(Threads(saver).messages("t"), "human") == ["a", "b", "c", "e"]


@dataclass
class Cart:
    total: int


class Shopping(AgentState):
    cart: Cart


STRICT = """
import gc, os, sys
os.environ["LANGGRAPH_STRICT_MSGPACK"] = "true"
from glassloop import ScriptedModel, Threads, open_checkpointer
from test_contract import THREAD, Cart, Shopping, adder

agent = adder(open_checkpointer(sys.argv[1]), state_schema=Shopping)
gc.collect()
agent.invoke({"messages": "first", "cart": Cart(3)}, THREAD)
with Threads(sys.argv[1]) as threads:  # which is not allowed to load a Cart
    threads.prune()
state = agent.invoke("second", THREAD)
print(len(state["messages"]), state["cart"])
"""


def test_strict_msgpack(where):
    with python(STRICT, where) as child:
        assert child.stdout.read() == "8 Cart(total=3)\n"


def test_a_copy_has_the_steps_and_the_pause_and_goes_its_own_way(where, saver):
    model = calls_then_answer(call("add", a=1, b=2))
    agent = create_agent(model, [add], checkpointer=saver, approve=["add"])
    agent.invoke("hi", THREAD)
    before = list(saver.list(THREAD))
    Threads(saver).copy("t", "fork")
    assert [s.checkpoint for s in saver.list(on("fork"))] == [s.checkpoint for s in before]
    forked = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), on("fork"))
    assert texts(forked) == ["hi", "3", "re: hi"]
    assert list(saver.list(THREAD)) == before
    Threads(saver).delete("t")
    assert Threads(saver).messages("fork") == forked["messages"]


@pytest.mark.parametrize(
    ("ids", "why"), [("tu", "'u' exists already"), ("tt", "exists"), ("xy", "no thread 'x'")]
)
def test_a_copy_needs_a_thread_and_a_new_id(saver, ids, why):
    adder(saver).batch(["one", "other"], [THREAD, on("u")])
    with pytest.raises(UsageError, match=why):
        Threads(saver).copy(*ids)
    assert texts(Threads(saver).messages("u"), "human") == ["other"]


def test_the_command_copies(tmp_path):
    with open_checkpointer(file := tmp_path / "threads.db") as saver:
        state = adder(saver).invoke("hi", THREAD)
        assert glassloop("threads", "copy", "t", "u", "--db", file).stdout == "Copied t to u.\n"
        assert Threads(saver).messages("u") == state["messages"]


def test_the_savers_own_upkeep_leaves_a_running_thread_alone(where, saver):
    with open_checkpointer(where, lock_timeout=0) as hasty, run_in_progress(saver):
        for upkeep in (
            lambda: hasty.delete_thread("t"),
            lambda: hasty.copy_thread("t", "u"),
            lambda: hasty.prune(["t"]),
            lambda: asyncio.run(hasty.aprune(["t"], strategy="delete")),
        ):
            with pytest.raises(ThreadBusy):
                upkeep()
    saver.prune(["t"])
    assert texts(Threads(saver).messages("t")) == ["slow", "through", "re: slow"]
    with pytest.raises(UsageError, match=r"Write \['tu'\]"):
        saver.prune("tu", strategy="delete")


async def test_a_deletion_that_waits_does_not_hold_up_the_run(saver):
    with run_in_progress(saver) as outcome:
        deleting = asyncio.create_task(saver.adelete_thread("t"))
        assert texts(await adder(saver).ainvoke("hi", on("u")))[-1] == "re: hi"
        assert not deleting.done()
    await deleting
    assert texts(outcome[0])[-1] == "re: slow"
    assert saver.thread_ids() == ["u"]


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_prune_in_the_middle_of_a_read(where, saver, goes_on):
    agent, read_history = adder(saver), saver.get_delta_channel_history
    agent.invoke("first", THREAD)

    def after_a_prune(**where_from):
        del saver.get_delta_channel_history
        with open_checkpointer(where) as other:
            if goes_on:
                adder(other).invoke("second", THREAD)
            Threads(other).prune()
        return read_history(**where_from)

    saver.get_delta_channel_history = after_a_prune
    assert texts(agent.get_state(THREAD).values, "human") == ["first", "second"][: 1 + goes_on]
