"""What a timeline says of calls that were held back, cut short or edited."""

import asyncio
import time

import pytest
from kit import THREAD, add, call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from picture_kit import notes

from glassloop import ScriptedModel, create_agent
from glassloop.diagrams.timeline import timeline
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
