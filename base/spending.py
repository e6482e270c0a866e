"""What is spent, what is allowed, and the one check between the two."""

import math
from dataclasses import dataclass

from glassloop.base.errors import UsageError
from glassloop.base.frozen import replace

AMOUNTS = ("max_tool_calls", "max_steps", "max_seconds", "max_total_tokens", "max_cost")


@dataclass(frozen=True)
class Spent:
    steps: int = 0
    tool_calls: int = 0
    total_tokens: int = 0
    seconds: float = 0
    cost: float = 0
    """In dollars, of the calls whose price is known."""
    is_estimate: bool = False
    """Whether some of the tokens were estimated, because a model reported none."""
    unpriced: str | None = None
    """A model whose price was looked for and not found, so that `cost` leaves it out."""

    @property
    def total_cost(self) -> float | None:
        """The cost of all calls. None if a model has no price, or no token was counted."""
        return self.cost if self.total_tokens and not self.unpriced else None

    def __add__(self, other: "Spent") -> "Spent":
        return replace(
            self,
            steps=self.steps + other.steps,
            tool_calls=self.tool_calls + other.tool_calls,
            total_tokens=self.total_tokens + other.total_tokens,
            seconds=self.seconds + other.seconds,
            cost=self.cost + other.cost,
            is_estimate=self.is_estimate or other.is_estimate,
            unpriced=self.unpriced or other.unpriced,
        )


class Allowed:
    """The amounts that `Limits` and a `Budget` have in common. `None` is no limit."""

    max_steps: int | None
    max_tool_calls: int | None
    max_seconds: float | None
    max_total_tokens: int | None
    max_cost: float | None

    def check_amounts(self) -> None:
        for name in ("max_steps", "max_tool_calls", "max_total_tokens"):
            check_count(name, getattr(self, name), least=1)
        check_above_zero("max_seconds", self.max_seconds, "seconds")
        check_above_zero("max_cost", self.max_cost, "dollars")

    def left(self, limit: str, spent: Spent) -> float:
        """What is left of a limit such as "max_steps"."""
        most: float | None = getattr(self, limit)
        return math.inf if most is None else most - getattr(spent, limit.removeprefix("max_"))

    def used_up(self, spent: Spent) -> str | None:
        """The limit that forbids another model call, if there is one."""
        if self.max_cost and spent.unpriced:
            return "max_cost"
        for limit in AMOUNTS:
            left = self.left(limit, spent)
            # With exactly no tool call left, the model may still answer.
            if left < 0 or (left == 0 and limit != "max_tool_calls"):
                return limit
        return None


def check_count(name: str, given: object, least: int) -> None:
    if given is not None and (type(given) is bool or not isinstance(given, int) or given < least):
        raise UsageError(
            f"{name} is {given!r}. Give a whole number of at least {least}, or None for no limit."
        )


def check_above_zero(name: str, given: object, unit: str) -> None:
    is_valid = isinstance(given, int | float) and type(given) is not bool and given > 0
    if given is not None and not is_valid:
        raise UsageError(f"{name} is {given!r}. Give {unit} above 0, or None for no limit.")
