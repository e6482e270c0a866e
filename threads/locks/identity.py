"""Telling which store a saver writes to, so that two savers of one store share its locks."""

import os
import sqlite3
from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakKeyDictionary

from langgraph.checkpoint.sqlite import SqliteSaver

from glassloop.base.upstream.storage import Saver, aiosqlite_file
from glassloop.threads.locks.files import locks_beside
from glassloop.threads.stores.checkpointer import Checkpointer, ProcessLocks

Store = tuple[object, ProcessLocks | None]

_known: WeakKeyDictionary[Saver, Store] = WeakKeyDictionary()


def store_of(saver: Saver) -> Store:
    """A name for the store within this process, and its locks among processes if it has any."""
    if isinstance(saver, Checkpointer) and saver.locks:
        return saver.locks, saver.locks
    if not isinstance(saver, Hashable):
        return _find(saver)
    return _known.get(saver) or _known.setdefault(saver, _find(saver))


def _find(saver: Saver) -> Store:
    connection = getattr(saver, "conn", None)
    if (file := _sqlite_file(saver, connection)) and os.path.isfile(file):
        locks = locks_beside(file)
        return locks, locks
    of_pool = getattr(connection, "conninfo", None)
    address = of_pool or getattr(getattr(connection, "info", None), "dsn", None)
    if isinstance(address, str):
        return address, None
    # LangGraph copies a saver to change its serializer. The copies share one of these.
    return id(getattr(saver, "storage", saver) if connection is None else connection), None


def _sqlite_file(saver: Saver, connection: object) -> str | None:
    if isinstance(saver, SqliteSaver):
        with suppress(sqlite3.Error):
            return str(saver.conn.execute("PRAGMA database_list").fetchall()[0][2])
    return aiosqlite_file(connection)
