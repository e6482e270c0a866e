"""LangGraph's Postgres saver on a pool, with advisory locks, that outlasts a server's restart."""

import builtins
import math
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, ClassVar, TypeVar

import ormsgpack
import psycopg
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.rows import dict_row, tuple_row
from psycopg_pool import ConnectionPool

from glassloop.base.io import SYNC, run_now
from glassloop.base.upstream.statements import Statements
from glassloop.threads.errors import StorageError
from glassloop.threads.locks.advisory import NEWEST_CHECKPOINT, AdvisoryLocks
from glassloop.threads.stores.checkpointer import (
    CREATE_INBOX,
    INBOX,
    RECENCY_INDEX,
    Checkpointer,
    Sql,
    Write,
)
from glassloop.threads.stores.postgres_server import Server
from glassloop.threads.stores.serializer import serializer
from glassloop.threads.stores.upkeep import CheckpointerWithUpkeep

T = TypeVar("T")

POOL_SIZE = 8

_NOT_IN_JSONB = re.compile("[\0\ud800-\udfff]")
_SET_UP_LOCK = 0x676C6173736C6F6F
_HAS_INDEX = "SELECT 1 FROM pg_index WHERE indexrelid = to_regclass(?) AND indisvalid"
_MAY_USE = """
    SELECT bool_and(has_table_privilege(oid, kind))
    FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) kind
    WHERE oid = to_regclass(?) GROUP BY oid
"""
_UNUSED_BLOBS = """
    DELETE FROM checkpoint_blobs b WHERE thread_id = ? AND NOT EXISTS (
        SELECT FROM checkpoints c
        WHERE (c.thread_id, c.checkpoint_ns) = (b.thread_id, b.checkpoint_ns)
        AND c.checkpoint -> 'channel_versions' ->> b.channel = b.version)
"""
_WRITE_TYPES = "text text text text text integer text text bytea"
_COLUMN_TYPES = {
    PostgresSaver.UPSERT_CHECKPOINTS_SQL: "text text text text jsonb jsonb",
    PostgresSaver.UPSERT_CHECKPOINT_BLOBS_SQL: "text text text text text bytea",
    PostgresSaver.INSERT_CHECKPOINT_WRITES_SQL: _WRITE_TYPES,
    PostgresSaver.UPSERT_CHECKPOINT_WRITES_SQL: _WRITE_TYPES,
}


class PostgresCheckpointer(CheckpointerWithUpkeep, PostgresSaver):
    locks: AdvisoryLocks
    TABLES: ClassVar = {
        "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, "
        "metadata",
        "checkpoint_blobs": "checkpoint_ns, channel, version, type, blob",
        "checkpoint_writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, "
        "type, blob",
    }
    WRITES, WRITTEN_VALUE = "checkpoint_writes", "blob"

    def __init__(self, address: str, *, create: bool = True) -> None:
        Checkpointer.__init__(self, workers=POOL_SIZE)
        self._server = Server(address)
        self.locks = AdvisoryLocks(self._server)
        prepare = None if self.locks.is_pooled else 0  # a pooler may lose a prepared statement
        self._pool: ConnectionPool[Any] = ConnectionPool(
            self._server.conninfo,
            kwargs={"autocommit": True, "prepare_threshold": prepare, "row_factory": dict_row},
            min_size=1,
            max_size=POOL_SIZE,
            timeout=1,  # both short: `Server.attempt` does the waiting, at a steadier pace
            reconnect_timeout=0.5,
            open=True,
        )
        PostgresSaver.__init__(self, self._pool, serde=serializer())
        self.lock = nullcontext()  # type: ignore[assignment]  # it would idle all connections but one
        # LangGraph may keep only a copy of this saver. Its batches live as long as any copy.
        self._finalizer = weakref.finalize(self._writes, _close, self._pid, self._pool, self.locks)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        [(has_tables,)] = self.query("SELECT to_regclass('checkpoint_migrations') IS NOT NULL")
        if not (has_tables or create):
            raise self.error("it holds no threads. Check the address.")
        applied = self.query("SELECT v FROM checkpoint_migrations") if has_tables else []
        if len(applied) < len(self.MIGRATIONS) or (create and not self._has_index()):
            # A statement that waited for the lock would deadlock with CREATE INDEX CONCURRENTLY.
            while not run_now(self.locks.try_lock(_SET_UP_LOCK, SYNC)):
                time.sleep(0.05)
            if len(applied) < len(self.MIGRATIONS):
                self._attempt(self.setup)
            if not self._has_index():
                self._add_index()
            run_now(self.locks.unlock([_SET_UP_LOCK], SYNC))
        self._open_inbox()

    def _open_inbox(self) -> None:
        """A role that may not make or use this table steers only the turns of its own process."""
        if not self.query(_MAY_USE, INBOX):
            with suppress(psycopg.Error), self._pool.connection() as connection:
                connection.execute(CREATE_INBOX)  # or another process has just made it
        self.has_inbox = self.query(_MAY_USE, INBOX) == [(True,)]

    def _has_index(self) -> bool:
        return bool(self.query(_HAS_INDEX, "glassloop_recency"))

    def _add_index(self) -> None:
        """Only the tables' owner can. Without it, a list of threads is slower."""
        with suppress(psycopg.Error), self._pool.connection() as connection:
            connection.execute("DROP INDEX CONCURRENTLY IF EXISTS glassloop_recency")  # half built
            connection.execute(f"CREATE INDEX CONCURRENTLY {RECENCY_INDEX}")

    def close(self) -> None:
        self._finalizer()

    def error(self, why: str) -> StorageError:
        return self._server.error(why)

    def check_usable(self) -> None:
        super().check_usable()
        if self._pool.closed:
            raise self.error(
                "its checkpointer was closed. Keep that open while the agent is in use."
            )

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        return self._attempt(super().get_tuple, config)

    def list(self, config: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        read = partial(super().list, config, **kwargs)
        return iter(self._attempt(lambda: [*read()]))

    def get_delta_channel_history(self, **kwargs: Any) -> Any:
        return self._attempt(super().get_delta_channel_history, **kwargs)

    def query(self, statement: str, *values: object) -> builtins.list[tuple[Any, ...]]:
        def run() -> builtins.list[tuple[Any, ...]]:
            with self._pool.connection() as connection:
                return _rows(connection, statement, *values)

        return self._attempt(run)

    def transaction(self, work: Callable[[Sql], T]) -> T:
        def run() -> T:
            with self._pool.connection() as connection, connection.transaction():
                return work(partial(_rows, connection))

        return self._attempt(run)

    def _change_thread(self, thread_id: str, change: Callable[[Sql], Any]) -> Any:
        """This may take long, so it only checks the lock, and leaves the locks' connection free."""
        [(newest,)] = self.query(NEWEST_CHECKPOINT.replace("%s", "?"), thread_id)

        def fenced(sql: Sql) -> Any:
            self.locks.execute_while_held([(thread_id, {newest, None})], "SELECT", [])
            return change(sql)

        return self.transaction(fenced)

    def _drop_unused_values(self, sql: Sql, thread_id: str) -> None:
        sql(_UNUSED_BLOBS, thread_id)

    def _as_write(self, method: str, config: Any, *args: Any) -> tuple[Write, Any]:
        if method == "put":
            values = {key: self._for_jsonb(one) for key, one in args[0]["channel_values"].items()}
            config, args = _for_json(config), ({**args[0], "channel_values": values}, *args[1:])
        return super()._as_write(method, config, *args)

    def _for_jsonb(self, value: Any) -> Any:
        """LangGraph puts text and numbers into `jsonb`. What that refuses goes in a blob."""
        is_odd_text = isinstance(value, str) and _NOT_IN_JSONB.search(value)
        if is_odd_text or (isinstance(value, float) and not math.isfinite(value)):
            return ormsgpack.Fragment(self.serde.dumps_typed(value)[1])
        return value

    def _commit(self, writes: builtins.list[Write]) -> None:
        merged = Statements()
        for write in writes:
            for statement, rows in write.statements.items():
                merged.executemany(statement, rows)
        if used := tuple(sorted(statement for statement, rows in merged.items() if rows)):
            columns = [[*column] for one in used for column in zip(*merged[one], strict=True)]
            threads = [(write.thread_id, write.checkpoint_ids) for write in writes]
            self._attempt(self.locks.execute_while_held, threads, _as_one(used), columns)

    def _attempt(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        self.check_usable()
        return self._server.attempt(partial(function, *args, **kwargs))


def _rows(connection: psycopg.Connection[Any], statement: str, *values: object) -> list[Any]:
    with connection.cursor(row_factory=tuple_row) as cursor:
        cursor.execute(statement.replace("?", "%s"), values)
        return cursor.fetchall() if cursor.description else []


@cache
def _as_one(inserts: tuple[str, ...]) -> str:
    """LangGraph's INSERTs of one row as a single statement, which takes an array for a column."""
    parts = []
    for number, insert in enumerate(inserts):
        arrays = ", ".join(f"%b::{kind}[]" for kind in _COLUMN_TYPES[insert].split())
        of_arrays = re.sub(r"VALUES \(.*\)", f"SELECT * FROM unnest({arrays})", insert)
        parts.append(f"insert_{number} AS ({of_arrays.strip().rstrip(';')})")
    return f"WITH {', '.join(parts)} SELECT"


def _for_json(config: Any) -> Any:
    """A config's numbers are stored as metadata, and JSON has no `lock_timeout=math.inf`."""
    parts = {part: config.get(part) or {} for part in ("configurable", "metadata")}
    return {
        part: {k: v for k, v in given.items() if not isinstance(v, float) or math.isfinite(v)}
        for part, given in parts.items()
    }


def _close(pid: int, pool: ConnectionPool[Any], locks: AdvisoryLocks) -> None:
    if pid == os.getpid():  # a forked child would end its parent's sessions
        locks.close()
        pool.close()
