import re

import pytest
from kit import THREAD, add, call, glassloop
from langchain_core.messages import AIMessage

from glassloop import Limits, ScriptedModel, create_agent, open_checkpointer


def broken():
    """Fail."""
    raise ValueError("[red]no luck\x1b[2J")


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    """A turn that crashed, and then one that reached its limit."""
    path = tmp_path_factory.mktemp("trace") / "threads.db"
    usage = {"input_tokens": 1200, "output_tokens": 34, "total_tokens": 1234}
    replies = [
        RuntimeError("gone"),
        [call("add", a=1, b=2), call("broken")],
        AIMessage("Three.", usage_metadata=usage),
    ]
    with open_checkpointer(path) as saver:
        agent = create_agent(
            ScriptedModel(replies), [add, broken], limits=Limits(max_steps=1), checkpointer=saver
        )
        with pytest.raises(RuntimeError):
            agent.invoke("First.", THREAD)
        agent.invoke("Second.", THREAD)
    return path


def test_the_latest_turn(db):
    title, *lines, summary = glassloop("trace", "t", "--db", db).stdout.splitlines()
    assert title.startswith("Thread t, turn 2 of 2")
    expected = [
        r"user +Second\.",
        r"agent +call +add\(a=1, b=2\)  \([\d.]+ m?s\)",
        r"agent +call +broken\(\)",
        r"tools +result +add: 3 ",
        r"tools +error +broken: .*\[red\]no luck",
        r"agent +route +to guard",
        r"guard +stop +max_steps .*1,200 tokens in, 34 out",
        r"guard +answer +Three\.",
    ]
    for pattern, line in zip(expected, lines, strict=True):
        assert re.match(rf" *\d+\.\d\ds +{pattern}", line)
        assert "\x1b" not in line
    assert "(max_steps). 2 tool calls (1 failed), 1,234 tokens" in summary


def test_an_earlier_turn_and_all_turns(db):
    first = glassloop("trace", "t", "--db", db, "--turn", 1).stdout
    assert re.search(r"agent +crash +.*gone", first)
    assert "Second." not in first
    both = glassloop("trace", "t", "--db", db, "--all").stdout
    assert both.startswith(first)
    assert "Second." in both


def test_an_unknown_thread_lists_the_known(db):
    done = glassloop("trace", "nope", "--db", db)
    assert done.returncode == 1
    assert done.stderr == "error: There is no thread 'nope'. The stored ones are 't'.\n"


def test_a_missing_database_is_not_made(tmp_path):
    done = glassloop("trace", "t", cwd=tmp_path)
    assert done.returncode == 1
    assert "glassloop.db" in done.stderr
    assert not list(tmp_path.iterdir())
