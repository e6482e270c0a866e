"""The ready-made tools, called by an agent with a scripted model."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import ScriptedModel, create_agent
from glassloop.tools import calculator, current_time, file_reader, python_sandbox

FIBONACCI = "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)"


def call(name, **args):
    return {"name": name, "args": args}


def results(state):
    return [(m.status, m.text) for m in state["messages"] if m.type == "tool"]


@pytest.fixture(params=["invoke", "ainvoke"])
def ask(request):
    def ask(agent, thread=None):
        config = {"configurable": {"thread_id": thread}} if thread else None
        if request.param == "invoke":
            return agent.invoke("Go on.", config)
        return asyncio.run(agent.ainvoke("Go on.", config))

    return ask


def test_answers_and_failures_reach_the_model(ask, tmp_path):
    calls = [
        call("calculator", expression="2^10"),
        call("calculator", expression="9**9**9"),
        call("current_time", timezone="Atlantis"),
        call("read_file", path="gone.txt"),
        call("python", code="1 / 0"),
    ]
    tools = [calculator, current_time, file_reader(tmp_path), python_sandbox()]
    answer, *failures = results(ask(create_agent(ScriptedModel([calls, "Done."]), tools)))
    assert answer == ("success", "1024")
    reasons = ["too large", "no time zone", "does not exist", "ZeroDivisionError"]
    for (status, text), reason in zip(failures, reasons, strict=True):
        assert status == "error"
        assert reason in text


def test_the_next_turn_uses_a_function_that_another_thread_cannot_see(ask):
    define, use = call("python", code=FIBONACCI), call("python", code="fib(19)")
    python, saver = python_sandbox(), InMemorySaver()

    def turn(step, thread):
        agent = create_agent(ScriptedModel([step, "Done."]), [python], checkpointer=saver)
        return results(ask(agent, thread))[-1]

    turn(define, "a")
    assert turn(use, "a") == ("success", "4181")
    status, text = turn(use, "b")
    assert status == "error"
    assert "NameError" in text


def test_the_model_is_told_when_a_restart_has_emptied_the_sandbox(ask):
    saver = InMemorySaver()
    for _ in range(2):
        model = ScriptedModel([call("python", code="1 + 1"), "Done."])
        state = ask(create_agent(model, [python_sandbox()], checkpointer=saver), "a")
    before, after = (text for _, text in results(state))
    assert before == "2"
    assert after.startswith("[The sandbox was reset")
    assert after.endswith("\n2")


def test_without_a_thread_the_sandbox_lasts_for_the_conversation(ask):
    python = python_sandbox()
    first = ScriptedModel([call("python", code="x = 7"), call("python", code="x"), "Done."])
    second = ScriptedModel([call("python", code="x"), "Done."])
    assert results(ask(create_agent(first, [python])))[-1] == ("success", "7")
    assert results(ask(create_agent(second, [python])))[-1][0] == "error"
