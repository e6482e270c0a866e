"""How a turn's spending is stored: what each task writes, and the totals that the state keeps.

A task writes `{"count": {"usage": [Usage.dump(), ...], "seconds": ...}}` to the key `_turn`,
with only what is new. So parallel tasks add up, and a reader needs no graph to sum a turn.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from glassloop.base.spending import Spent
from glassloop.base.usage import Usage

TURN = "_turn"

COUNT = "count"

TOTALS = ("steps", "tool_calls", "tokens", "seconds", "cost", "estimated", "unpriced", "limits")
"""The keys of `_turn` that counts change. `limits` are those that came in the config."""


def with_count(turn: Mapping[str, Any], count: Mapping[str, Any]) -> dict[str, Any]:
    """The stored turn, with a task's count added."""
    calls = [Usage(*call) for call in count.get("usage", ())]
    more = {key: count.get(key) for key in ("steps", "tool_calls", "seconds")}
    more["tokens"] = sum(call.total_tokens for call in calls)
    more["cost"] = sum(call.cost or 0 for call in calls)
    totals = {key: turn.get(key, 0) + amount for key, amount in more.items() if amount}
    if any(call.is_estimate for call in calls):
        totals["estimated"] = True
    return {**turn, **totals, **{key: count[key] for key in ("unpriced", "limits") if key in count}}


def spent_in(turn: Mapping[str, Any]) -> Spent:
    return Spent(
        turn.get("steps", 0),
        turn.get("tool_calls", 0),
        turn.get("tokens", 0),
        turn.get("seconds", 0),
        turn.get("cost", 0),
        turn.get("estimated", False),
        turn.get("unpriced"),
    )


def usage_in(writes: Iterable[tuple[str, Any]]) -> list[Usage]:
    """The model calls that a task has counted, from its writes. Nested agents store their own."""
    counts = (item.get(COUNT, {}) for key, item in writes if key == TURN and item)
    return [Usage(*call) for count in counts for call in count.get("usage", ())]
