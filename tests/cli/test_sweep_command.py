import csv
import sys
from pathlib import Path

import pytest
from fake_ollama import FakeOllama, calls
from kit import THREAD, add, call, glassloop

from glassloop import ScriptedModel, create_agent, open_checkpointer
from glassloop.cli.app import main

GRAPHS = """
from glassloop import Limits, ScriptedModel, create_agent

agent = create_agent(ScriptedModel([]))
number = 3

def build(model, tools, max_steps=25):
    print("building")
    return create_agent(model, tools, limits=Limits(max_steps=max_steps, on_limit="stop"))
"""
TOOLS = '''
import os, signal, time

def ping(text: str) -> str:
    """Send a ping."""
    if text == "ctrl-c":
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(60)
    return "pong"
'''
ASK = ("--model", "qwen3:4b", "--tools", "my_tools.py", "--questions", "q.txt", "--out", "q.csv")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    files = {"g.py": GRAPHS, "my_tools.py": TOOLS, "q.txt": "=A1\nSecond\n", "empty.txt": "\n \n"}
    for name, text in files.items():
        Path(name).write_text(text)


@pytest.fixture
def sweep(monkeypatch, capsys):
    """Run the command in this process: its status, its lines with single spaces, and stderr."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["glassloop", "sweep", *args])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return ending.value.code, [" ".join(line.split()) for line in out.splitlines()], err

    return run


def rows_of(name):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_it_works_as_it_stands():
    done = glassloop("sweep", "--recursion-limit", "4..12", "--out", "s.csv", "--plot", "s.png")
    assert done.returncode == 0, done.stderr
    assert "done plain 8..12 4..7 5" in " ".join(done.stdout.split())
    assert "\x1b" not in done.stdout + done.stderr
    assert len(rows_of("s.csv")) == 5 * 4 * 9
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")


def test_a_graph_of_your_own(sweep):
    status, lines, _ = sweep(
        *("--graph", "g.py:build", "--max-steps", "1..3", "--rounds", "1", "--scenario", "done")
    )
    assert status == 0
    assert "done g.py:build 2..3 1" in lines
    assert "building" not in lines


def test_questions(sweep, monkeypatch):
    with FakeOllama([calls(("ping", {"text": "a"})), "=pong", "Hello."] * 3) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        status, lines, _ = sweep(*ASK, "--max-steps", "1..3")
    assert status == 0
    assert any(line.startswith("max_steps=1 2 50% 50% 22 ") for line in lines)
    assert lines[-1].endswith("as many as the largest is max_steps=2 (100%).")
    first = rows_of("q.csv")[0]
    assert (first["question"], first["answer"]) == ("'=A1", "'=pong")


def test_two_graphs_with_a_scorer_of_your_own(sweep, monkeypatch):
    Path("scored.csv").write_text("question;expected\nSay hello;6\n")
    Path("h.py").write_text(f"{GRAPHS}\nscore = lambda answer, size: len(answer) == int(size)\n")
    with FakeOllama(["Hello.", "Hi.", "Hello.", "Hello."]) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        status, lines, _ = sweep(
            *("--model", "qwen3:4b", "--questions", "scored.csv", "--score", "h.py:score"),
            *("--graph", "g.py:build", "--graph", "h.py:build", "--max-steps=1", "--repeats=2"),
        )
    assert status == 0
    assert any(line.startswith("g.py:build at max_steps=1 1 50% (") for line in lines)
    assert lines[-1].endswith("as well as the best is h.py:build at max_steps=1 (100%).")


def test_ctrl_c_keeps_the_finished_rows(monkeypatch):
    with FakeOllama(["Hello.", calls(("ping", {"text": "ctrl-c"}))]) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        done = glassloop("sweep", *ASK)
    assert done.returncode == 130
    assert [row["answer"] for row in rows_of("q.csv")] == ["Hello."]
    assert "max_steps=1" in done.stdout
    assert "least limit" not in done.stdout
    assert "Traceback" not in done.stderr


def test_from_db(sweep, monkeypatch):
    monkeypatch.setenv("GLASSLOOP_MODEL", "set-for-other-commands")
    with open_checkpointer("t.db") as saver:
        model = ScriptedModel(["Hi.", call("add", a=1, b=2), "3"])
        for question in ("Hello", "1 + 2?"):
            create_agent(model, [add], checkpointer=saver).invoke(question, THREAD)
    status, lines, _ = sweep("--from-db", "t.db")
    assert status == 0
    assert {"2 1 50.0%", "max_steps=1 50.0% 50.0% 0.0%"} <= set(lines)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--recursion-limit 12..4", "runs backwards"),
        ("--max-steps many", "no range"),
        ("--questions empty.txt", "empty.txt holds no questions"),
        ("--questions missing.txt", "does not exist"),
        ("--questions q.txt", "Ollama"),
        ("--questions q.txt --graph g.py:agent --graph g.py:build", "built already"),
        ("--graph g.py:number", "builds no graph"),
        ("--graph g.py:agent", "built already"),
        ("--graph g.py:nothing", "has no 'nothing'"),
        ("--model qwen3:4b", "--model goes with --questions"),
        ("--from-db t.db --questions q.txt", "--questions and --from-db"),
        ("--from-db missing.db", "missing.db"),
        ("--from-db q.txt", "q.txt"),
        ("--plot s.bmp", "'.png', '.svg', '.pdf'"),
        ("--out nowhere/s.csv", "no folder nowhere"),
    ],
)
def test_a_mistake_gets_one_line(sweep, args, message):
    status, lines, err = sweep(*args.split())
    assert (status, lines) == (1, [])
    (line,) = err.splitlines()
    assert message in line
    assert "GLASSLOOP_DEBUG" not in line
