"""What the tests of stored threads share."""

import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
from kit import add, call
from langchain_core.messages import ToolMessage

from glassloop import ScriptedModel, create_agent
from glassloop.base.metadata_keys import NOT_RUN, UNKNOWN

PATIENCE = 120
"""Seconds after which a wait has failed."""


def on(thread_id, **settings):
    return {"configurable": {"thread_id": thread_id, **settings}}


def says(text):
    return {"messages": [("user", text)]}


def texts(state, kind=None):
    messages = state["messages"] if isinstance(state, dict) else state
    return [m.text for m in messages if m.text and kind in (None, m.type)]


def outcomes(state):
    """Each result's text, or the kind of stand-in that it is."""
    kinds = (NOT_RUN, UNKNOWN)
    found = (m for m in state["messages"] if isinstance(m, ToolMessage))
    return [next((kind for kind in kinds if kind in m.response_metadata), m.text) for m in found]


def calls_then_answer(*calls):
    """A scripted model that answers each question with these calls, then with "re: question"."""

    def reply(messages):
        question = texts(messages, "human")[-1]
        wants_tools = calls and messages[-1].type == "human" and question != "never mind"
        return list(calls) if wants_tools else f"re: {question}"

    return ScriptedModel([reply], loop=True)


def adder(saver, parallel=1, **options):
    model = calls_then_answer(*(call("add", a=n, b=1) for n in range(parallel)))
    return create_agent(model, [add], checkpointer=saver, **options)


class Gate:
    """A tool that keeps its run, and so its thread, until the test lets it go."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def agent(self, saver):
        def wait() -> str:
            """Wait for the test."""
            self.entered.set()
            assert self.opened.wait(PATIENCE)
            return "through"

        return create_agent(calls_then_answer(call("wait")), [wait], checkpointer=saver)


@contextmanager
def run_in_progress(saver, thread_id="t"):
    """Gives the outcome of a run that is inside a tool during the block, and ends after it."""
    gate, outcome = Gate(), []

    def run():
        try:
            outcome.append(gate.agent(saver).invoke("slow", on(thread_id)))
        except Exception as error:
            outcome.append(error)

    runner = threading.Thread(target=run)
    runner.start()
    try:
        assert gate.entered.wait(PATIENCE), outcome
        yield outcome
    finally:
        gate.opened.set()
        runner.join()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def sql(where, statement):
    """Run a statement as another program would."""
    if str(where).startswith("postgresql://"):
        with psycopg.connect(where, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(where)) as connection, connection:
        return connection.execute(statement).fetchall()


@contextmanager
def python(code, *args):
    """A process that runs this code, and can import the tests' helpers."""
    here = Path(__file__).parent
    paths = filter(None, [os.environ.get("PYTHONPATH"), here, here.parent])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, *map(str, args)], env=env, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()
