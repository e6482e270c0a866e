import pytest
from kit import call, results
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import ScriptedModel, Threads, create_agent, open_checkpointer
from glassloop.base.errors import UsageError
from glassloop.tools import python_sandbox, sandbox


def agent_with(tool, saver, *code):
    calls = [call("python", code=piece) for piece in code]
    return create_agent(ScriptedModel([calls, "Done."]), [tool], checkpointer=saver)


def on(thread):
    return {"configurable": {"thread_id": thread}}


def runner(tool=None, saver=None, **limits):
    """Runs code as one turn of a thread, and raises a result that is an error."""
    tool, saver = tool or python_sandbox(**limits), saver or InMemorySaver()

    def run(code, thread="a"):
        config = on(thread) if isinstance(thread, str) else thread
        result = results(agent_with(tool, saver, code).invoke("Go.", config))[-1]
        if result.status == "error":
            raise ToolException(result.text)
        return result.text

    return run


@pytest.fixture
def run():
    return runner()


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("print('hi')\n6 * 7", "hi\n42"),
        ("print('hi')", "hi"),
        ("0", "0"),
        ("word = 'é'; (word\n * 2)  # twice", "éé"),
        ("```python\n1 + 1\n```", "2"),
        ("    x = 2\n    x + 1", "3"),
        ("class P:\n    def __repr__(self):\n        return 'a point'\n[P()]", "[a point]"),
        ("d = {'a': 1}\nf'{d['a']}'", "1"),
        ("import re\nre.findall('\\d', 'a1')", "['1']"),
        ("x = 1", "The code ran and gave no output. Use print() to see more."),
    ],
)
@pytest.mark.filterwarnings("ignore:.*invalid escape")  # pytest resets the sandbox's own filter.
def test_it_returns_what_was_printed_and_the_last_value(run, code, result):
    assert run(code) == result


def test_the_model_sees_only_the_code_argument():
    assert list(python_sandbox().tool_call_schema.model_json_schema()["properties"]) == ["code"]


def test_the_modules_that_the_docs_name_can_be_imported(run):
    modules = (
        "asyncio, base64, bisect, collections, copy, csv, dataclasses, datetime, decimal, "
        "functools, hashlib, itertools, json, math, random, re, statistics, time, typing, "
        "unicodedata"
    )
    assert run(f"import {modules}\nstatistics.mean([1, 3])") == "2"


def test_a_thread_keeps_its_definitions_to_itself(run):
    run("def double(n):\n    return 2 * n")
    assert run("double(4)") == "8"
    with pytest.raises(ToolException, match="NameError"):
        run("double(4)", thread="b")
    with pytest.raises(ToolException, match="NameError"):
        runner()("double(4)")


def test_neither_a_deleted_thread_nor_another_store_sees_them():
    tool, saver = python_sandbox(), open_checkpointer(":memory:")
    runner(tool, saver)("salary = 81234")
    with pytest.raises(ToolException, match="NameError"):
        runner(tool)("salary")
    Threads(saver).delete("a")
    with pytest.raises(ToolException, match="NameError"):
        runner(tool, saver)("salary")


def test_each_branch_of_a_thread_has_its_own():
    tool, saver = python_sandbox(), InMemorySaver()
    run, agent = runner(tool, saver), agent_with(tool, saver)
    run("n = 1")
    after_one = agent.get_state(on("a")).config
    run("n += 10")
    after_two = agent.get_state(on("a")).config
    before_call = next(s for s in agent.get_state_history(on("a")) if s.next == ("tools",)).config
    assert run("n", after_one) == "1"
    for _ in range(2):
        create_agent(ScriptedModel(["Done."]), [tool], checkpointer=saver).invoke(None, before_call)
        assert run("n") == "11"
    assert run("n", after_two) == "11"


def test_calls_outside_any_conversation_share_nothing():
    tool = python_sandbox()
    assert tool.invoke({"code": "x = 1; x"}, on("a")) == "1"
    with pytest.raises(ToolException, match="NameError"):
        tool.invoke({"code": "x"}, on("a"))


def test_parallel_calls_on_a_thread_lose_nothing():
    tool, saver = python_sandbox(), InMemorySaver()
    run = runner(tool, saver)
    run("seen = []")
    agent_with(tool, saver, *(f"seen.append({n})" for n in range(8))).invoke("Go.", on("a"))
    assert run("sorted(seen)") == str(list(range(8)))


def test_the_least_recent_thread_is_dropped_and_told():
    run = runner(max_threads=2)
    for thread in "abac":
        run("x = 1", thread)
    assert run("x", "a") == "1"
    with pytest.raises(ToolException, match="sandbox was reset"):
        run("x", "b")


def test_the_bytes_kept_are_bounded(run, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_KEPT_BYTES", 150_000)
    for thread in "ab":
        run("x = 'x' * 100_000", thread)
    assert run("len(x)", "b") == "100000"
    with pytest.raises(ToolException, match="sandbox was reset"):
        run("len(x)", "a")


def test_an_exception_keeps_the_output_and_the_work_before_it(run):
    with pytest.raises(ToolException, match=r"(?s)^before.*line 3.*ZeroDivisionError.*Fix"):
        run("x = 5\nprint('before')\n1 / 0")
    assert run("x") == "5"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("while True: pass", "TimeoutError"),
        ("import time\ntime.sleep(60)", "TimeoutError"),
        ("'a' * 10**9", "MemoryError"),
        ("a = [0]\nfor _ in range(40): a = [a, a]\na", "TimeoutError|MemoryError"),
    ],
)
def test_a_call_past_a_limit_is_undone(code, reason):
    run = runner(max_seconds=0.3, max_memory_mb=16)
    run("x = 1")
    with pytest.raises(ToolException, match=f"(?s)({reason}).*Nothing from this call was kept"):
        run(f"x = 2\n{code}")
    assert run("x") == "1"


def test_state_that_is_too_large_to_restore_does_not_block_the_thread():
    run = runner(max_memory_mb=32)
    run("rows = [[n] for n in range(130_000)]")
    with pytest.raises(ToolException, match="could not be restored, and is gone"):
        run("len(rows)")
    assert run("1 + 1") == "2"


def test_there_are_no_files(run, tmp_path):
    (tmp_path / "in.txt").write_text("private")
    for name, mode in [("in.txt", "r"), ("out.txt", "w")]:
        with pytest.raises(ToolException, match="has no files"):
            run(f"open({str(tmp_path / name)!r}, {mode!r})")
    assert not (tmp_path / "out.txt").exists()


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import socket", "only part of Python"),
        ("import urllib.request", "only part of Python"),
        ("import subprocess", "only part of Python"),
        ("def f():\n    yield 1", "only part of Python"),
        ("x = (", "SyntaxError"),
        ("def f(): f()\nf()", "RecursionError"),
        (" ", "Send some code"),
        ("1\n" * 30_000, "up to 50000 characters"),
    ],
    ids=range(8),
)
def test_a_failure_says_why(run, code, reason):
    with pytest.raises(ToolException, match=reason):
        run(code)


@pytest.mark.parametrize("code", ["for n in range(50_000): print(n)", "list(range(50_000))"])
def test_long_output_is_cut(run, code):
    result = run(code)
    assert len(result) < 6100
    assert result.endswith("Show less at a time.]")


def test_limits_must_be_positive():
    with pytest.raises(UsageError, match="max_seconds must be a positive"):
        python_sandbox(max_seconds=0)
