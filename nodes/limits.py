"""On its way to base/limits.py."""

import math
from collections.abc import Mapping
from typing import Any

from glassloop.base.limits import DEFAULT_LIMITS as DEFAULT_LIMITS
from glassloop.base.limits import LimitReached as LimitReached
from glassloop.base.limits import Limits as Limits
from glassloop.base.limits import OnLimit as OnLimit
from glassloop.base.limits import check_limits as check_limits
from glassloop.base.spending import Allowed
from glassloop.base.spending import Spent as Spent


def left(allowed: Any, limit: str, spent: Spent, granted: Mapping[str, float]) -> float:
    """What is left of a limit such as "max_steps". `allowed` is a `Limits` or a `Budget`."""
    most: float | None = getattr(allowed, limit, None)
    used: float = getattr(spent, limit.removeprefix("max_"))
    return math.inf if most is None else most + granted.get(limit, 0) - used


def used_up(allowed: Any, spent: Spent, granted: Mapping[str, float]) -> str | None:
    """The limit that forbids another model call, if there is one."""
    if left(allowed, "max_tool_calls", spent, granted) < 0:  # with none left, it may still answer
        return "max_tool_calls"
    for limit in ("max_steps", "max_seconds", "max_total_tokens"):
        if left(allowed, limit, spent, granted) <= 0:
            return limit
    return None


def check_amounts(allowed: Any) -> None:
    Allowed(
        allowed.max_steps, allowed.max_tool_calls, allowed.max_seconds, allowed.max_total_tokens
    )
