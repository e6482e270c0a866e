"""The limits that a sweep tries."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, product
from typing import NamedTuple

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line

Values = int | str | Iterable[int] | None
"""One value, several, or text such as "4..12" or "1..5,10,25"."""

LARGEST = 10_000
MOST_VALUES = 100

_PART = re.compile(r"\s*(\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?")


class Setting(NamedTuple):
    """The limits of one run. None leaves a limit as the graph has it."""

    recursion_limit: int | None = None
    max_steps: int | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._asdict().items() if value)


def settings(
    recursion_limit: Values, max_steps: Values, default: Iterable[Setting]
) -> list[Setting]:
    """Every pair of the values, smallest first; or the default, if neither limit has any."""
    if recursion_limit is None and max_steps is None:
        return list(default)
    pairs = product(_values("recursion_limit", recursion_limit), _values("max_steps", max_steps))
    return [Setting(*pair) for pair in pairs]


def check_number(name: str, given: object, least: int) -> None:
    if type(given) is bool or not isinstance(given, int) or not least <= given <= LARGEST:
        raise UsageError(f"{name} is {given!r}. Give a whole number from {least} to {LARGEST:,}.")


def as_ranges(values: Iterable[int]) -> str:
    """Numbers as a sweep takes them: 4, 5, 6 and 9 are "4..6, 9"."""
    runs = groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0])
    spans = [[value for _, value in run] for _, run in runs]
    return ", ".join(f"{span[0]}..{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _values(name: str, given: Values) -> list[int] | list[None]:
    if given is None:
        return [None]
    if isinstance(given, str):
        given = _parse(name, given)
    values = list(islice(given, MOST_VALUES + 1)) if isinstance(given, Iterable) else [given]
    if not 1 <= len(values) <= MOST_VALUES:
        raise UsageError(f"{name} takes 1 to {MOST_VALUES} values. Pick some, as in 5,10,25,100.")
    for value in values:
        check_number(name, value, least=1)
    return sorted(set(values))


def _parse(name: str, text: str) -> Iterator[int]:
    for part in text.split(","):
        if not (match := _PART.fullmatch(part)):
            raise UsageError(
                f"{name} is {one_line(text, 40)!r}, which is no range. Write 4..12, 8 or 5,10,25."
            )
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise UsageError(f"{name} {first}..{last} runs backwards. Write {last}..{first}.")
        yield from range(first, last + 1)
