"""What every sweep returns: a list of rows that can be saved, tabled and plotted."""

import csv
import dataclasses
import json
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line, printable
from glassloop.experiments.settings import Setting

File = str | os.PathLike[str]
Progress = Callable[[Any, int], None]
"""Is given the rows so far and the number to come in all: at the start, and after each row."""


@dataclasses.dataclass(frozen=True)
class Row:
    recursion_limit: int | None
    max_steps: int | None

    @property
    def setting(self) -> Setting:
        return Setting(self.recursion_limit, self.max_steps, getattr(self, "budget", None))


K = TypeVar("K")
T = TypeVar("T")
R = TypeVar("R", bound=Row)


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    body: Sequence[Sequence[object]]

    def __str__(self) -> str:
        """The table as Markdown."""
        cells = [[one_line(cell).replace("|", r"\|") for cell in line] for line in self.body]
        lines = [self.header, ["---"] * len(self.header), *cells]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Rows(list[R], ABC, Generic[R]):
    @abstractmethod
    def tables(self) -> list[Table]:
        """The summary that the command prints."""

    def notes(self) -> list[str]:
        """The sentences that follow the tables."""
        return []

    @abstractmethod
    def plot(self, path: File) -> None:
        """Save a picture as .png, .svg or .pdf. This needs glassloop[draw]."""

    def fill(
        self, rows: Iterable[R], total: int, out: File | None, progress: Progress | None
    ) -> Self:
        """Take the rows as they come. Each is in the CSV file `out` before the next is made."""
        if out is not None:
            check_writable(out)
            rows = _saved(rows, Path(out))
        report = progress or (lambda *_: None)
        report(self, total)
        for row in rows:
            self.append(row)
            report(self, total)
        return self

    def by_setting(self) -> dict[Setting, list[R]]:
        return grouped(self, lambda row: row.setting)


def grouped(rows: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def shares(rows: Sequence[Any]) -> dict[str, Any]:
    """The share of the rows that each outcome has."""
    return {name: n / len(rows) for name, n in Counter(row.outcome for row in rows).items()}


def check_writable(file: File) -> None:
    """Refuse a path now, rather than after the work that was to be saved there."""
    path = Path(file)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise UsageError(f"{path} cannot be written: there is no folder {path.parent}. Make it.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"{path} cannot be written: permission denied. Choose another path.")


def check_not_input(out: File | None, source: File) -> None:
    if out and os.path.exists(out) and os.path.exists(source) and os.path.samefile(out, source):
        raise UsageError(f"{out} is the sweep's input. Write the rows to another file.")


def _saved(rows: Iterable[R], path: Path) -> Iterator[R]:
    """The file is opened with the first row, so a sweep that cannot start overwrites nothing."""
    with ExitStack() as stack:
        file = None
        for row in rows:
            cells = vars(row)
            if file is None:
                file = stack.enter_context(path.open("w", encoding="utf-8", newline=""))
                csv.writer(file).writerow(cells)
            csv.writer(file).writerow(map(_cell, cells.values()))
            file.flush()
            yield row


def _cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets the apostrophe that keeps it text."""
    if isinstance(value, tuple) and all(map(dataclasses.is_dataclass, value)):
        return json.dumps([vars(item) for item in value])
    if isinstance(value, int | float | None):
        return value
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
