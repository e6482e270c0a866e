"""The file of `glassloop new`, as it is and with the manual's changes. The models are scripted."""

import asyncio
import re
import runpy
from pathlib import Path

import pytest
from kit import THREAD, add, assert_valid, call, glassloop, runaway
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from glassloop import Budget, Limits, ScriptedModel, Threads

ROOT = Path(__file__).parents[2]
SOURCE = (ROOT / "examples" / "by_hand.py").read_text(encoding="utf-8")
MANUAL = (ROOT / "docs" / "your-own-loop.md").read_text(encoding="utf-8")
PLANNER, CRITIC, SECOND_NODE, ASYNC = (s for s in MANUAL.split("\n## ") if "```diff" in s)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changed(*sections):
    """`build`, from the file with these sections of the manual applied to it."""
    source = SOURCE
    for diff in re.findall(r"^```diff\n(.*?)^```", "".join(sections), re.M | re.S):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path("agent.py").write_text(source, encoding="utf-8")
    return runpy.run_path("agent.py")["build"]


def test_the_command_writes_the_example_and_never_overwrites():
    assert glassloop("new", "mine/agent.py").returncode == 0
    file = Path("mine/agent.py")
    assert file.read_text(encoding="utf-8") == SOURCE
    assert len(SOURCE.splitlines()) <= 130
    file.write_text("mine")
    again = glassloop("new", file)
    assert (again.returncode, file.read_text()) == (1, "mine")
    assert "Name a new file" in again.stderr


@pytest.mark.parametrize(
    ("last", "answer"),
    [
        ("The best so far.", "The best so far."),
        (call("add", a=0, b=0), "The model gave no answer in words."),
        (ValueError("down"), "I ran out of steps before I had an answer."),
    ],
)
def test_a_runaway_ends_in_a_valid_thread_and_the_next_turn_starts_afresh(run, last, answer):
    model = ScriptedModel([call("add", a=1, b=1), call("add", a=2, b=1), last], loop=True)
    agent = changed()(model, [add], max_steps=2, checkpointer=InMemorySaver())
    for _ in range(2):
        state = run(agent, "Go.", THREAD)
        assert_valid(state["messages"])
        assert (state["step_count"], state["stop_reason"]) == (2, "max_steps")
        assert state["messages"][-1].text == answer


@pytest.mark.parametrize(
    ("setting", "reason"),
    [({"budget": Budget(max_steps=2)}, "budget"), ({"limits": Limits(max_steps=2)}, "max_steps")],
)
def test_limits_in_the_config_end_it_with_one_last_message(setting, reason):
    state = changed()(runaway(), [add]).invoke("Go.", {"configurable": setting})
    assert [m.type for m in state["messages"]] == ["human", "ai", "tool", "ai", "tool", "ai"]
    assert state["stop_reason"] == reason


def test_it_needs_no_tools():
    assert changed()(ScriptedModel(["Hello."]), []).invoke("Hi.")["stop_reason"] == "done"


def test_the_planner():
    model = ScriptedModel(["Add them.", "It is 2."])
    state = changed(PLANNER)(model, [add]).invoke("1 + 1?")
    assert model.inputs[1][0].text == "Your plan: Add them."
    assert [message.text for message in state["messages"]] == ["1 + 1?", "It is 2."]


def test_a_critic_that_is_never_content_ends_at_the_guard():
    state = changed(CRITIC)(ScriptedModel(["Lots."], loop=True), [add], max_steps=3).invoke("Sum?")
    assert (state["step_count"], state["stop_reason"]) == (3, "max_steps")


def test_all_three_changes_together(run):
    def poor(_):
        assert Threads(saver).steer("t", "Be quick.")
        return "Lots."

    saver, calls = InMemorySaver(), [call("save_note", text="Two."), call("add", a=1, b=1)]
    model = ScriptedModel(["Add, then save.", calls, poor, "It is 2."])
    build = changed(PLANNER, CRITIC, SECOND_NODE)
    agent = build(model, [add], approve=["save_note"], checkpointer=saver)
    assert "__interrupt__" in run(agent, "1 + 1?", THREAD)
    assert not Path("notes.txt").exists()
    state = run(agent, Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert Path("notes.txt").read_text() == "Two.\n"
    texts = [message.text for message in state["messages"]]
    assert set(texts[2:4]) == {"Saved.", "2"}
    assert texts[4:] == ["Lots.", "Answer again, with the figure.", "Be quick.", "It is 2."]
    assert (state["step_count"], state["stop_reason"]) == (3, "done")


async def test_with_async_nodes_more_turns_wait_for_the_model_than_asyncio_has_threads():
    everyone = asyncio.Barrier(40)

    class Slow(ScriptedModel):
        async def _agenerate(self, messages, *args, **kwargs):
            await asyncio.wait_for(everyone.wait(), 60)
            return self._generate(messages)

    model = Slow([lambda sent: "2" if len(sent) > 1 else call("add", a=1, b=1)], loop=True)
    agent = changed(ASYNC)(model, [add], max_steps=1)
    states = await asyncio.gather(*(agent.ainvoke("1 + 1?") for _ in range(40)))
    assert {(s["stop_reason"], s["messages"][-1].text) for s in states} == {("max_steps", "2")}


def test_the_commands_take_it_with_async_nodes():
    changed(ASYNC)
    swept = glassloop("sweep", "--graph", "agent.py", "--max-steps", "1..2")
    assert (swept.returncode, "crashed" in swept.stdout) == (0, False), swept.stdout + swept.stderr
