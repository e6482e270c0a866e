"""Seeded walks over all that can happen to a thread. None may lose a question or break it."""

import contextlib
import itertools
import random

import pytest
from kit import add, assert_valid, call
from langgraph.types import Command, interrupt
from storage_kit import calls_then_answer, on, texts

from glassloop import Threads, create_agent


def ask() -> str:
    """Ask a person."""
    return interrupt("Well?")


def walk(saver, seed):
    chance, thread = random.Random(seed), on(f"walk {seed}")

    def agent():
        calls = [call("add", a=n, b=1) for n in range(chance.randint(0, 3))]
        calls += [call("ask")] * (chance.random() < 0.3)
        history = chance.choice(["delta", "delta", "full"])
        model = calls_then_answer(*calls)
        return create_agent(model, [add, ask], checkpointer=saver, history=history)

    def run(input):
        stream = agent().stream(
            input,
            thread,
            stream_mode=chance.choice(["values", "updates", ["updates", "custom"]]),
            durability=chance.choice(["sync", "sync", "async", "exit"]),
            interrupt_before=chance.choice([None, None, ["tools"], ["agent"]]),
        )
        with contextlib.closing(stream):
            list(itertools.islice(stream, chance.choice([1, 2, 3, None])))

    asked = ["first"]
    agent().invoke("first", thread)
    for number in range(8):
        state = agent().get_state(thread)
        match chance.choice(["ask", "ask", "resume", "prune", "edit"]):
            case "ask":
                asked.append(f"question {number}")
                run(asked[-1])
            case "resume":
                run(Command(resume="yes") if state.interrupts else None)
            case "prune":
                Threads(saver).prune(thread["configurable"]["thread_id"])
                assert agent().get_state(thread).values == state.values
            case "edit":
                agent().update_state(thread, {"messages": state.values["messages"][:1]}, "agent")
    state = agent().invoke("never mind", thread)
    assert_valid(state["messages"])
    assert texts(state, "human") == [*asked, "never mind"]
    assert agent().get_state(thread).values == state


@pytest.mark.parametrize(
    ("where", "seed"), [*zip(["sqlite", "postgres"] * 4, range(8), strict=True)], indirect=["where"]
)
def test_a_walk(saver, seed):
    walk(saver, seed)
