"""Small things that many tests share."""

import itertools

import fork_server
from langchain_core.messages import AIMessage, ToolMessage

from glassloop import ScriptedModel

THREAD = {"configurable": {"thread_id": "t"}}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def call(name, /, **args):
    return {"name": name, "args": args}


def runaway(answer="The best so far."):
    """A scripted model that calls `add` with new numbers for as long as it is offered tools."""
    numbers = itertools.count()
    model = ScriptedModel(
        [lambda _: call("add", a=next(numbers), b=1) if model.offered[-1] else answer], loop=True
    )
    return model


def results(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def assert_valid(messages):
    """Each call has exactly one result, directly after it and in order; no result is stray."""
    waiting = []
    for message in messages:
        if isinstance(message, ToolMessage):
            assert waiting, f"a result without a call: {message!r}"
            assert message.tool_call_id == waiting.pop(0), f"out of order: {message!r}"
            continue
        assert not waiting, f"calls without results: {waiting}"
        if isinstance(message, AIMessage):
            waiting = [c["id"] for c in [*message.tool_calls, *message.invalid_tool_calls]]
            assert len(set(waiting)) == len(waiting), f"calls share an id: {waiting}"
    assert not waiting, f"calls without results: {waiting}"


def glassloop(*args, **kwargs):
    """Run the command in a process of its own."""
    return fork_server.run("glassloop.cli", [*map(str, args)], **kwargs)
