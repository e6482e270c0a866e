"""The rows that LangGraph's SQL savers would write, so that the format stays theirs."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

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
