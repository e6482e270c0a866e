"""`open_checkpointer`: from a path or an address to a place for threads."""

import os
import re
from typing import Any

from glassloop.base.errors import UsageError, require
from glassloop.threads.locks.thread_lock import checked_timeout
from glassloop.threads.stores.checkpointer import LOCK_TIMEOUT, Checkpointer
from glassloop.threads.stores.sqlite import SqliteCheckpointer

_POSTGRES = ("postgresql://", "postgres://")
_ADDRESS = re.compile(r"://|^\s*(postgres|postgresql)(\+\w+)?:|\bpassword\s*=", re.IGNORECASE)


def open_checkpointer(
    where: str | os.PathLike[str], *, create: bool = True, lock_timeout: float = LOCK_TIMEOUT
) -> Checkpointer:
    """A ready checkpointer, for `invoke` and `ainvoke` alike. It is also a context manager.

    Args:
        where: A SQLite file, ":memory:", or a "postgresql://" address.
        create: False refuses a file that is missing, or a database that has no threads' tables.
        lock_timeout: Seconds that a run waits for another on its thread, before `ThreadBusy`.
    """
    timeout = checked_timeout(lock_timeout)
    checkpointer = _open(os.fspath(where) if isinstance(where, os.PathLike) else where, create)
    checkpointer.lock_timeout = timeout
    return checkpointer


def _open(where: Any, create: bool) -> Checkpointer:
    if isinstance(where, str) and where.strip().startswith(_POSTGRES):
        for module in ("psycopg", "psycopg_pool", "langgraph.checkpoint.postgres"):
            require(module, "postgres")
        from glassloop.threads.stores.postgres import PostgresCheckpointer

        return PostgresCheckpointer(where.strip(), create=create)
    if not isinstance(where, str) or not where.strip() or "\0" in where or _ADDRESS.search(where):
        raise UsageError(  # without the value, which may hold a password
            "That is no place for threads. Give the path of a SQLite file, such as threads.db, "
            "or an address such as postgresql://user:password@host/database."
        )
    return SqliteCheckpointer(os.path.expanduser(where), create=create)
