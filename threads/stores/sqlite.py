"""LangGraph's SQLite saver, safe to open from many processes, and with clear errors."""

import builtins
import logging
import os
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from glassloop.threads.errors import StorageError, StoreUnavailable
from glassloop.threads.locks.files import locks_beside
from glassloop.threads.stores import scraps
from glassloop.threads.stores.checkpointer import (
    CREATE_INBOX,
    INBOX,
    RECENCY_INDEX,
    Checkpointer,
    Sql,
    Write,
)
from glassloop.threads.stores.serializer import serializer
from glassloop.threads.stores.upkeep import CheckpointerWithUpkeep

T = TypeVar("T")

logger = logging.getLogger("glassloop")

MEMORY = ":memory:"

BUSY_SECONDS = 30
"""How long a write waits for another program's transaction."""

_SMALLEST_DATABASE = 512  # bytes. SQLite takes a file of one byte for empty, and writes over it.

ERASE_SECONDS = 5
"""How long a deletion waits for another program's read, which keeps the deleted pages in use."""

_NO_ROOM = "Free some space or check the disk; what was stored before is safe."
_FAULTS = {
    sqlite3.SQLITE_NOTADB: "it is not a SQLite database. Check the path, or name a new file.",
    sqlite3.SQLITE_CORRUPT: "it is damaged. Restore it from a backup.",
    sqlite3.SQLITE_READONLY: "it is read-only. Make it and its folder writable, or use a copy.",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened. Check its and its folder's permissions.",
    sqlite3.SQLITE_FULL: f"the disk is full. {_NO_ROOM}",
    sqlite3.SQLITE_IOERR: f"the disk failed a read or a write, and may be full. {_NO_ROOM}",
    sqlite3.SQLITE_BUSY: "another program keeps it locked. Close that program, and try again.",
}


class SqliteCheckpointer(CheckpointerWithUpkeep, SqliteSaver):
    TABLES: ClassVar = {
        "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, "
        "metadata",
        "writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, value",
    }
    WRITES, WRITTEN_VALUE = "writes", "value"

    def __init__(self, where: str, *, create: bool = True) -> None:
        Checkpointer.__init__(self, workers=1)
        self._where = where
        self._is_read_only = self._is_inbox_made = False
        with self._explained():
            SqliteSaver.__init__(self, self._connect(create), serde=serializer())
        self.locks = None if where == MEMORY else locks_beside(where)
        try:
            with self._explained():
                self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _connect(self, create: bool) -> sqlite3.Connection:
        address = MEMORY if self._where == MEMORY else self._address(Path(self._where), create)
        return sqlite3.connect(address, timeout=BUSY_SECONDS, check_same_thread=False, uri=True)

    def _address(self, path: Path, create: bool) -> str:
        address = path.resolve().as_uri()
        if not path.exists():
            if not create:
                raise StorageError(f"There is no database at {path}. Check the path.")
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise self.error(f"it is not a file. Name one, such as {path / 'threads.db'}.")
        elif 0 < path.stat().st_size < _SMALLEST_DATABASE:
            raise self.error(_FAULTS[sqlite3.SQLITE_NOTADB])
        elif not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
            self._is_read_only = True
            # Reading would make side files, which cannot be made here or would stay read-only.
            has_log = os.path.exists(f"{path.resolve()}-wal")
            return f"{address}?{'mode=ro' if has_log else 'immutable=1'}"
        return address

    def _prepare(self, create: bool) -> None:
        columns = {row[1] for row in self.conn.execute("PRAGMA table_info(checkpoints)")}
        if columns and not columns >= {"thread_id", "checkpoint_ns", "checkpoint_id"}:
            raise self.error("its table 'checkpoints' is another program's. Name another file.")
        if not columns and not create:
            raise self.error("it holds no threads. Check the path.")
        is_new = self.conn.execute("PRAGMA page_count").fetchall() == [(0,)]
        deadline = time.monotonic() + BUSY_SECONDS
        while not self.is_setup:
            try:
                if is_new:
                    self.conn.execute("PRAGMA auto_vacuum=INCREMENTAL")  # so that it can shrink
                self.setup()
            except sqlite3.OperationalError as error:  # changing the journal's mode does not wait
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0.005, 0.05))
        self.conn.execute("PRAGMA secure_delete = ON")
        self.has_inbox = not self._is_read_only
        with suppress(sqlite3.OperationalError):  # no right or room: all works, but more slowly
            self.conn.execute(f"CREATE INDEX IF NOT EXISTS {RECENCY_INDEX}")
            if is_new:
                self.conn.execute(scraps.MARK_AS_CLEAN)

    def close(self) -> None:
        if self._pid == os.getpid():
            with self.lock:
                self.conn.close()

    def check_writable(self) -> None:
        self.check_usable()
        if self._is_read_only:
            raise self.error(_FAULTS[sqlite3.SQLITE_READONLY])

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        """All or nothing is written, and a read sees one moment. The base class has neither."""
        self.check_usable()
        with self.lock, self._explained(), self.conn, closing(self.conn.cursor()) as cursor:
            if not self.conn.in_transaction:  # as it is after a user's own statement on `conn`
                cursor.execute("BEGIN IMMEDIATE" if transaction else "BEGIN")
            yield cursor

    def list(self, config: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        """Read in pages, so that a caller in the middle of the list does not block the saver."""
        if config is None:  # copies of a thread share their ids, so those cannot mark a page
            yield from [*super().list(config, **kwargs)]
            return
        left, before = kwargs.pop("limit", None), kwargs.pop("before", None)
        while left is None or left > 0:
            size = 64 if left is None else min(left, 64)
            page = [*super().list(config, before=before, limit=size, **kwargs)]
            yield from page
            if len(page) < size:
                return
            left, before = None if left is None else left - size, page[-1].config

    def get_next_version(self, current: Any, channel: None) -> str:
        """LangGraph's version, less the random part that only its other savers need."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:032}"

    def query(self, statement: str, *values: object) -> builtins.list[tuple[Any, ...]]:
        with self.cursor(transaction=False):
            return self._execute(statement, *values)

    def transaction(self, work: Callable[[Sql], T]) -> T:
        with self.cursor():
            return work(self._execute)

    def _execute(self, statement: str, *values: object) -> builtins.list[tuple[Any, ...]]:
        return self.conn.execute(statement, values).fetchall()

    def _exists(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def is_inbox_made(self) -> bool:
        self._is_inbox_made = self._is_inbox_made or self._exists(INBOX)
        return self._is_inbox_made

    def make_inbox(self) -> None:
        """It takes a page, so a file that nobody steers goes without."""
        self.query(f"{CREATE_INBOX} WITHOUT ROWID")

    def _commit(self, writes: builtins.list[Write]) -> None:
        with self.cursor():
            for write in writes:
                for statement, rows in write.statements.items():
                    scraps.insert(self.conn, statement, rows)

    def _change_rows(self, sql: Sql, table: str, change: str, where: str, *values: object) -> None:
        scraps.change_rows(self.conn, table, change, where, values)

    def _free_room(self) -> None:
        with self.lock, suppress(sqlite3.OperationalError):  # or else the room is used again later
            self.conn.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def _erase_deleted(self) -> None:
        """Deleted rows are zeros by now. Copies are left in the inbox's pages and in the log."""
        if self.is_inbox_made():
            self.transaction(_write_inbox_anew)
        self._free_room()
        is_marked = self._exists(scraps.CLEAN)
        is_erased, deadline = False, time.monotonic() + ERASE_SECONDS
        with self.lock, self._explained():
            self.conn.execute(f"PRAGMA busy_timeout = {ERASE_SECONDS * 1000:.0f}")
            try:
                with suppress(sqlite3.OperationalError):
                    if not is_marked:
                        self.conn.executescript(f"VACUUM; {scraps.MARK_AS_CLEAN}")
                    while not (is_erased := self._empty_log()) and time.monotonic() < deadline:
                        time.sleep(0.01)  # SQLite does not wait for another process's checkpoint
            finally:
                self.conn.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")
        if not is_erased:
            logger.warning(
                "The thread is deleted, but its text is still in the files of %s: another program "
                "is using them, or the disk is full. The next deletion tries again.",
                self._where,
            )

    def _empty_log(self) -> bool:
        (was_busy, *_) = self.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not was_busy

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            other = f"{str(error).rstrip('.')}."
            if isinstance(error, sqlite3.ProgrammingError) and "closed" in other:
                other = "its checkpointer was closed. Keep that open while the agent is in use."
            kind = StoreUnavailable if _code(error) == sqlite3.SQLITE_BUSY else StorageError
            raise self.error(_FAULTS.get(_code(error), other), kind) from error
        except OSError as error:
            raise self.error(f"{error.strerror} ({error.filename}). Check the path.") from error

    def error(self, why: str, kind: type[StorageError] = StorageError) -> StorageError:
        return kind(f"Cannot keep threads in {self._where}: {why}")


def _write_inbox_anew(sql: Sql) -> None:
    """It holds only the messages that wait. To empty a table overwrites all of its pages."""
    waiting = sql(f"SELECT * FROM {INBOX}")
    sql(f"DELETE FROM {INBOX}")
    for row in waiting:
        sql(f"INSERT INTO {INBOX} VALUES (?, ?, ?, ?, ?)", *row)


def _code(error: sqlite3.Error) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
