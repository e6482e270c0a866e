"""A deleted thread's text is in none of SQLite's files, while the store is still open."""

import asyncio
import itertools
import random
import re
import sqlite3
from contextlib import closing

import pytest
from kit import THREAD
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from storage_kit import adder, on

from glassloop import Threads, open_checkpointer
from glassloop.threads.stores import sqlite

NAMES = [f"{number:02}" for number in range(16)]
SERIALS = itertools.count()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "threads.db"


def opened(file):
    """A store, and the statements that it runs."""
    saver, statements = open_checkpointer(file), []
    saver.conn.execute("PRAGMA synchronous = OFF")  # only to be quick
    saver.conn.set_trace_callback(statements.append)
    return saver, statements


def words(name, count):
    """Text of a thread, in which no word is like any other."""
    return "".join(f"<{name} word {next(SERIALS):07}>" for _ in range(count))


def words_in_the_bytes(file):
    content = b"".join(path.read_bytes() for path in (file, file.with_name(f"{file.name}-wal")))
    return re.findall(rb"<\d\d word \d{7}>", content)


def names_in_the_bytes(file):
    return {word[1:3].decode() for word in words_in_the_bytes(file)}


def fill(saver, chance, names, steps):
    """Rows of many sizes, whose threads share pages. Some rows replace others."""
    for _ in range(steps):
        name = chance.choice(names)
        text = words(name, chance.choice([1, 1, 3, 3, 8, 8, 20, 50, 280]))
        latest = saver.get_tuple(on(name))
        if latest and chance.random() < 0.85:
            channel = chance.choice(["notes", "__error__", "__error__"])
            saver.put_writes(latest.config, [(channel, text)], chance.choice("ab"))
            continue
        checkpoint = {**empty_checkpoint(), "channel_values": {"notes": text}}
        parent = latest.config if latest else on(name, checkpoint_ns="")
        saver.put(parent, checkpoint, {"title": words(name, 2), "run_id": checkpoint["id"]}, {})


def rows(saver, names):
    every = (row for table in saver.TABLES for row in saver.query(f"SELECT * FROM {table}"))
    return [row for row in every if row[0] in names]


@pytest.mark.parametrize(("seed", "page_size"), [(0, 4096), (1, 4096), (2, 1024)])
def test_deleted_text_is_in_no_file_and_the_file_is_not_written_anew(file, seed, page_size):
    saver, statements = opened(file)
    with saver:
        resize = f"journal_mode = DELETE; PRAGMA page_size = {page_size}; VACUUM"
        saver.conn.executescript(f"PRAGMA {resize}; PRAGMA journal_mode = WAL")
        statements.clear()
        chance, names = random.Random(seed), NAMES.copy()
        fill(saver, chance, names, 700)
        while names:
            fill(saver, chance, names, 20)
            saver.prune(chance.sample(names, len(names) % 2))
            others = rows(saver, names[:-1])
            saver.delete_thread(names.pop())
            assert names_in_the_bytes(file) == set(names)
            assert rows(saver, names) == others
            found = words_in_the_bytes(file)
            assert len(found) == len(set(found))  # a stray copy would outlast its thread
    assert not any("VACUUM" in statement for statement in statements)


def test_a_deletion_writes_as_little_in_a_large_file_as_in_a_small_one(tmp_path):
    def pages_written(steps):
        saver, _ = opened(file := tmp_path / f"{steps}.db")
        with saver, closing(sqlite3.connect(file)) as reader:
            fill(saver, random.Random(0), NAMES[:1], 10)
            fill(saver, random.Random(0), NAMES[1:], steps)
            saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            reader.execute("BEGIN").execute("SELECT * FROM writes").fetchone()  # keeps the log
            saver.delete_thread(NAMES[0])
            return file.with_name(f"{file.name}-wal").stat().st_size // 4096

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite, "ERASE_SECONDS", 0)
        assert pages_written(1000) < 2 * pages_written(100)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_file_from_another_saver_is_written_anew_once(file, is_async):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript("PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF")
        fill(SqliteSaver(connection), random.Random(0), NAMES[:8], 400)
    vacuums = 0
    for first in (0, 2, 4, 6):
        saver, statements = opened(file)
        with saver:
            if is_async:
                asyncio.run(saver.aprune(NAMES[first : first + 2], strategy="delete"))
            else:
                saver.prune(NAMES[first : first + 2], strategy="delete")
            assert names_in_the_bytes(file) == set(NAMES[first + 2 : 8])
        vacuums += sum("VACUUM" in statement for statement in statements)
    assert vacuums == 1


@pytest.mark.parametrize(
    "addition",
    [
        "INDEX mine ON checkpoints (json_extract(CAST(metadata AS TEXT), '$.run_id'))",
        "INDEX mine ON checkpoints (thread_id) WHERE instr(metadata, CAST('title' AS BLOB))",
        "INDEX mine ON writes (value)",
        "TRIGGER mine AFTER DELETE ON Checkpoints BEGIN SELECT json(old.metadata || ''); END",
    ],
)
def test_an_index_or_a_trigger_of_the_users_own_never_sees_a_blanked_row(file, addition):
    saver, _ = opened(file)
    with saver:
        saver.conn.execute(f"CREATE {addition}")
        fill(saver, random.Random(0), names := NAMES[:4], 200)
        saver.prune(names[:1])
        while names:
            others = rows(saver, names[:-1])
            saver.delete_thread(names.pop())
            assert (names_in_the_bytes(file), rows(saver, names)) == (set(names), others)
            assert saver.query("PRAGMA integrity_check") == [("ok",)]


def test_the_messages_that_waited_for_a_deleted_thread_are_in_no_file(file):
    saver, _ = opened(file)
    with saver:
        agent, chance, names = adder(saver, approve=["add"]), random.Random(0), NAMES[:12]
        for name in names:
            agent.invoke("Add.", on(name))
        for name in chance.choices(names, k=200):
            assert Threads(saver).steer(name, words(name, chance.choice([1, 5, 20, 40])))
        chance.shuffle(names)
        while names:
            saver.delete_thread(names.pop())
            assert names_in_the_bytes(file) == set(names)


def test_a_deletion_that_a_reader_keeps_in_the_log_says_so(file, monkeypatch, caplog):
    monkeypatch.setattr(sqlite, "ERASE_SECONDS", 0)
    with open_checkpointer(file) as saver:
        adder(saver).invoke("hi", THREAD)
        with closing(sqlite3.connect(file)) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM writes").fetchone()
            Threads(saver).delete("t")
        assert (saver.thread_ids(), "its text is still in" in caplog.text) == ([], True)
