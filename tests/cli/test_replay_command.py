"""`glassloop replay`, on what `demo`, `run`, `chat` and a program have stored."""

import os
import sys

import pytest
from fake_ollama import FakeOllama, calls
from kit import THREAD, add, call
from kit import glassloop as in_a_process
from langgraph.graph import START, StateGraph
from typer.testing import CliRunner

from glassloop import ScriptedModel, UsageError, create_agent, open_checkpointer
from glassloop.cli.app import app

TOOLS = '''
from typing import Literal

open("loaded", "w").close()

def add(a: int, b: int = 2, title: Literal["x", "y"] | None = None) -> int:
    """Add two numbers."""
    open("ran", "w").close()
    return a + b
'''

AGENT = '''
from glassloop import Limits, ScriptedModel, create_agent

def add(a: int, b: int) -> int:
    """Add two numbers."""

agent = create_agent(ScriptedModel([]), [add], limits=Limits(max_steps=2))
'''


def replay(*arguments):
    done = CliRunner().invoke(app, ["replay", *arguments], catch_exceptions=False)
    return done.exit_code, done.stdout


@pytest.fixture(autouse=True)
def _folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "agent.py").write_text(AGENT)


@pytest.fixture
def ollama(monkeypatch):
    script = [calls(("add", {"a": 1})), "Three."]
    with FakeOllama(script) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield server, script


def test_the_demo_replays_with_no_options():
    assert "`glassloop replay`" in in_a_process("demo").stdout
    status, said = replay()
    assert status == 0
    assert said.startswith("Thread demo-")
    assert said.endswith(" is the same (1 turn).\n")


def test_a_run_replays_without_its_tools_and_can_be_tried_another_way(ollama):
    server, script = ollama
    in_a_process("run", "1+2?", "--tools", "tools.py", "--system", "Be brief.", "--thread", "t")
    os.remove("loaded")
    os.remove("ran")
    assert replay() == (0, "Thread t is the same (1 turn).\n")
    assert not os.path.exists("loaded")
    assert replay("t", "--tools", "tools.py")[0] == 0

    status, said = replay("--system", "Be kind.")
    assert (status, "'Be kind.'" in said) == (3, True)
    assert "ends as max_steps" in replay("--max-steps", "1")[1]
    assert len(server.chats) == 2

    script += [calls(("add", {"a": 1})), "It is 3."]
    status, said = replay("--system", "Be kind.", "--live-model")
    assert (status, said.splitlines()[-1]) == (0, "The answer: It is 3.")
    assert not os.path.exists("ran")


def test_a_chat_replays_with_its_approvals(ollama):
    chat = in_a_process("chat", "--tools", "tools.py", "--approve", "add", input="1+2?\ny\n")
    assert "Three." in chat.stdout
    assert replay()[0] == 0


def test_all_sums_up_a_database():
    with open_checkpointer("glassloop.db") as saver:
        for rounds in range(3):
            model = ScriptedModel([*(call("add", a=n, b=1) for n in range(rounds)), "Done."])
            config = {"configurable": {"thread_id": f"\x1b[2J{rounds}"}}
            create_agent(model, [add], checkpointer=saver).invoke("Go", config)
    status, said = replay("--all", "--graph", "agent.py:agent")
    assert status == 3
    assert said.endswith("Threads: 2 the same, 1 different (stop reason 1), 0 not replayed.\n")
    assert "\x1b" not in said

    status, said = replay("--all")
    assert (status, said.count("--graph agent.py:agent")) == (1, 3)


def test_all_goes_on_past_a_thread_of_another_graph():
    with open_checkpointer("glassloop.db") as saver:
        create_agent(ScriptedModel(["Hi."]), checkpointer=saver).invoke("Hi", THREAD)
        other = StateGraph(int).add_node("n", lambda n: n).add_edge(START, "n").compile(saver)
        other.invoke(1, {"configurable": {"thread_id": "other"}})
    status, said = replay("--all", "--graph", "agent.py:agent")
    assert status == 1
    assert said.startswith("Thread other was not replayed.")
    assert said.endswith("Threads: 1 the same, 0 different, 1 not replayed.\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["t", "--all"], "Give no ID"),
        (["--graph", "agent.py:agent", "--system", "Hi"], "--system does not go with --graph"),
        (["--model", "other"], "Add --live-model"),
        (["--live-tool", "add"], "Say where add is"),
        ([], "No thread is stored"),
    ],
)
def test_a_mistake_is_named(arguments, words):
    open_checkpointer("glassloop.db").close()
    with pytest.raises(UsageError, match=words):
        replay(*arguments)


def test_each_command_that_reads_a_thread_takes_a_forks_branch(tmp_path):
    with open_checkpointer("glassloop.db") as saver:
        model = ScriptedModel(["Hello.", call("add", a=1, b=2), "Three.", "Other."])
        agent = create_agent(model, [add], checkpointer=saver)
        agent.invoke("Hi.", THREAD)
        fork = agent.get_state(THREAD).config
        agent.invoke("Add.", THREAD)
        left = ["--checkpoint", agent.get_state(THREAD).config["configurable"]["checkpoint_id"]]
        agent.invoke("Something else.", fork)

    assert "Three." in in_a_process("trace", "t", *left).stdout
    assert "turn 2: Add." in in_a_process("draw", "--thread", "t", *left).stdout
    in_a_process("view", *left, "-o", "run.html")
    assert "Three." in (tmp_path / "run.html").read_text()
    short = ["--graph", "short.py:agent", "--key", "step_count"]
    (tmp_path / "short.py").write_text(AGENT.replace("max_steps=2", "max_steps=1"))
    assert (replay(*short)[0], replay(*short, *left)[0]) == (0, 3)
    with pytest.raises(UsageError, match="has no checkpoint 'x'"):
        replay("--checkpoint", "x")
