"""Write kept/VERSION.sqlite, which every later version must open and go on with.

    python tests/threads/keep_database.py

Run it once for each version that changes what is stored. It leaves a file that exists alone.
"""

import os
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

from glassloop import Limits, ScriptedModel, Threads, as_tool, create_agent, open_checkpointer

KEPT = Path(__file__).with_name("kept")
COUNTED = numpy.datetime64("2024-02-29T12:00", "ns")


def stock(title: str) -> str:
    """Count the copies of a book."""
    return f"2 of {title}"


def order(title: str) -> str:
    """Order a book."""
    return f"ordered {title}"


def shop(saver, tools=(stock, order), **options):
    """A scripted model calls both tools for each question, then says "Done."."""

    def reply(messages):
        asked = messages[-1]
        calls = [{"name": name, "args": {"title": asked.text}} for name in ("stock", "order")]
        return calls if asked.type == "human" else "Done."

    model = ScriptedModel([reply], loop=True)
    return create_agent(model, list(tools), checkpointer=saver, **options)


def write_threads(file):
    saver = open_checkpointer(file)

    def ask(thread, *titles, **options):
        for title in titles:
            shop(saver, **options).invoke(title, {"configurable": {"thread_id": thread}})

    def order(title: str) -> str:
        """End the process, once the other call's result is stored."""
        while len(Threads(saver).messages("crashed")) < 3:
            time.sleep(0.01)
        os._exit(0)

    ask("finished", "Dune", "Emma")
    ask("full", "Dune", history="full")
    ask("limit", "Dune", limits=Limits(max_tool_calls=1, on_limit="stop"))
    ask("paused-for-approval", "Dune", approve=["order"])
    ask("paused-at-limit", "Dune", limits=Limits(max_steps=1, max_seconds=1e9, on_limit="ask"))
    ask("paused-before-tools", "Dune", interrupt_before=["tools"])
    ask("pruned", "Dune", "Emma")
    Threads(saver).prune("pruned")
    ask("crashed", "Dune", tools=[stock, order])


def write_a_waiting_message(file):
    with open_checkpointer(file) as saver:
        shop(saver, approve=["order"]).invoke("Dune", {"configurable": {"thread_id": "steered"}})
        os._exit(not Threads(saver).steer("steered", "Emma"))


def asking_shop(saver, counted):
    """Both calls need an approval, and `order` then asks a question of its own."""

    @tool(response_format="content_and_artifact")
    def stock(title: str):
        """Count the copies of a book."""
        return f"2 of {title}", counted

    def order(title: str) -> str:
        """Order a book."""
        return f"ordered {title} {interrupt('How?')}"

    return shop(saver, [stock, order], approve=["stock", "order"])


def write_half_settled_rounds(file):
    with open_checkpointer(file) as saver:
        agent = asking_shop(saver, COUNTED)
        for thread in ("paused", "updated"):
            agent.invoke("Dune", config := {"configurable": {"thread_id": thread}})
            agent.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}), config)
        agent.update_state(config, {"stop_reason": None})
    os._exit(0)


def arrays():
    """Values that are stored as calls of glassloop's own functions, and of pandas' offsets."""
    import pandas

    sales = pandas.DataFrame({"copies": [2, 3]}, pandas.date_range("2024", periods=2, freq="W"))
    sales.attrs = {"title": "Dune"}
    return sales, numpy.array([("Dune", 2)], dtype=[("title", "O"), ("copies", "i4")])


def write_arrays(file):
    with open_checkpointer(file) as saver:
        agent = asking_shop(saver, arrays())
        agent.invoke("Dune", config := {"configurable": {"thread_id": "arrays"}})
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}), config)
    os._exit(0)


def dictating(saver):
    """It dictates to a scribe who remembers, and wraps up by repeating what it was last told."""

    def boss(sent):
        return {"name": "scribe", "args": {"task": "Note."}} if model.offered[-1] else sent[-1].text

    model = ScriptedModel([boss], loop=True)
    count = ScriptedModel([lambda sent: f"I have seen {len(sent)}."], loop=True)
    scribe = as_tool(create_agent(count, checkpointer=True), name="scribe")
    return create_agent(model, [scribe], approve=["scribe"], checkpointer=saver)


def write_a_memory(file):
    """The scribe has had one turn, and the second call waits, under limits from the config."""
    limits = Limits(max_steps=2, wrap_up_prompt="Sum up.")
    with open_checkpointer(file) as saver:
        agent, config = dictating(saver), {"configurable": {"thread_id": "t", "limits": limits}}
        agent.invoke("Dictate.", config)
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    os._exit(0)


def keep(folder, write):
    if (kept := folder / f"{version('glassloop')}.sqlite").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "threads.db")
        if os.fork() == 0:
            write(file)
        if os.wait()[1]:
            sys.exit("The threads were not written.")
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("VACUUM")
        folder.mkdir(exist_ok=True)
        print(shutil.copy(file, kept))


if __name__ == "__main__":
    keep(KEPT, write_threads)
    keep(KEPT / "steered", write_a_waiting_message)
    keep(KEPT / "settled", write_half_settled_rounds)
    keep(KEPT / "arrays", write_arrays)
    keep(KEPT / "memory", write_a_memory)
