"""Write kept/turns/VERSION.*: turns of every kind, each cut off at every write that it makes.

    PYTHONPATH=tests:scripts python tests/threads/keep_turns.py

It also writes kept/second_turns/VERSION.*, whose threads were cut off at their second input.
Run it once for each version that changes what is stored. It leaves a file that exists alone.
The models are scripted, and answer from their input alone, so that any process can go on.
"""

import itertools
import lzma
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial, wraps
from importlib.metadata import version
from pathlib import Path

from kit import call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from local_postgres import private_postgres, programs

from glassloop import (
    AgentGraph,
    AgentNode,
    GuardNode,
    Limits,
    ScriptedModel,
    Threads,
    ToolsNode,
    as_node,
    as_tool,
    create_agent,
    open_checkpointer,
    route_agent,
    route_guard,
)

KEPT = Path(__file__).with_name("kept") / "turns"
KEPT_SECOND = KEPT.with_name("second_turns")
QUESTION, NEW_QUESTION = "Read.", "Never mind."
RAN = []
"""The result of each call that has run in this process."""


def read(page: int) -> str:
    """Read a page."""
    RAN.append(f"p{page}")
    return f"p{page}"


@tool("read")
def read_slowly(page: int) -> str:
    """Read a page."""
    time.sleep(0.3)
    return read(page)


def plays(*steps, tokens=0):
    """Each step is the pages to read, or else a reply. With no tools on offer, it sums up."""
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}

    def reply(messages):
        if any(message.text == NEW_QUESTION for message in messages):
            return "All right."
        if not model.offered[-1]:
            return "So far."
        taken = sum(message.type == "ai" for message in messages)
        step = steps[taken]
        if not isinstance(step, list):
            return step
        calls = [{**call("read", page=n), "id": f"call_{taken}_{n}"} for n in step]
        return AIMessage("", tool_calls=calls, usage_metadata=usage if tokens else None)

    model = ScriptedModel([reply], loop=True)
    return model


def reader(*steps, tools=(read,), tokens=0, **options):
    def build(saver=None):
        return create_agent(plays(*steps, tokens=tokens), [*tools], checkpointer=saver, **options)

    return build


def routed_after_tools(saver):
    """A router after the tools waits for the whole round, in the node `round_done`."""
    agent = AgentNode(plays([1, 2], "Done."), [read])
    graph = AgentGraph().add_node("agent", agent).add_edge(START, "agent")
    graph.add_node("tools", ToolsNode([read])).add_node("guard", GuardNode(agent))
    graph.add_conditional_edges("agent", route_agent).add_conditional_edges("guard", route_guard)
    graph.add_conditional_edges("tools", lambda _: "agent", ["agent"])
    return graph.compile(checkpointer=saver)


def parent_of(child):
    graph = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child")
    return graph.compile


def decide(*decisions):
    return {"decisions": [{"type": d} if isinstance(d, str) else d for d in decisions]}


@dataclass
class Kind:
    """An agent, and what its turn comes to wherever it was cut off."""

    build: Callable
    texts: list[str]
    """Of the messages after the question. A failed result is "!", and our own notice is "-"."""
    stop_reason: str | None = "done"
    steps: int | None = 2
    answer: Callable | None = None
    """What a person says to a pause."""
    least_messages: int = 0
    """A turn that was cut off with fewer is not kept, as its end would depend on the clock."""
    recursion_limit: int | None = None


COUNT = {"title": "Count", "type": "object", "properties": {"pages": {"type": "integer"}}}
WRONG, RIGHT = call("Count", pages="many"), call("Count", pages=2)
EDIT = {"type": "edit", "edited_action": {"name": "read", "args": {"page": 9}}}
careful = reader([1], "Done.", approve=["read"])


def approves(_):
    return decide("approve")


KINDS = {
    "plain": Kind(reader([1, 2], "Done."), ["p1", "p2", "Done."]),
    "full": Kind(reader([1], "Done.", history="full"), ["p1", "Done."]),
    "round_done": Kind(routed_after_tools, ["p1", "p2", "Done."]),
    "hooks": Kind(
        reader([1], "Done.", pre_model_hook=lambda _: {}, post_model_hook=lambda _: {}),
        ["p1", "Done."],
    ),
    "return_direct": Kind(
        reader([1], tools=[tool(read, return_direct=True)]), ["p1"], "return_direct", 1
    ),
    "approval": Kind(
        reader([1, 2, 3], "Done.", approve=["read"]),
        ["p1", "!", "p9", "Done."],
        answer=lambda _: decide("approve", "reject", EDIT),
    ),
    "max_steps": Kind(reader([1], [2], limits=Limits(1)), ["p1", "So far."], "max_steps", 1),
    "granted": Kind(
        reader([1], [2], [3], [4], limits=Limits(1, on_limit="ask")),
        ["p1", "p2", "p3", "-"],
        "max_steps",
        3,
        answer=lambda pause: {1: 2, 3: False}[pause["step_count"]],
    ),
    "some_calls_left": Kind(
        reader([1], [2, 3], limits=Limits(max_tool_calls=2, on_limit="stop")),
        ["p1", "p2", "!", "-"],
        "max_tool_calls",
    ),
    "no_calls_left": Kind(
        reader([1], [2], limits=Limits(max_tool_calls=1, on_limit="ask")),
        ["p1", "!", "-"],
        "max_tool_calls",
        answer=lambda _: False,
    ),
    "max_total_tokens": Kind(
        reader([1], [2], tokens=60, limits=Limits(max_total_tokens=100, on_limit="ask")),
        ["p1", "p2", "-"],
        "max_total_tokens",
        answer=lambda _: False,
    ),
    "max_seconds": Kind(
        reader([1], tools=[read_slowly], limits=Limits(max_seconds=0.25, on_limit="ask")),
        ["p1", "-"],
        "max_seconds",
        1,
        answer=lambda _: False,
        least_messages=3,
    ),
    "repeating": Kind(
        reader([1], [1], [1], limits=Limits(max_repeats=3, on_limit="ask")),
        ["p1", "p1", "p1", "-"],
        "repeating",
        3,
        answer=lambda _: False,
    ),
    "recursion_limit": Kind(
        reader([1], [2], limits=Limits(on_limit="ask")),
        ["p1", "!", "-"],
        "recursion_limit",
        answer=lambda _: False,
        least_messages=4,
        recursion_limit=6,
    ),
    "corrected": Kind(
        reader("Two.", WRONG, RIGHT, response_format=COUNT),
        ["Two.", "!", "Returning structured response: {'pages': 2}"],
        steps=3,
    ),
    "bad_output": Kind(
        reader(WRONG, WRONG, WRONG, response_format=COUNT), ["!", "!", "!"], "bad_output", 3
    ),
    "subgraph": Kind(parent_of(careful()), ["p1", "Done."], None, None, approves),
    "as_node": Kind(
        parent_of(as_node(careful(), remember=True)), ["p1", "Done."], None, None, approves
    ),
    "as_tool": Kind(
        reader(
            call("child", task="Go."),
            "It is done.",
            tools=[as_tool(careful(), name="child", description="Reads.")],
        ),
        ["Done.", "It is done."],
        answer=approves,
    ),
}


def finish(kind, agent, thread, input):
    """Run the turn to its end, and answer each pause."""
    config = {"configurable": {"thread_id": thread}}
    limit = {"recursion_limit": kind.recursion_limit} if input and kind.recursion_limit else {}
    state = agent.invoke(input, config | limit, durability="sync")
    while pauses := state.get("__interrupt__"):
        resume = {pause.id: kind.answer(pause.value) for pause in pauses}
        state = agent.invoke(Command(resume=resume), config, durability="sync")
    return state


class Killed(BaseException):
    """To the store, a process that can write no more is one that has died."""


def kill_after(writes, saver):
    made = itertools.count()

    def mortal(write):
        @wraps(write)  # LangGraph reads the signature
        def attempt(*args, **kwargs):
            if next(made) >= writes:
                raise Killed
            return write(*args, **kwargs)

        return attempt

    saver.put, saver.put_writes = mortal(saver.put), mortal(saver.put_writes)
    return saver


def write_turns(where, every):
    for name, kind in KINDS.items():
        for writes in itertools.count(3, every):  # with fewer, the question is not yet stored
            thread, state = f"{name} {writes:02}", None
            with open_checkpointer(where) as saver, suppress(Killed):
                agent = kind.build(kill_after(writes, saver))
                state = finish(kind, agent, thread, {"messages": [("user", QUESTION)]})
            with Threads(where) as threads:
                if len(threads.messages(thread)) < kind.least_messages:
                    threads.delete(thread)
            if state:
                break


SECOND_QUESTION = "Read on."
SECOND_TURNS = {
    "done": reader([1], "Done.", [2], [3], "Read.", limits=Limits(3)),
    "max_steps": reader([1], [4], [5], "-", [2], [3], "Read.", limits=Limits(3, on_limit="stop")),
}
"""By how the first turn ends. The second takes all three of its steps."""


def write_second_turns(where):
    """Each is cut off just after its input, while the state still has the first turn's counts."""
    for (name, build), writes in itertools.product(SECOND_TURNS.items(), range(1, 7)):
        thread = f"{name} {writes:02}"
        config = {"configurable": {"thread_id": thread}}
        with open_checkpointer(where) as saver, suppress(Killed):
            build(saver).invoke(QUESTION, config)
            build(kill_after(writes, saver)).invoke(SECOND_QUESTION, config)


def sqlite_with(write):
    with tempfile.TemporaryDirectory() as folder:
        write(file := Path(folder, "threads.db"))
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("VACUUM")
        return file.read_bytes()


def postgres_with(write):
    with private_postgres() as server:
        write(server.address())
        pg_dump = [programs(server.folder) / "pg_dump", "--no-owner", "--rows-per-insert=1000"]
        lines = subprocess.check_output([*pg_dump, server.address()]).splitlines(keepends=True)
        return b"".join(line for line in lines if not line.startswith((b"--", b"\\")))


def keep(folder, suffix, store, write):
    file = folder / f"{version('glassloop')}.{suffix}.xz"
    if not file.exists():
        folder.mkdir(exist_ok=True)
        file.write_bytes(lzma.compress(store(write)))


if __name__ == "__main__":
    keep(KEPT, "sqlite", sqlite_with, partial(write_turns, every=1))
    keep(KEPT, "sql", postgres_with, partial(write_turns, every=3))
    keep(KEPT_SECOND, "sqlite", sqlite_with, write_second_turns)
