"""LangGraph's Postgres saver on a pool, with advisory locks, that outlasts a server's restart."""

import builtins
import math
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from glassloop.threads.errors import StorageError
from glassloop.threads.locks.advisory import AdvisoryLocks
from glassloop.threads.stores.checkpointer import RECENCY_INDEX, Checkpointer
from glassloop.threads.stores.postgres_server import Server
from glassloop.threads.stores.serializer import serializer

T = TypeVar("T")

POOL_SIZE = 8

_SET_UP_LOCK = 0x676C6173736C6F6F
_HAS_INDEX = "SELECT 1 FROM pg_index WHERE indexrelid = to_regclass(%s) AND indisvalid"
_OLD = "thread_id = %(thread)s AND checkpoint_id <= %(up_to)s"
_DROPPED = f"{_OLD} AND checkpoint_id <> ALL(%(spared)s)"
_UNUSED_BLOBS = """
    DELETE FROM checkpoint_blobs b WHERE thread_id = %(thread)s AND NOT EXISTS (
        SELECT FROM checkpoints c
        WHERE (c.thread_id, c.checkpoint_ns) = (b.thread_id, b.checkpoint_ns)
        AND c.checkpoint -> 'channel_versions' ->> b.channel = b.version)
"""


class PostgresCheckpointer(Checkpointer, PostgresSaver):
    locks: AdvisoryLocks
    _STRAY_INPUT = """
        SELECT blob FROM checkpoint_writes WHERE (thread_id, checkpoint_ns) = (%s, %s)
        AND checkpoint_id < %s AND task_id = %s AND channel = 'messages' ORDER BY checkpoint_id, idx
    """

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
        self._finalizer = weakref.finalize(self, _close, self._pid, self._pool, self.locks)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        (has_tables,) = self._column("SELECT to_regclass('checkpoint_migrations') IS NOT NULL")
        if not (has_tables or create):
            raise self.error("it holds no threads. Check the address.")
        applied = self._column("SELECT v FROM checkpoint_migrations") if has_tables else []
        if len(applied) < len(self.MIGRATIONS) or (create and not self._has_index()):
            # A statement that waited for the lock would deadlock with CREATE INDEX CONCURRENTLY.
            while not self.locks.try_lock(_SET_UP_LOCK):
                time.sleep(0.05)
            if len(applied) < len(self.MIGRATIONS):
                self._attempt(self.setup)
            if not self._has_index():
                self._add_index()
            self.locks.unlock(_SET_UP_LOCK)

    def _has_index(self) -> bool:
        return bool(self._column(_HAS_INDEX, "glassloop_recency"))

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

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        write = partial(super().put, _for_json(config), checkpoint, metadata, new_versions)
        return self._write(config["configurable"]["thread_id"], checkpoint["id"], write)

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        write = partial(super().put_writes, config, writes, task_id, task_path)
        where = config["configurable"]
        self._write(where["thread_id"], where["checkpoint_id"], write)

    def namespaces(self, thread_id: str) -> builtins.list[str]:
        return self._column(
            "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = %s", thread_id
        )

    def drop(self, thread_id: str, *, up_to: str, but: Collection[str]) -> int:
        values = {"thread": thread_id, "up_to": up_to, "spared": [*but]}

        def delete() -> int:
            with self._pool.connection() as connection, connection.transaction():
                connection.execute(f"DELETE FROM checkpoint_writes WHERE {_DROPPED}", values)
                deleted = connection.execute(f"DELETE FROM checkpoints WHERE {_DROPPED}", values)
                connection.execute(_UNUSED_BLOBS, values)
                connection.execute(
                    f"UPDATE checkpoints SET parent_checkpoint_id = NULL WHERE {_OLD}", values
                )
                return int(deleted.rowcount)

        return self._write(thread_id, up_to, delete)

    def _write(self, thread_id: str, checkpoint_id: str, write: Callable[[], T]) -> T:
        """Write, unless the thread's lock went with a connection and another run has had it."""

        def fenced() -> T:
            if not self.locks.confirm(str(thread_id), checkpoint_id):
                raise self.error(
                    f"the connection was lost, and another run took thread {thread_id!r} "
                    "meanwhile. This run has stopped; look at the thread before you try again."
                )
            return write()

        return self._attempt(fenced)

    def _column(self, query: Any, *values: str) -> builtins.list[Any]:
        def read() -> builtins.list[Any]:
            with self._pool.connection() as connection:
                return [item for row in connection.execute(query, values) for item in row.values()]

        return self._attempt(read)

    def _attempt(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        self.check_usable()
        return self._server.attempt(partial(function, *args, **kwargs))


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
