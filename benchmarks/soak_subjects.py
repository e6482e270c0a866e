"""The agents that the soak puts through crashes and races, on one scripted model and one tool."""

import asyncio
import gc
import os
import random
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import langchain.agents
from langchain.tools import ToolRuntime
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

import glassloop
import glassloop.threads.stores.postgres  # before any fork, as is all else
from glassloop import ScriptedModel, create_agent, open_checkpointer

CALLS_BY_ROUND = (3, 1)


class Log:
    """What really happened, in a file of its own. Each line is one write, so a kill tears none."""

    def __init__(self, path: Path):
        self.path = path

    def add(self, event, name):
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, f"{event} {name}\n".encode())
        os.close(file)

    def names(self, event):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [line.split()[1] for line in lines if line.split()[0] == event]


def answer_to(question):
    return f"answer to {question}"


def is_question(message):
    return message.type == "human" and not message.response_metadata.get("steered")


def _reply(messages):
    """Three calls at once, then one more, then the answer, which it repeats if it is steered."""
    asked = max(index for index, message in enumerate(messages) if is_question(message))
    question = messages[asked].text
    round = sum(message.type == "ai" for message in messages[asked:])
    if round >= len(CALLS_BY_ROUND):
        return answer_to(question)
    ids = [f"{question}.{round}.{index}" for index in range(CALLS_BY_ROUND[round])]
    return [{"name": "work", "args": {}, "id": id} for id in ids]


def _tool(log_of):
    def work(runtime: ToolRuntime) -> str:
        """Do something that should happen once."""
        log = log_of(runtime.config["configurable"]["thread_id"])
        log.add("started", runtime.tool_call_id)
        time.sleep(random.Random(runtime.tool_call_id).uniform(0, 0.02))
        log.add("finished", runtime.tool_call_id)
        return "worked"

    return work


@contextmanager
def _plain_saver(where):
    if where.startswith("postgresql://"):
        with PostgresSaver.from_conn_string(where) as saver:
            saver.setup()
            yield saver
    else:
        with closing(sqlite3.connect(where, check_same_thread=False, timeout=30)) as connection:
            saver = SqliteSaver(connection)
            saver.setup()
            yield saver


@contextmanager
def open_agent(subject, where, log):
    """Either agent, with its own defaults."""
    is_ours = subject == "glassloop"
    make = create_agent if is_ours else langchain.agents.create_agent
    with open_checkpointer(where) if is_ours else _plain_saver(where) as saver:
        yield make(ScriptedModel([_reply], loop=True), [_tool(lambda _: log)], checkpointer=saver)


def web_agent(checkpointer, folder):
    """It has a log for each thread, and the last call of every third turn needs an approval."""

    def reply(messages):
        del model.inputs[:], model.offered[:]  # these records would count as the server's memory
        return _reply(messages)

    def needs_approval(call):
        question, round, _ = call["id"].split(".")
        return round == "1" and question.endswith(("0", "3", "6"))

    model, tools = ScriptedModel([reply], loop=True), [_tool(lambda thread: Log(folder / thread))]
    return create_agent(model, tools, approve=needs_approval, checkpointer=checkpointer)


def warm_up():
    """Do all that a first turn does only once, so that no forked worker has to."""
    with tempfile.TemporaryDirectory() as folder:
        for subject in ("glassloop", "prebuilt"):
            with open_agent(subject, ":memory:", Log(Path(folder, "log"))) as agent:
                ask(agent, "thread", "question")
    gc.collect()
    gc.freeze()


def ask(agent, thread, question, *, is_async=False):
    """One turn. A question of None finishes the last one."""
    input = question and {"messages": [{"role": "user", "content": question}]}
    config = {"configurable": {"thread_id": thread}}
    if is_async and isinstance(agent.builder, glassloop.AgentGraph):  # the plain savers are sync
        return asyncio.run(agent.ainvoke(input, config))
    return agent.invoke(input, config)
