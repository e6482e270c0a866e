"""Changing the rows of a SQLite file so that no stray copy of their text stays in it.

`secure_delete` overwrites a deleted row. But when a deletion leaves a page too empty, SQLite shares
out the rows of three pages anew, and old copies of those *other* rows stay in the pages' unused
middle, where only a VACUUM reaches them. So the rows that may move are blanked first, and filled in
afterwards, in the same transaction. Adding a row moves none, and nor does writing over a blob.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, groupby
from sqlite3 import Connection
from typing import Any

from glassloop.base.upstream.statements import sqlite_insert

CLEAN = "glassloop_no_scraps"
"""A view, which takes no page. It marks a file in which no stray copy of a row is left."""
MARK_AS_CLEAN = f"CREATE VIEW IF NOT EXISTS {CLEAN} AS SELECT 1"

_ADDED_BY_USER = """
    SELECT 1 FROM sqlite_master WHERE type IN ('index', 'trigger') AND lower(tbl_name) = ?
    AND sql IS NOT NULL AND name != 'glassloop_recency'
"""
_BLOBS = {"checkpoints": ("checkpoint", "metadata"), "writes": ("value",)}
_KEY = ("thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx")
_ROWS_AT_A_TIME = 128


def change_rows(db: Connection, table: str, change: str, where: str, values: Sequence[Any]) -> None:
    """Run `change`, a DELETE or an UPDATE with no WHERE, on these rows of its table."""
    if db.execute(_ADDED_BY_USER, [table]).fetchall():  # which would read the blanks
        db.execute(f"DROP VIEW IF EXISTS {CLEAN}")
        db.execute(f"{change} WHERE {where}", values)
        return
    found = db.execute(f"SELECT rowid FROM {table} WHERE {where}", values)
    for _, group in groupby(sorted(rowid for (rowid,) in found), lambda n: n // _ROWS_AT_A_TIME):
        rowids = list(group)
        with _blanked(db, table, rowids[0], rowids[-1]):
            db.execute(f"{change} WHERE rowid IN ({','.join(map(str, rowids))})")


def insert(db: Connection, statement: str, rows: Sequence[Sequence[Any]]) -> None:
    """Run an INSERT of LangGraph's saver, but let it replace no row by itself."""
    table, columns, replaces, only_new = sqlite_insert(statement)
    if db.executemany(only_new, rows).rowcount < len(rows) and replaces:
        for row in rows:
            key = {name: value for name, value in zip(columns, row, strict=True) if name in _KEY}
            where = " AND ".join(f"{name} = ?" for name in key)
            change_rows(db, table, f"DELETE FROM {table}", where, [*key.values()])
            db.execute(statement, row)


@contextmanager
def _blanked(db: Connection, table: str, first: int, last: int) -> Iterator[None]:
    """Blank these rows, and all within three pages of them. An error must undo the transaction."""
    [(page_size,)] = db.execute("PRAGMA page_size")
    sizes = ", ".join(f"ifnull(length({name}), 0)" for name in ("checkpoint_id", *_BLOBS[table]))
    select = f"SELECT rowid, {sizes} FROM {table}"
    rows = chain(
        _three_pages(db, f"{select} WHERE rowid < {first} ORDER BY rowid DESC", page_size),
        db.execute(f"{select} WHERE rowid BETWEEN {first} AND {last}"),
        _three_pages(db, f"{select} WHERE rowid > {last} ORDER BY rowid", page_size),
    )
    texts = {}
    for rowid, _, *lengths in list(rows):
        for column in (name for name, size in zip(_BLOBS[table], lengths, strict=True) if size):
            with db.blobopen(table, column, rowid) as blob:
                # The rest of a long value is in pages of its own, which are not shared out.
                text = texts[rowid, column] = blob.read(page_size)
                blob.seek(0)
                blob.write(bytes(len(text)))
    yield
    left = db.execute(f"SELECT rowid FROM {table} WHERE rowid BETWEEN {first} AND {last}")
    deleted = set(range(first, last + 1)).difference(rowid for (rowid,) in left)
    for (rowid, column), text in texts.items():
        if rowid not in deleted:
            with db.blobopen(table, column, rowid) as blob:
                blob.write(text)


def _three_pages(db: Connection, select: str, page_size: int) -> Iterator[Any]:
    """The first rows of a query, as many as three pages can hold."""
    least_of_a_long_row = (page_size - 12) * 32 // 255 - 23  # in SQLite's file format
    room = 3 * page_size
    with closing(db.execute(select)) as rows:
        while room > 0 and (row := rows.fetchone()):
            room -= min(sum(row[1:]), least_of_a_long_row)
            yield row
