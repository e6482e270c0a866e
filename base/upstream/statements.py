"""The rows that LangGraph's SQL savers would write, so that the format stays theirs."""

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeVar

S = TypeVar("S")


class Statements(dict[str, list[Sequence[Any]]]):
    """The rows for each SQL statement. It is filled as if it were a cursor."""

    def execute(self, sql: str, row: Sequence[Any]) -> None:
        self.setdefault(sql, []).append(row)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.setdefault(sql, []).extend(rows)


def writing_to(statements: Statements, saver: S) -> S:
    """A copy of a `SqliteSaver` or a `PostgresSaver` that writes to no database."""

    def cursor(**_: object) -> nullcontext[Statements]:
        return nullcontext(statements)

    twin = object.__new__(type(saver))
    vars(twin).update(vars(saver), cursor=cursor, _cursor=cursor)
    return twin


class SqliteInsert(NamedTuple):
    table: str
    columns: list[str]
    replaces: bool
    only_new: str
    """The statement that adds the new rows, and leaves those that exist."""


@cache
def sqlite_insert(statement: str) -> SqliteInsert:
    """What a statement of `SqliteSaver` does."""
    parts = re.fullmatch(r"INSERT OR (REPLACE|IGNORE) (INTO (\w+) \((.*?)\) .*)", statement)
    assert parts, statement
    rule, rest, table, columns = parts.groups()
    return SqliteInsert(table, columns.split(", "), rule == "REPLACE", f"INSERT OR IGNORE {rest}")
