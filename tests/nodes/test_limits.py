"""A run always ends, validly, and says why. The models are scripted."""

import itertools
import pickle
import time

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command, interrupt

from glassloop import (
    GlassloopError,
    LimitReached,
    Limits,
    ScriptedModel,
    UsageError,
    create_agent,
    final_answer,
)


def ran(state):
    return [result for result in results(state) if result.status == "success"]


def stored(model, tools=(add,), **limits):
    return create_agent(model, tools, limits=Limits(**limits), checkpointer=InMemorySaver())


@pytest.mark.parametrize(("on_limit", "model_calls"), [("stop", 3), ("wrap_up", 4)])
def test_max_steps(run, on_limit, model_calls):
    model = runaway()
    state = run(stored(model, max_steps=3, on_limit=on_limit), "go", THREAD)
    assert (state["stop_reason"], state["step_count"], len(ran(state))) == ("max_steps", 3, 3)
    assert len(model.inputs) == model_calls
    assert ("max_steps" if on_limit == "stop" else "The best so far.") in final_answer(state)
    assert [m.type for m in state["messages"]].count("human") == 1
    assert_valid(state["messages"])


def test_an_answer_in_the_last_step_is_done(run):
    model = ScriptedModel([call("add", a=1, b=1), "2"])
    assert run(stored(model, max_steps=2, max_tool_calls=1), "go", THREAD)["stop_reason"] == "done"


@pytest.mark.parametrize("last", ["", call("add", a=0, b=0), OSError("down")], ids=repr)
def test_a_plain_message_stands_in_for_a_useless_wrap_up(run, last):
    model = ScriptedModel([call("add", a=1, b=1), last])
    state = run(stored(model, max_steps=1), "go", THREAD)
    assert (len(model.inputs), model.offered[-1]) == (2, [])
    assert "I stopped" in final_answer(state)
    assert_valid(state["messages"])


def test_the_wrap_up_drops_tools_that_the_user_bound(run):
    model = runaway()
    state = run(stored(model.bind_tools([add]), max_steps=1), "go", THREAD)
    assert final_answer(state) == "The best so far."


def test_raise_carries_the_state_and_leaves_a_valid_thread(run):
    agent = stored(runaway(), max_tool_calls=2, on_limit="raise")
    with pytest.raises(LimitReached, match="max_tool_calls") as caught:
        run(agent, "go", THREAD)
    assert isinstance(caught.value, GraphRecursionError)
    assert isinstance(caught.value, GlassloopError)
    assert pickle.loads(pickle.dumps(caught.value)).reason == "max_tool_calls"
    for state in (caught.value.state, agent.get_state(THREAD).values):
        assert (state["stop_reason"], len(ran(state))) == ("max_tool_calls", 2)
        assert_valid(state["messages"])


@pytest.mark.parametrize(("grant", "steps"), [(True, 4), (1, 3), ("yes", 4), ("3", 5)])
@pytest.mark.parametrize("refusal", [False, "no", 0])
def test_ask_lets_a_person_grant_more_or_end_the_turn(run, grant, steps, refusal):
    model = runaway()
    agent = stored(model, max_steps=2, on_limit="ask")
    paused = run(agent, "go", THREAD)
    assert (paused["stop_reason"], paused["__interrupt__"][0].value["limit"]) == (None, "max_steps")
    assert run(agent, Command(resume=grant), THREAD)["step_count"] == steps
    state = run(agent, Command(resume=refusal), THREAD)
    assert (state["stop_reason"], len(model.inputs)) == ("max_steps", steps)


def test_an_unclear_answer_leaves_the_pause(run):
    agent = stored(runaway(), max_tool_calls=1, on_limit="ask")
    run(agent, "go", THREAD)
    with pytest.raises(UsageError, match="True, False or a number"):
        run(agent, Command(resume="perhaps"), THREAD)
    assert len(ran(run(agent, Command(resume=2), THREAD))) == 3


def test_ask_needs_a_checkpointer(run):
    with pytest.raises(UsageError, match="checkpointer"):
        run(create_agent(runaway(), [add], limits=Limits(on_limit="ask")), "go")


def test_max_tool_calls_runs_those_that_fit(run):
    numbers = itertools.count()
    model = ScriptedModel(
        [lambda _: [call("add", a=next(numbers), b=0) for _ in range(3)]], loop=True
    )
    state = run(stored(model, max_tool_calls=5, on_limit="stop"), "go", THREAD)
    assert [r.status for r in results(state)] == ["success"] * 5 + ["error"]
    assert (state["stop_reason"], state["step_count"]) == ("max_tool_calls", 2)
    assert_valid(state["messages"])


def test_max_total_tokens(run):
    usage = {"input_tokens": 30, "output_tokens": 10, "total_tokens": 40}
    reply = AIMessage("", tool_calls=[{**call("add", a=1, b=1), "id": "c"}], usage_metadata=usage)
    state = run(stored(ScriptedModel([reply], loop=True), max_total_tokens=100), "go", THREAD)
    assert (state["stop_reason"], state["step_count"]) == ("max_total_tokens", 3)


@pytest.fixture
def clock(monkeypatch):
    """A wall clock that moves only when a test moves it."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_max_seconds_counts_work_but_not_the_wait_for_a_person(run, clock):
    def work(n: int) -> int:
        """Take a hundred seconds."""
        if n == 1:
            interrupt("go on?")
        clock[0] += 100
        return n

    model = ScriptedModel([call("work", n=n) for n in range(9)])
    agent = stored(model, [work], max_seconds=350, on_limit="stop")
    run(agent, "go", THREAD)
    clock[0] += 86400
    state = run(agent, Command(resume=True), THREAD)
    assert (state["stop_reason"], state["step_count"]) == ("max_seconds", 4)


@pytest.mark.parametrize("period", [1, 2, 3])
def test_repeats_and_cycles(run, period):
    model = ScriptedModel([call("add", a=n, b=0) for n in range(period)], loop=True)
    state = run(stored(model, on_limit="stop"), "go", THREAD)
    assert (state["stop_reason"], state["step_count"]) == ("repeating", 5 * period)


def test_a_repeat_ignores_the_order_of_calls_and_arguments(run):
    one, other = call("add", a=1, b=2), call("add", a=3, b=4)
    model = ScriptedModel([[one, other], [other, call("add", b=2, a=1)]], loop=True)
    assert run(stored(model, max_repeats=3, on_limit="stop"), "go", THREAD)["step_count"] == 3


@pytest.mark.parametrize(
    ("changes", "limits"), [(1, {}), (0, {"repeatable": ["poll"]}), (0, {"max_repeats": None})]
)
def test_polling_is_no_repeat(run, changes, limits):
    progress = itertools.count(step=changes)

    def poll() -> int:
        """Check the job."""
        return next(progress)

    model = ScriptedModel([call("poll")] * 8 + ["Finished."])
    assert run(stored(model, [poll], **limits), "go", THREAD)["stop_reason"] == "done"


def test_each_turn_has_a_fresh_budget(run):
    agent = stored(
        ScriptedModel([call("add", a=1, b=1), "2"], loop=True), max_steps=2, max_repeats=2
    )
    for _ in range(6):
        state = run(agent, "go", THREAD)
        assert (state["stop_reason"], state["step_count"], final_answer(state)) == ("done", 2, "2")


def test_a_resume_keeps_the_budget(run):
    def ask(n: int) -> str:
        """Ask a person."""
        return interrupt(n)

    agent = stored(
        ScriptedModel([call("ask", n=n) for n in range(9)]), [ask], max_steps=3, on_limit="stop"
    )
    state = run(agent, "go", THREAD)
    while "__interrupt__" in state:
        state = run(agent, Command(resume="ok"), THREAD)
    assert (state["stop_reason"], state["step_count"]) == ("max_steps", 3)


def test_a_crashed_turn_has_no_stop_reason_and_keeps_its_budget(run):
    model = ScriptedModel(["Hi", call("add", a=1, b=1), OSError("down"), call("add", a=2, b=1)])
    agent = stored(model, max_steps=2, on_limit="stop")
    run(agent, "hello", THREAD)
    with pytest.raises(OSError, match="down"):
        run(agent, "go", THREAD)
    assert agent.get_state(THREAD).values["stop_reason"] is None
    assert run(agent, None, THREAD)["stop_reason"] == "max_steps"


@pytest.mark.parametrize("limit", range(4, 12))
def test_the_guard_ends_cleanly_under_a_recursion_limit(run, limit):
    state = run(create_agent(runaway(), [add]), "go", {"recursion_limit": limit})
    assert (state["stop_reason"], len(ran(state))) == ("recursion_limit", (limit - 3) // 2)
    assert final_answer(state) == "The best so far."
    assert_valid(state["messages"])


async def test_every_way_to_run_gets_the_full_budget():
    agent = create_agent(runaway(), [add], limits=Limits(max_steps=14, on_limit="stop"))
    states = [*agent.batch(["a"]), *await agent.abatch(["a"], [{}])]
    states += [state for _, state in agent.batch_as_completed(["a"])]
    states += [state async for _, state in agent.abatch_as_completed(["a"])]
    states += [[event async for event in agent.astream_events("a")][-1]["data"]["output"]]
    assert [state["stop_reason"] for state in states] == ["max_steps"] * 5
    assert agent.batch(["a"], {"recursion_limit": 25})[0]["stop_reason"] == "recursion_limit"
    assert agent.with_config(recursion_limit=9).batch(["a"])[0]["step_count"] == 4
    assert (RunnableLambda(str) | agent).invoke("a")["stop_reason"] == "recursion_limit"


def test_no_limits_means_no_guard(run):
    agent = create_agent(runaway(), [add], limits=None)
    assert "guard" not in agent.nodes
    with pytest.raises(GraphRecursionError):
        run(agent, "go", {"recursion_limit": 8})
    state = run(
        create_agent(ScriptedModel([call("add", a=1, b=1)] * 30 + ["2"]), [add], limits=None), "go"
    )
    assert (state["stop_reason"], state["step_count"]) == ("done", 31)


@pytest.mark.parametrize(
    "bad",
    [
        {"max_steps": 0},
        {"max_steps": 2.5},
        {"max_steps": True},
        {"max_tool_calls": -1},
        {"max_seconds": 0},
        {"max_seconds": float("nan")},
        {"max_total_tokens": "9"},
        {"max_repeats": 1},
        {"tool_timeout": 0},
        {"tool_timeout": {"add": -1}},
        {"on_limit": "halt"},
        {"repeatable": [add]},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_a_bad_limit_is_refused_by_name(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        Limits(**bad)
