"""The limits that a sweep tries."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice, product
from typing import NamedTuple

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.text import one_line

Values = int | str | Iterable[int] | None
"""One value, several, or text such as "4..12" or "1..5,10,25"."""

Budgets = str | Mapping[str, Values] | None
"""One amount of a `Budget` with its values, or the same as text: "max_steps=5,10"."""

AMOUNTS = ("max_steps", "max_tool_calls", "max_total_tokens")
LARGEST = 10_000
MOST_TOKENS = 999_999_999
MOST_VALUES = 100

_PART = re.compile(r"\s*(\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?")


class Setting(NamedTuple):
    """The limits of one run. None leaves a limit as the graph has it."""

    recursion_limit: int | None = None
    max_steps: int | None = None
    budget: str | None = None
    """What all agents share, as in "max_total_tokens=5000"."""

    @property
    def limits(self) -> tuple[int | None, int | None]:
        return self.recursion_limit, self.max_steps

    @property
    def shared(self) -> dict[str, int]:
        """The arguments of its `Budget`."""
        amount, _, value = (self.budget or "").partition("=")
        return {amount: int(value)} if self.budget else {}

    def __str__(self) -> str:
        named = (f"{name}={n}" for name, n in zip(self._fields, self.limits, strict=False) if n)
        return ", ".join([*named, *([f"budget {self.budget}"] if self.budget else [])])


def settings(
    recursion_limit: Values, max_steps: Values, default: Iterable[Setting], budget: Budgets = None
) -> list[Setting]:
    """Every combination of the values, smallest first; or the default, if there are none."""
    if recursion_limit is None and max_steps is None and budget is None:
        return list(default)
    limits = _values("recursion_limit", recursion_limit), _values("max_steps", max_steps)
    return [Setting(*each) for each in product(*limits, _budgets(budget))]


def check_number(name: str, given: object, least: int) -> None:
    most = MOST_TOKENS if name == "max_total_tokens" else LARGEST
    if type(given) is bool or not isinstance(given, int) or not least <= given <= most:
        raise UsageError(f"{name} is {given!r}. Give a whole number from {least} to {most:,}.")


def as_ranges(values: Iterable[int]) -> str:
    """Numbers as a sweep takes them: 4, 5, 6 and 9 are "4..6, 9"."""
    runs = groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0])
    spans = [[value for _, value in run] for _, run in runs]
    return ", ".join(f"{span[0]}..{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _budgets(given: Budgets) -> list[str] | list[None]:
    if given is None:
        return [None]
    if isinstance(given, str) and "=" in given:
        name, _, text = given.partition("=")
        given = {name.strip(): text}
    if not isinstance(given, Mapping) or len(given) != 1 or None in given.values():
        raise UsageError(
            "budget takes one amount and its values, as in max_total_tokens=2000,5000."
        )
    ((amount, values),) = given.items()
    check_choice("amount in budget", amount, AMOUNTS)
    return [f"{amount}={value}" for value in _values(amount, values)]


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
