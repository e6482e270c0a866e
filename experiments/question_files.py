"""A sweep's questions, with their expected answers: from a list, a text file or a CSV file."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text
from glassloop.experiments.rows import File

Questions = File | Iterable[str] | Iterable[tuple[str, Any]]

_MARKS = "\ufeff\x1a\0"
"""What joined files, old editors and fixed-width exports leave around a line."""


class Question(NamedTuple):
    text: str
    expected: Any = None


def read_questions(given: Questions) -> list[Question]:
    if isinstance(given, str | os.PathLike):
        source, questions = os.fspath(given), _from_file(Path(given))
    else:
        source, questions = "The list", [_from_item(item) for item in given]
    if not (questions := [question for question in questions if question.text]):
        raise UsageError(f"{source} holds no questions. Give at least one; a file has one a line.")
    bare = [text for text, expected in questions if expected is None or expected == ""]
    if bare and any(question.expected is not None for question in questions):
        raise UsageError(
            f"{source} has no expected answer for {bare[0]!r}. Give one for every question."
        )
    return questions


def _from_item(item: object) -> Question:
    match item:
        case str(text):
            return Question(_trimmed(text))
        case (str(text), expected):
            return Question(_trimmed(text), expected)
    raise UsageError("Each question must be text, or a pair of text and its expected answer.")


def _from_file(path: Path) -> list[Question]:
    """A file is a table if it has our header, which also tells its separator."""
    lines = [line.strip(_MARKS) for line in read_text(path).split("\n")]
    for start, line in enumerate(lines):
        for separator in ",;\t|":
            if {"question", "expected"} <= {_name(cell) for cell in line.split(separator)}:
                return list(_from_table(path, lines, start, separator))
    if path.suffix.lower() in (".csv", ".tsv"):
        raise UsageError(
            f"{path} has no header with the columns question and expected. Add it, or save "
            "questions that have no expected answers as a .txt file, one a line."
        )
    return [Question(_trimmed(line)) for line in lines]


def _from_table(path: Path, lines: Sequence[str], start: int, separator: str) -> Iterator[Question]:
    text = io.StringIO("\n".join(line.strip(" ") for line in lines[start:]))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = [_name(cell) for cell in next(reader)]
        for cells in reader:
            row = dict(zip(header, map(_trimmed, cells), strict=False))
            if any(map(_trimmed, cells[len(header) :])):
                raise csv.Error("it has more cells than the header")
            if row.get("expected") and not row.get("question"):
                raise csv.Error("it has an expected answer and no question")
            if [_name(cell) for cell in cells] != header:  # joined files repeat it
                yield Question(row.get("question", ""), row.get("expected", ""))
    except csv.Error as error:
        raise UsageError(
            f"Line {start + reader.line_num} of {path} cannot be read: {error}. Fill both "
            f"columns, and put a cell that holds {separator!r} in double quotes."
        ) from error


def _name(cell: str) -> str:
    return _trimmed(cell).strip('"').strip().casefold()


def _trimmed(text: str) -> str:
    return text.strip(_MARKS).strip()
