"""Advisory locks, all on one connection, so that a thousand runs need no thousand connections.

Such a lock belongs to a session of the server. A pooler may give each transaction another session,
so behind one, a transaction stays open for as long as any lock is held.
"""

import os
import sys
import threading
import weakref
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg

from glassloop.threads.locks.files import lock_number
from glassloop.threads.stores.postgres_server import Server

# So that the server notices within a minute that our machine has vanished, and frees its locks.
_SET_UP = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
)
# This level holds no snapshot between statements, and so holds up no vacuum.
_PIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
_NEWEST = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = %s"

_everyone: weakref.WeakSet["AdvisoryLocks"] = weakref.WeakSet()


@dataclass
class _Held:
    session: psycopg.Connection[Any]
    """The lock went if this has ended."""
    newest: str = ""
    """The greatest checkpoint id that the holder has written, or written to."""


class AdvisoryLocks:
    def __init__(self, server: Server) -> None:
        self.workers: Executor | None = ThreadPoolExecutor(4, thread_name_prefix="glassloop-locks")
        self._server = server
        self._mutex = threading.RLock()
        self._session: psycopg.Connection[Any] | None = None
        self._held: dict[int, _Held] = {}
        self.is_pooled = False
        self._schema = server.attempt(lambda: self._ask("SELECT current_schema()"), patient=False)
        self._unpin()
        _everyone.add(self)

    def number(self, thread_id: str) -> int:
        return lock_number(f"glassloop {self._schema} {thread_id}")

    def try_lock(self, number: int) -> bool:
        def take() -> bool:
            with self._mutex:
                if session := self._take(number):
                    self._held[number] = _Held(session)
                self._unpin()
                return session is not None

        return self._server.attempt(take)

    def unlock(self, number: int) -> None:
        if number in self._held:
            with self._mutex, suppress(psycopg.Error):
                if not self._held.pop(number).session.closed:
                    self._ask("SELECT pg_advisory_unlock(%s)", number)
                self._unpin()

    def confirm(self, thread_id: str, checkpoint_id: str) -> bool:
        """Whether a run may write to this checkpoint. One that took no lock always may.

        A lock that went with its session is taken again, if no other run has used the thread.
        """
        number = self.number(thread_id)
        with self._mutex:
            if not (held := self._held.get(number)):
                return True
            held.newest = max(held.newest, checkpoint_id)
            if not held.session.closed:
                self._ask("SELECT 1")  # which fails if the session has ended
            elif not (session := self._take(number)):
                return False
            elif (self._ask(_NEWEST, thread_id) or "") > held.newest:
                self._ask("SELECT pg_advisory_unlock(%s)", number)
                return False
            else:
                held.session = session
            return True

    def _take(self, number: int) -> psycopg.Connection[Any] | None:
        return self._session if self._ask("SELECT pg_try_advisory_lock(%s)", number) else None

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _ask(self, query: Any, *values: object) -> Any:
        try:
            if self._session is None or self._session.closed:
                self._connect()
            assert self._session
            if self.is_pooled and not self._is_pinned():
                self._session.execute(_PIN)
            return self._session.execute(query, values).fetchall()[0][0]
        except BaseException:  # what the session holds is no longer known
            self.close()
            raise

    def _connect(self) -> None:
        """A pooler makes up the process id that it greets a client with."""
        self._session = session = self._server.connect()
        (pid,) = session.execute("SELECT pg_backend_pid()").fetchall()[0]
        self.is_pooled = pid != session.info.backend_pid
        if not self.is_pooled:
            session.execute(_SET_UP)

    def _is_pinned(self) -> bool:
        status = self._session and self._session.pgconn.transaction_status
        return status == psycopg.pq.TransactionStatus.INTRANS

    def _unpin(self) -> None:
        if self._session and self._is_pinned() and not self._held:
            self._session.commit()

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
