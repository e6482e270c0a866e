"""`as_tool`. The models are scripted."""

import asyncio
import threading
import time

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from nesting_kit import ask, asking_tool, echo, parent_of, relay
from pydantic import BaseModel

from glassloop import (
    Limits,
    ScriptedModel,
    UsageError,
    as_node,
    as_tool,
    create_agent,
    final_answer,
)

PATIENCE = 60


def boss_of(child, **options):
    return create_agent(relay(call("child", task="Go")), [as_tool(child, name="child")], **options)


def test_the_model_sees_one_text_argument():
    tool = as_tool(create_agent(echo(), name="clerk"), description="Knows the shop.")
    shown = convert_to_openai_tool(tool)["function"]
    assert (shown["name"], shown["description"]) == ("clerk", "Knows the shop.")
    assert [(k, v["type"]) for k, v in shown["parameters"]["properties"].items()] == [
        ("task", "string")
    ]


def test_works_alone_and_in_a_plain_tool_node(run):
    tool = as_tool(create_agent(echo()), name="clerk")
    assert run(tool, "a") == run(tool, {"task": "a"}) == "Re: a"
    asked = ScriptedModel([call("clerk", task="b")]).invoke("?")
    assert results(run(parent_of(ToolNode([tool])), {"messages": [asked]}))[0].text == "Re: b"


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
def test_each_call_is_a_conversation_of_its_own(run, checkpointer):
    model = echo()
    boss = create_agent(
        relay(*(call("child", task=text) for text in "abc")),
        [as_tool(create_agent(model, limits=Limits(max_steps=1)), name="child")],
        checkpointer=checkpointer and checkpointer(),
    )
    for _ in range(2):
        state = run(boss, "Go", THREAD)
    assert (final_answer(state), state["step_count"]) == ("Re: a + Re: b + Re: c", 2)
    assert [len(sent) for sent in model.inputs] == [1] * 6
    assert_valid(state["messages"])


def test_parallel_calls_run_at_the_same_time(run):
    both = threading.Barrier(2)
    child = create_agent(ScriptedModel([lambda _: f"{both.wait(PATIENCE) >= 0}"], loop=True))
    calls = [call("child", task=text) for text in "ab"]
    boss = create_agent(relay(*calls), [as_tool(child, name="child")])
    assert final_answer(run(boss, "Go")) == "True + True"


def test_a_structured_result_comes_as_json(run):
    class Price(BaseModel):
        dollars: int

    child = create_agent(ScriptedModel([call("Price", dollars=9)]), response_format=Price)
    assert final_answer(run(boss_of(child), "Go")) == '{"dollars":9}'


@pytest.mark.parametrize(
    ("on_limit", "ending"),
    [("wrap_up", "so far:\nThe best so far."), ("stop", "(max_steps)."), ("raise", "")],
)
def test_a_child_that_stopped_at_a_limit_says_so_once(run, on_limit, ending):
    child = create_agent(runaway(), [add], limits=Limits(max_steps=3, on_limit=on_limit))
    state = run(boss_of(child, limits=Limits(max_steps=2)), "Go")
    (result,) = results(state)
    assert result.text.count("the limit on steps is reached (max_steps)") == 1
    assert result.text.endswith(ending)
    assert state["stop_reason"] == "done"


def test_a_child_gets_its_full_budget_under_any_tool_node(run):
    model = runaway()
    tool = as_tool(create_agent(model, [add]), name="child")
    asked = ScriptedModel([call("child", task="Go")]).invoke("?")
    assert "(max_steps)" in final_answer(run(create_agent(relay(*asked.tool_calls), [tool]), "Go"))
    assert "(max_steps)" in results(run(parent_of(ToolNode([tool])), {"messages": [asked]}))[0].text
    assert len(model.inputs) == 2 * 26


@pytest.mark.parametrize("limit", [8, 25])
def test_a_runaway_child_ends_within_the_callers_recursion_limit(run, limit):
    child = create_agent(runaway(), [add])
    state = run(boss_of(child), "Go", {"recursion_limit": limit})
    assert "(recursion_limit)" in final_answer(state)


def test_a_failure_and_an_empty_task_go_back_to_the_caller(run):
    model = ScriptedModel([KeyError("broken")])
    tool = as_tool(create_agent(model), name="child")
    boss = create_agent(relay(call("child", task="Go"), call("child", task=" ")), [tool])
    failed, empty = results(run(boss, "Go"))
    assert (failed.status, empty.status, len(model.inputs)) == ("error", "error", 1)
    assert "broken" in failed.text
    assert "The task is empty" in empty.text


def test_a_pause_with_nobody_to_resume_it_is_an_error(run):
    child = create_agent(relay(call("confirm", what="x")), [asking_tool([])])
    with pytest.raises(UsageError, match="paused for a person"):
        run(as_tool(child, name="child"), "Go")


def test_wrong_arguments_fail_at_once():
    for name in (None, "two words", "x" * 65):
        with pytest.raises(UsageError, match=r"as_tool\(agent, name="):
            as_tool(create_agent(echo()), name=name)
    with pytest.raises(UsageError, match="not a str"):
        as_tool("qwen3:4b", name="child")


# Deadlines


class Endless:
    """An agent that would work for ever, a slow step at a time, under `depth` tools."""

    def __init__(self, depth=1):
        self.working = threading.Event()
        self.steps = 0

        def work() -> int:
            """Do a little more."""
            self.working.set()
            self.steps += 1
            time.sleep(0.02)
            return self.steps

        def reply(_):
            return call("work") if self.steps < 400 else "Nobody stopped me."

        limits = Limits(max_steps=None)
        self.agent = create_agent(ScriptedModel([reply], loop=True), [work], limits=limits)
        for _ in range(depth - 1):
            self.agent = boss_of(self.agent)

    def assert_stopped(self):
        """It comes to rest, long before its script would end."""
        before = -1
        while before != self.steps:
            before = self.steps
            time.sleep(0.3)
        assert self.steps < 400


def test_the_general_timeout_does_not_apply(run):
    child = create_agent(ScriptedModel([lambda _: time.sleep(0.2) or "Slow."]))
    assert final_answer(run(boss_of(child, limits=Limits(tool_timeout=0.01)), "Go")) == "Slow."


@pytest.mark.parametrize("depth", [1, 3])
def test_the_callers_deadline_stops_the_child_which_says_so(run, depth):
    endless = Endless(depth)
    limits = Limits(max_seconds=2, on_limit="stop")
    state = run(boss_of(endless.agent, limits=limits), "Go")
    assert "child stopped before finishing: the time limit" in results(state)[0].text
    assert state["stop_reason"] == "max_seconds"
    assert endless.steps < 400


@pytest.mark.parametrize("depth", [1, 3])
def test_a_child_that_timed_out_by_name_is_not_left_running(run, depth):
    endless = Endless(depth)
    state = run(boss_of(endless.agent, limits=Limits(tool_timeout={"child": 0.4})), "Go")
    assert "timed out" in results(state)[0].text
    endless.assert_stopped()


@pytest.mark.parametrize("depth", [1, 3])
def test_a_child_is_not_left_running_when_its_caller_fails(run, depth):
    endless = Endless(depth)

    def fail() -> str:
        """Fail once the child is at work."""
        endless.working.wait(PATIENCE)
        raise KeyError("broken")

    boss = create_agent(
        relay(call("child", task="Go"), call("fail")),
        [as_tool(endless.agent, name="child"), fail],
        handle_tool_errors=False,
    )
    with pytest.raises(KeyError):
        run(boss, "Go")
    endless.assert_stopped()


@pytest.mark.parametrize("embed", [boss_of, lambda agent: parent_of(as_node(agent))])
def test_a_child_is_not_left_running_when_the_stream_is_closed_and_can_resume(embed):
    endless = Endless(depth=2)
    top = embed(endless.agent).copy({"checkpointer": InMemorySaver()})
    chunks = top.stream(ask("Go"), THREAD, stream_mode="messages")
    next(chunk for chunk, _ in chunks if chunk.type == "tool")
    chunks.close()
    endless.assert_stopped()
    endless.steps = 400
    assert final_answer(top.invoke(None, THREAD)) == "Nobody stopped me."


async def test_a_child_is_not_left_running_when_its_caller_is_cancelled():
    endless = Endless(depth=2)
    turn = asyncio.create_task(boss_of(endless.agent).ainvoke("Go"))
    await asyncio.to_thread(endless.working.wait, PATIENCE)
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    await asyncio.to_thread(endless.assert_stopped)
