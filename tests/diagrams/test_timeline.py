"""What a timeline says of calls that were held back, cut short or edited."""

import asyncio
import re
import time

import pytest
from kit import THREAD, add, call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.types import Command
from picture_kit import graph_of, notes

from glassloop import Limits, ScriptedModel, Threads, as_node, create_agent, draw
from glassloop.diagrams.timeline import summary, timeline
from glassloop.threads.reading import read_turns


class Killed(BaseException):
    pass


class Dying(InMemorySaver):
    """Stores no error, as after `kill -9`."""

    def put_writes(self, config, writes, *args, **kwargs):
        if all(channel != "__error__" for channel, _ in writes):
            super().put_writes(config, writes, *args, **kwargs)


def entries(agent):
    return timeline(read_turns(agent.checkpointer, "t")[-1])


def lines(agent):
    return [(entry.node, entry.kind, entry.text) for entry in entries(agent)]


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_call_has_not_run_only_while_it_is_held_back(is_updated):
    def pay(cents: int) -> str:
        """Pay."""
        if cents == 1:
            time.sleep(0.2)
            return "paid"
        while not any(kind == "result" for _, kind, _ in lines(agent)):
            time.sleep(0.05)
        raise Killed

    model = ScriptedModel([[call("pay", cents=1), call("pay", cents=6)]])
    agent = create_agent(model, [pay], checkpointer=Dying(), interrupt_before=["tools"])
    agent.invoke("Pay.", THREAD)
    if is_updated:
        agent.update_state(THREAD, {"messages": agent.get_state(THREAD).values["messages"][-1:]})
    assert lines(agent)[-1] == ("tools", "pending", "pay(cents=6) was next, and has not run")
    with pytest.raises(Killed):
        agent.invoke(None, THREAD)
    *_, asked, result, pending = entries(agent)
    assert (asked.text, result.text) == ("pay(cents=6)", "pay: paid")
    assert result.at - asked.at > 0.19
    assert pending.text == "pay(cents=6) did not finish, and may have started"
    assert notes(agent, "tools", thread="t")[-1] == "did not finish"


async def test_a_cancelled_call_is_no_crash():
    began = asyncio.Event()

    async def hang() -> str:
        """Hang."""
        began.set()
        await asyncio.Event().wait()

    model = ScriptedModel([[call("hang"), call("hang")]])
    agent = create_agent(model, [hang], checkpointer=InMemorySaver(), approve=lambda _: False)
    running = asyncio.create_task(agent.ainvoke("Go.", THREAD))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    assert lines(agent)[-3:] == [
        ("approve", "route", "to tools"),
        *[("tools", "stop", "hang() was cancelled")] * 2,
    ]
    assert notes(agent, "tools", thread="t")[-1] == "cancelled here"


def test_an_edit_is_not_put_in_the_models_mouth():
    model = ScriptedModel([call("add", a=1, b=2), "Done."])
    agent = create_agent(model, [add], checkpointer=InMemorySaver(), approve=["add"])
    agent.invoke("Add.", THREAD)
    edit = {"type": "edit", "edited_action": call("add", a=4, b=5)}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert [line for line in lines(agent) if line[1] != "route"][1:4] == [
        ("agent", "call", "add(a=1, b=2)"),
        ("approve", "edit", "add(a=4, b=5)"),
        ("tools", "result", "add: 9"),
    ]


def workflow():
    """Alice hands off to Bob, who reaches his limit."""

    def to_bob():
        """Hand off."""
        return Command(goto="bob", graph=Command.PARENT)

    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    replies = [call("add", a=1, b=2), AIMessage("So far.", usage_metadata=usage)]
    bob = create_agent(ScriptedModel(replies), [add], limits=Limits(max_steps=1))
    alice = create_agent(ScriptedModel([call("to_bob")]), [to_bob])
    graph = graph_of().add_node("alice", alice, destinations=("bob",)).add_node("bob", as_node(bob))
    graph = graph.add_edge(START, "alice").compile(InMemorySaver())
    graph.invoke({"messages": ["Go."]}, THREAD)
    return graph


def test_a_trace_has_the_steps_of_nested_agents_once_and_their_books():
    graph = workflow()
    assert [line for line in lines(graph) if line[1] in ("call", "stop", "answer")] == [
        ("alice/agent", "call", "to_bob()"),
        ("bob/agent", "call", "add(a=1, b=2)"),
        ("bob/guard", "stop", "max_steps"),
        ("bob/guard", "answer", "So far."),
    ]
    total, alice, bob = summary(read_turns(graph.checkpointer, "t")[-1])
    assert "1 tool call, 10 tokens" in total
    assert re.fullmatch(r"  alice: 1 step, .* \(handed off\)", alice)
    assert re.fullmatch(r"  bob: 1 step, 1 tool call, 10 tokens, .* \(max_steps\)", bob)


def test_show_and_the_picture_name_nested_agents():
    graph = workflow()
    shown = Threads(graph).show("t")
    assert "agent   alice, in turn 1 (steps: 1, handed off)\n  user    Go." in shown
    assert "agent   bob, in turn 1 (steps: 1, tokens: 10, max_steps)" in shown
    closed = notes(graph, "bob", thread="t", depth=0)
    assert closed[-3:-1] == ["bob: 1 step, 10 tokens", "stopped: max_steps"]
    for subject in (graph, None):
        drawn = draw(subject, thread="t", checkpointer=graph.checkpointer)
        assert "handed off here" in drawn
        assert "stopped here: max_steps" in drawn
