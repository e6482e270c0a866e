"""`glassloop threads`."""

import json

import pytest
from kit import add, call, glassloop
from typer.testing import CliRunner

from glassloop import ScriptedModel, UsageError, create_agent, open_checkpointer
from glassloop.cli.app import app

SLY = "[red]\x1b[2Jsly"


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """The default database, with two threads."""
    monkeypatch.chdir(tmp_path)
    with open_checkpointer("glassloop.db") as saver:
        model = ScriptedModel([call("add", a=1, b=2), "It is 3."], loop=True)
        agent = create_agent(model, [add], checkpointer=saver)
        for thread, question in [("sums", "What is 1 + 2? 你好"), (SLY, SLY)]:
            agent.invoke(question, {"configurable": {"thread_id": thread}})
    return tmp_path / "glassloop.db"


def threads(*args):
    done = CliRunner().invoke(app, ["threads", *args], catch_exceptions=False, color=True)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_list():
    header, sly, sums = threads("list").splitlines()
    assert header.split()[:4] == ["ID", "UPDATED", "STATUS", "MESSAGES"]
    assert sums.split(maxsplit=5)[3:] == ["done", "4", "What is 1 + 2? 你好"]
    assert sly.startswith("[red]\ufffd[2Jsly")
    assert "\x1b" not in sly
    assert [thread["id"] for thread in json.loads(threads("list", "--json", "-n", "1"))] == [SLY]


def test_show():
    assert threads("show", "sums").splitlines()[1:] == [
        "call    add(a=1, b=2)",
        "result  add: 3",
        "answer  It is 3.",
    ]
    assert "\x1b" not in threads("show", SLY)


def test_export_is_exact_and_writes_over_nothing(db):
    printed = threads("export", SLY)
    assert "\x1b" not in printed
    assert json.loads(printed)["messages"][0]["content"] == SLY
    threads("export", SLY, "-o", "sly.json")
    assert db.with_name("sly.json").read_text() == printed
    with pytest.raises(UsageError, match="Name a new file"):
        threads("export", "sums", "-o", str(db))


def test_prune_and_delete():
    before = threads("export", "sums")
    assert threads("prune", "sums") == threads("prune") == "Dropped 4 old checkpoints.\n"
    assert threads("export", "sums") == before
    assert "\x1b" not in threads("delete", "sums", SLY)
    assert threads("list", "--json") == "[]\n"


@pytest.mark.parametrize(
    ("args", "error"),
    [(["show", "typo"], "no thread 'typo'"), (["list", "--db", "typo.db"], "no database at")],
)
def test_a_mistake_is_one_line(db, args, error):
    done = glassloop("threads", *args)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert error in done.stderr
    assert not db.with_name("typo.db").exists()
