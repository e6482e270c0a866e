"""The file: opening it, what can be wrong with it, and how it grows."""

import os
import tempfile
from pathlib import Path

import pytest
from kit import THREAD, assert_valid, call
from langgraph.types import Command
from storage_kit import adder, python, sql, texts

from glassloop import (
    Limits,
    ScriptedModel,
    StorageError,
    Threads,
    UsageError,
    create_agent,
    open_checkpointer,
)

OPENS = """
import multiprocessing, sys
from glassloop import open_checkpointer

def open_all():
    for number in range(10):
        together.wait(120)
        open_checkpointer(f"{sys.argv[1]}/{number}.db").close()

fork = multiprocessing.get_context("fork")
together = fork.Barrier(8)
children = [fork.Process(target=open_all) for _ in range(8)]
[child.start() for child in children]
[child.join() for child in children]
print([child.exitcode for child in children])
"""


def test_many_processes_open_one_new_file_at_once(tmp_path):
    with python(OPENS, tmp_path) as child:
        assert child.stdout.read().strip() == str([0] * 8)


@pytest.mark.parametrize("name", ["new/folder/t.db", "a b?c#d%20é.db", "~/t.db"])
def test_paths(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    with open_checkpointer(Path(name)) as saver:
        adder(saver).invoke("hi", THREAD)
    assert sql(tmp_path / name.removeprefix("~/"), "SELECT count(*) FROM checkpoints") == [(5,)]


@pytest.mark.parametrize("content", [b"x", b"notes\n" * 20, b"notes\n" * 2000])
def test_a_file_that_is_no_database_is_left_alone(tmp_path, content):
    (file := tmp_path / "notes.txt").write_bytes(content)
    with pytest.raises(StorageError, match=r"notes\.txt: it is not a SQLite database"):
        open_checkpointer(file)
    assert (file.read_bytes(), os.listdir(tmp_path)) == (content, ["notes.txt"])


@pytest.mark.parametrize(
    ("table", "create", "why"), [("checkpoints", True, "another program"), ("x", False, "no thr")]
)
def test_another_programs_database_is_left_alone(tmp_path, table, create, why):
    sql(file := tmp_path / "app.db", f"CREATE TABLE {table} (name)")
    content = file.read_bytes()
    with pytest.raises(StorageError, match=why):
        open_checkpointer(file, create=create)
    assert file.read_bytes() == content


def test_paths_that_name_no_file(tmp_path):
    with pytest.raises(StorageError, match="no database at"):
        open_checkpointer(tmp_path / "missing.db", create=False)
    with pytest.raises(StorageError, match="not a file"):
        open_checkpointer(tmp_path)
    assert os.listdir(tmp_path) == []
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Check the path"):
        open_checkpointer(tmp_path / "file" / "threads.db")


@pytest.mark.parametrize(
    "where", ["", None, "sqlite:///t.db", "postgresql+psycopg://u:secret@h/d", "password=secret"]
)
def test_what_is_neither_a_path_nor_an_address(where):
    with pytest.raises(UsageError, match="SQLite file") as raised:
        open_checkpointer(where)
    assert "secret" not in str(raised.value)


def test_a_damaged_file(tmp_path):
    with open_checkpointer(file := tmp_path / "threads.db") as saver:
        adder(saver).invoke("hi", THREAD)
    file.write_bytes(file.read_bytes()[:8192])
    with pytest.raises(StorageError, match="damaged"), Threads(file) as threads:
        threads.list()


READS = """
import os, pwd, sys
from kit import THREAD
from storage_kit import adder
from glassloop import StorageError, Threads, open_checkpointer

adder(open_checkpointer(":memory:")).invoke("imports all, while it still can", THREAD)
if os.geteuid() == 0:  # to root, nothing is read-only
    os.setuid(pwd.getpwnam("nobody").pw_uid)
for file in sys.argv[1:]:
    saver = open_checkpointer(file)
    print(Threads(saver).messages("t")[-1].text)
    for write in (lambda: adder(saver).invoke("more", THREAD), Threads(saver).prune):
        try:
            write()
        except StorageError as error:
            print("read-only" in str(error))
"""


def test_a_read_only_file_or_folder_can_be_read_and_is_left_alone():
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        files = [Path(top, name, "threads.db") for name in ("file", "folder")]
        for file, modes in zip(files, [(0o444, 0o777), (0o666, 0o555)], strict=True):
            with open_checkpointer(file) as saver:
                adder(saver).invoke("hi", THREAD)
            Path(f"{file}-lock").unlink()
            file.chmod(modes[0])
            file.parent.chmod(modes[1])
        contents = [file.read_bytes() for file in files]
        with python(READS, *files) as child:
            assert child.stdout.read().splitlines() == ["re: hi", "True", "True"] * 2
        assert [file.read_bytes() for file in files] == contents
        assert [os.listdir(file.parent) for file in files] == [["threads.db"]] * 2


def assert_goes_on(file, answered):
    assert sql(file, "PRAGMA integrity_check") == [("ok",)]
    with open_checkpointer(file) as saver:
        state = adder(saver).invoke("again", THREAD)
    assert_valid(state["messages"])
    assert {f"re: {n}" for n in [*range(answered), "again"]} <= set(texts(state))


def test_a_full_disk(tmp_path, run):
    answered = 0

    def fill():
        nonlocal answered
        for answered in range(100):
            run(agent, str(answered), THREAD)

    with open_checkpointer(file := tmp_path / "threads.db") as saver:
        saver.conn.execute("PRAGMA max_page_count = 20")
        agent = adder(saver, parallel=2)
        with pytest.raises(StorageError, match="disk is full"):
            fill()
    assert answered
    assert_goes_on(file, answered)


OVERFLOWS = """
import resource, sys
from kit import THREAD
from storage_kit import adder
from glassloop import StorageError, open_checkpointer

resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
agent = adder(open_checkpointer(sys.argv[1]))
try:
    for number in range(100):
        agent.invoke(str(number), THREAD)
except StorageError as error:
    print(number, error)
"""


def test_a_write_that_the_system_refuses(tmp_path):
    with python(OVERFLOWS, file := tmp_path / "threads.db") as child:
        answered, error = child.stdout.read().split(maxsplit=1)
    assert int(answered)
    assert "full" in error
    assert_goes_on(file, int(answered))


def test_fifty_rounds_take_little_room(tmp_path):
    def look(n: int) -> str:
        """Give a kilobyte."""
        return str(n).ljust(1000, ".")

    def size(rounds):
        model = ScriptedModel([*(call("look", n=n) for n in range(rounds)), "done"])
        with open_checkpointer(file := tmp_path / f"{rounds}.db") as saver:
            saver.conn.execute("PRAGMA synchronous = OFF")  # only to be quick
            agent = create_agent(model, [look], checkpointer=saver, limits=Limits(max_steps=501))
            assert agent.invoke("go", THREAD)["step_count"] == rounds + 1
        return file.stat().st_size

    assert size(50) < 400_000


def test_the_first_steered_message_makes_the_inbox(tmp_path):
    has_inbox = "SELECT count(*) FROM sqlite_master WHERE name = 'glassloop_inbox'"
    with open_checkpointer(file := tmp_path / "threads.db") as saver, Threads(file) as threads:
        agent = adder(saver, approve=["add"])
        agent.invoke("hi", THREAD)
        threads.copy("t", "copy")
        threads.delete("copy")
        assert sql(file, has_inbox) == [(0,)]
        assert threads.steer("t", "and this")
        state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert texts(state, "human") == ["hi", "and this"]
