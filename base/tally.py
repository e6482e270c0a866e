"""A turn's totals, which are kept in the state so that they outlast the run.

A task writes `{"count": {"usage": [Usage.dump(), ...], "seconds": ...}}` to the key `_turn`,
with only what is new. So parallel tasks add up, and a reader needs no graph to sum a turn.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.frozen import replace
from glassloop.base.spending import Spent
from glassloop.base.upstream.endings import left_by_last_run
from glassloop.base.usage import Usage

TURN = "_turn"

COUNT = "count"

_REPLACED = ("unpriced", "limits", "limits_by_name")

TOTALS = ("steps", "tool_calls", "tokens", "seconds", "cost", "estimated", *_REPLACED)
"""The keys of `_turn` that counts change. The limits are those that came in the config."""

_NOTHING = Spent()


class Tally:
    """What the state says that the turn has spent, and what this run has yet to store."""

    def __init__(self) -> None:
        self.stored: Mapping[str, Any] = {}
        self._total = self._new = _NOTHING
        self._new_calls: list[Usage] = []
        self._clock = time.time()
        self._lock = threading.Lock()

    @property
    def spent(self) -> Spent:
        total = self._total
        return replace(total, seconds=total.seconds + time.time() - self._clock)

    def start_from(self, stored: Mapping[str, Any], seconds_since: float = 0) -> None:
        with self._lock:
            self.stored, self._total = stored, _spent_in(stored) + self._new
            self._clock -= seconds_since

    def add(self, spent: Spent, *calls: Usage) -> None:
        with self._lock:
            self._total, self._new = self._total + spent, self._new + spent
            self._new_calls += calls

    def take_count(self, *, with_seconds: bool) -> dict[str, Any]:
        """What has been added since this was last called."""
        if self._new is _NOTHING and not with_seconds:
            return {}
        with self._lock:
            count: dict[str, Any] = {
                "usage": [call.dump() for call in self._new_calls],
                "steps": self._new.steps,
                "tool_calls": self._new.tool_calls,
                "unpriced": self._new.unpriced,
                "seconds": round(time.time() - self._clock, 3) if with_seconds else 0,
            }
            self._new, self._new_calls = _NOTHING, []
            self._total += Spent(seconds=count["seconds"])
            self._clock += count["seconds"]
        return {key: item for key, item in count.items() if item}

    def take_calls(self) -> dict[str, Any]:
        """The same, but of the model calls alone."""
        count = self.take_count(with_seconds=False)
        return {key: count[key] for key in ("usage", "unpriced") if key in count}

    def outlast_the_run(self, config: RunnableConfig) -> None:
        """A task that pauses or fails writes nothing, so its calls are left for the next run."""
        if count := left_by_last_run(config, self.take_calls):
            self.add(_spent_in(with_count({}, count)), *usage_in([(TURN, {COUNT: count})]))


def with_count(turn: Mapping[str, Any], count: Mapping[str, Any]) -> dict[str, Any]:
    """The stored turn, with a task's count added."""
    calls = [Usage(*call) for call in count.get("usage", ())]
    more = {key: count.get(key) for key in ("steps", "tool_calls", "seconds")}
    more["tokens"] = sum(call.total_tokens for call in calls)
    more["cost"] = sum(call.cost or 0 for call in calls)
    totals = {key: turn.get(key, 0) + amount for key, amount in more.items() if amount}
    if any(call.is_estimate for call in calls):
        totals["estimated"] = True
    return {**turn, **totals, **{key: count[key] for key in _REPLACED if key in count}}


def _spent_in(turn: Mapping[str, Any]) -> Spent:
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
