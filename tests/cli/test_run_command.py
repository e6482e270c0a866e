"""`glassloop run` and `demo`, against a scripted loopback Ollama and the real one."""

import json
import os
import signal
import subprocess
import sys

import pytest
from fake_ollama import FakeOllama, calls
from kit import glassloop

TOOLS = '''
import os, subprocess, sys, threading

def add(a: int, b: int) -> int:
    """Add two numbers."""
    print("adding")
    return a + b

def noisy() -> str:
    """Print in every way."""
    print("out \\x1b[31m")
    print("err \\x1b]0;title\\x07", file=sys.stderr)
    subprocess.run(["echo", "child \\x1b[2J"])
    os.write(1, b"in ")
    os.write(1, b"pieces")
    return "quiet"

def hang() -> str:
    """Hang."""
    print("hanging", file=sys.stderr, flush=True)
    threading.Event().wait()
'''


@pytest.fixture
def ollama(monkeypatch, tmp_path):
    """Call it with the scripted replies."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.py").write_text(TOOLS)
    script = []
    with FakeOllama(script) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield lambda *replies: script.extend(replies) or server


def test_the_answer_goes_to_stdout_and_the_trace_to_stderr(ollama):
    server = ollama(
        calls(("add", {"a": 1, "b": 2}), ("calculator", {"expression": "2^3"})), "[red]3\x1b[2J"
    )
    done = glassloop(
        "run", "1+2?", "--tools", "tools.py", "--tool", "calculator", "--system", "Be brief."
    )
    assert (done.returncode, done.stdout) == (0, "[red]3\ufffd[2J\n")
    for line in ("call    add(a=1, b=2)", "result  add: 3", "result  calculator: 8", "adding"):
        assert line in done.stderr
    assert "\x1b" not in done.stderr
    assert server.chats[0]["messages"][0]["content"] == "Be brief."
    assert not os.path.exists("glassloop.db")


def test_what_a_tool_or_its_child_prints_is_made_safe_and_stays_out_of_the_json(ollama):
    ollama(calls(("noisy", {})), "Done.")
    done = glassloop("run", "Go", "--tools", "tools.py", "--json")
    assert json.loads(done.stdout)["answer"] == "Done."
    printed = {"out \ufffd[31m", "err \ufffd]0;title\ufffd", "child \ufffd[2J", "in pieces"}
    assert printed <= set(done.stderr.splitlines())


def test_a_limit_has_its_own_status_and_a_thread_goes_on(ollama):
    ollama(calls(("add", {"a": 1, "b": 2})), "So far 3.", "Hello again.")
    thread = ("--thread", "t", "--db", "t.db", "--json")
    stopped = glassloop("run", "Add", "--tools", "tools.py", "--max-steps", 1, *thread)
    turn = json.loads(stopped.stdout)
    assert (stopped.returncode, turn["stop_reason"], turn["answer"]) == (
        3,
        "max_steps",
        "So far 3.",
    )
    assert (turn["total_tokens"], turn["cost"]) == (30, 0)  # with the wrap-up, on a local model
    assert "spent   30 tokens" in stopped.stderr
    assert len(json.loads(glassloop("run", "Hi", *thread).stdout)["messages"]) == 6


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["hi"], "ollama serve"),
        (["hi", "--tools", "nowhere.py"], "nowhere.py does not exist"),
        (["hi", "--max-steps", "0"], "--max-steps is 0. Give a whole number of at least 1.\n"),
        ([], "no question"),
    ],
)
def test_a_mistake_is_one_line(arguments, words):
    done = glassloop("run", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert words in done.stderr


def test_ctrl_c_in_a_hung_tool_exits_cleanly(ollama):
    ollama(calls(("hang", {})))
    command = [sys.executable, "-m", "glassloop.cli", "run", "go", "--tools", "tools.py"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=_hear_ctrl_c
    ) as process:
        assert any("hanging" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()


def _hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored


def test_help_imports_no_langchain():
    command = [sys.executable, "-X", "importtime", "-m", "glassloop.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(
        name in done.stdout for name in ("demo", "run", "chat", "threads", "trace", "draw", "sweep")
    )
    assert "typer" in done.stderr
    assert "langchain" not in done.stderr
    assert "langgraph" not in done.stderr


def test_the_demo_with_no_ollama_plays_a_labelled_script(tmp_path):
    done = glassloop("demo", "--db", tmp_path / "demo.db")
    assert done.returncode == 0
    for words in ("No Ollama is running", "ollama pull qwen3:4b", "model   scripted", "$7.50"):
        assert words in done.stdout


@pytest.mark.ollama
def test_the_demo_on_a_real_model_calls_a_tool_and_answers(real_ollama, tmp_path):
    done = glassloop("demo", "--model", real_ollama, "--one-tool", "--db", tmp_path / "demo.db")
    assert "scripted" not in done.stdout
    assert "result  search_stock: " in done.stdout
    assert "answer  " in done.stdout
    assert done.returncode in (0, 3), done.stderr  # so small a model may ramble to its token limit
