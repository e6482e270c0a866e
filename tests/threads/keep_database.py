"""Write kept/VERSION.sqlite, which every later version must open and go on with.

    python tests/threads/keep_database.py

Run it once for each version that changes what is stored. Never write a released file anew.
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

from glassloop import Limits, ScriptedModel, Threads, create_agent, open_checkpointer

KEPT = Path(__file__).with_name("kept")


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


def keep(folder, write):
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "threads.db")
        if os.fork() == 0:
            write(file)
        if os.wait()[1]:
            sys.exit("The threads were not written.")
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("VACUUM")
        folder.mkdir(exist_ok=True)
        print(shutil.copy(file, folder / f"{version('glassloop')}.sqlite"))


if __name__ == "__main__":
    keep(KEPT, write_threads)
    keep(KEPT / "steered", write_a_waiting_message)
