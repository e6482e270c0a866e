"""Advisory locks, all on one connection, so that a thousand runs need no thousand connections.

Such a lock belongs to a session of the server. A pooler may give each transaction another session,
so behind one, a transaction stays open for as long as any lock is held.

The runs' writes go over that connection too. So a write cannot land once its lock is lost.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg

from glassloop.base.io import Io
from glassloop.threads.locks.files import lock_number
from glassloop.threads.stores.batches import Batches
from glassloop.threads.stores.postgres_server import Server, is_lost

# So that the server notices within a minute that our machine has vanished, and frees its locks.
_SET_UP = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
)
# This level holds no snapshot between statements, and so holds up no vacuum.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_STAY_OPEN = "SET LOCAL idle_in_transaction_session_timeout = 0"
_LOCK = "SELECT pg_try_advisory_lock(%s)"
_LOCK_EACH = """
    SELECT array_agg(number) FROM unnest(%s::bigint[], %s::bigint[]) wanted(number, unless_held)
    WHERE CASE
        WHEN unless_held IS NULL THEN pg_try_advisory_lock(number)
        WHEN pg_try_advisory_lock(unless_held)
        THEN (ARRAY[pg_try_advisory_lock(number), pg_advisory_unlock(unless_held)])[1] END
"""
_UNLOCK = "SELECT count(pg_advisory_unlock(number)) FROM unnest(%s::bigint[]) number"

NEWEST_CHECKPOINT = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = %s"

_everyone: weakref.WeakSet["AdvisoryLocks"] = weakref.WeakSet()


@dataclass
class _Held:
    session: psycopg.Connection[Any]
    """The lock went if this has ended."""
    known: set[str | None] = field(default_factory=set)
    """The checkpoints that the holder has written, or built on. None is an empty thread."""


class AdvisoryLocks:
    def __init__(self, server: Server) -> None:
        workers = ThreadPoolExecutor(2, thread_name_prefix="glassloop-locks")
        self._takings: Batches[tuple[int, int | None]] = Batches(workers)
        self._freeings: Batches[list[int]] = Batches(workers)
        self._server = server
        self._mutex = threading.RLock()
        self._session: psycopg.Connection[Any] | None = None
        self._held: dict[int, _Held] = {}
        self._to_free: list[int] = []
        self._is_in_use = self.is_pooled = False
        self._schema = server.attempt(self._current_schema, patient=False)
        _everyone.add(self)

    def number(self, thread_id: str) -> int:
        return lock_number(f"glassloop {self._schema} {thread_id}")

    async def try_lock(self, number: int, io: Io, unless_held: int | None = None) -> bool:
        return bool(await self._takings.call(self._take, (number, unless_held), io))

    async def unlock(self, numbers: list[int], io: Io) -> None:
        if io.is_async:
            await self._freeings.call(self._free, numbers, io)
        else:  # the collector may close a stream in the thread that a batch is waiting for
            self._free([numbers])

    def _take(self, wanted: list[tuple[int, int | None]]) -> list[bool]:
        def take() -> list[bool]:
            with self._using_session() as session:
                taken = {*(self._ask(_LOCK_EACH, *map(list, zip(*wanted, strict=True))) or ())}
                self._held.update({number: _Held(session) for number in taken})
                return [number in taken for number, _ in wanted]

        return self._server.attempt(take)

    def _free(self, groups: list[list[int]]) -> None:
        if numbers := [number for group in groups for number in group if number in self._held]:
            with self._mutex:
                self._to_free += [n for n in numbers if not self._held.pop(n).session.closed]
                if not self._is_in_use:  # the collector may close a stream during a statement
                    self._tidy()

    def execute_while_held(
        self, threads: Iterable[tuple[str, set[str | None]]], statement: Any, values: list[Any]
    ) -> None:
        """Commit a statement that writes to these checkpoints of these threads.

        A thread that nobody here has locked is a plain graph's, which may always write.
        """
        with self._using_session() as session:
            for thread_id, checkpoint_ids in threads:
                if held := self._held.get(self.number(thread_id)):
                    held.known |= checkpoint_ids
                    if held.session is not session:
                        self._take_again(thread_id, held.known)
                        held.session = session
            try:
                with psycopg.Cursor(session) as cursor:
                    cursor.execute(statement, values, prepare=not self.is_pooled)
            finally:
                if self.is_pooled and not session.closed:  # after an error, this rolls back
                    self._ask(f"COMMIT AND CHAIN; {_STAY_OPEN}")

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _take_again(self, thread_id: str, known: set[str | None]) -> None:
        """A lock that went with its session is good again, if no other run has used the thread."""
        if self._ask(_LOCK, number := self.number(thread_id)):
            if self._ask(NEWEST_CHECKPOINT, thread_id) in known:
                return
            self._to_free.append(number)
        raise self._server.error(
            f"the connection was lost, and another run took thread {thread_id!r} meanwhile. "
            "This run has stopped; look at the thread before you try again."
        )

    def _current_schema(self) -> Any:
        with self._using_session():
            return self._ask("SELECT current_schema()")

    @contextmanager
    def _using_session(self) -> Iterator[psycopg.Connection[Any]]:
        with self._mutex:
            self._is_in_use = True
            try:
                if self._session is None or self._session.closed:
                    self._connect()
                assert self._session
                if self.is_pooled and not self._is_pinned():
                    self._ask(f"{_BEGIN}; {_STAY_OPEN}")
                yield self._session
            except psycopg.OperationalError as error:
                if is_lost(error):
                    self.close()
                raise
            finally:
                self._tidy()

    def _tidy(self) -> None:
        """Free the locks that were let go, and then the pooler's session if none is left."""
        self._is_in_use = True
        try:
            with suppress(psycopg.Error):  # a session that has ended holds nothing
                while self._to_free:
                    numbers, self._to_free = self._to_free, []
                    self._ask(_UNLOCK, numbers)
                if self._is_pinned() and not self._held:
                    self._ask("COMMIT")
        finally:
            self._is_in_use = False

    def _ask(self, query: Any, *values: object) -> Any:
        assert self._session
        try:
            cursor = self._session.execute(query, values)
            return cursor.description and cursor.fetchall()[0][0]
        except BaseException:  # what the session holds is no longer known
            self.close()
            raise

    def _connect(self) -> None:
        """A pooler makes up the process id that it greets a client with."""
        self._session = self._server.connect()
        self.is_pooled = self._ask("SELECT pg_backend_pid()") != self._session.info.backend_pid
        if not self.is_pooled:
            self._ask(_SET_UP)

    def _is_pinned(self) -> bool:
        status = self._session and self._session.pgconn.transaction_status
        return status == psycopg.pq.TransactionStatus.INTRANS

    def disown(self) -> None:
        """In a forked child: its copy of the socket would keep a dead parent's locks alive."""
        if self._session and not self._session.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._session.fileno())
        self._mutex, self._session, self._held = threading.RLock(), None, {}


def _after_fork() -> None:
    for locks in _everyone:
        locks.disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
