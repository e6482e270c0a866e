"""One budget for all the agents of a workflow."""

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glassloop.base.spending import AMOUNTS, Allowed, Spent


class Budget(Allowed):
    """What all the agents of a run may spend together: `config["configurable"]["budget"]`.

    `max_seconds` is a deadline, counted from the first step that an agent takes. `max_cost` is in
    dollars. Pickled, it takes what is spent and the deadline to another process.
    """

    def __init__(
        self,
        max_steps: int | None = None,
        max_tool_calls: int | None = None,
        max_total_tokens: int | None = None,
        max_seconds: float | None = None,
        max_cost: float | None = None,
    ) -> None:
        self.max_steps, self.max_tool_calls, self.max_cost = max_steps, max_tool_calls, max_cost
        self.max_total_tokens, self.max_seconds = max_total_tokens, max_seconds
        self.check_amounts()
        self.spent = Spent()
        """All agents together. Its seconds run from the first step to the latest."""
        self.by_agent: Mapping[str, Spent] = {}
        """By name. An agent's seconds are those of its model calls and its tool calls."""
        self.is_cancelled = False
        self._lock = threading.RLock()
        self._started: float | None = None
        self._calls_refused = 0
        self._levels_wrapped_up: set[int] = set()

    def cancel(self) -> None:
        """End every agent's turn as `cancelled`. Any thread may call this."""
        self.is_cancelled = True

    def __repr__(self) -> str:
        given = (f"{name}={amount}" for name in AMOUNTS if (amount := getattr(self, name)))
        return f"Budget({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = {name: value for name, value in vars(self).items() if name != "_lock"}
        # Only the wall clock means the same in another process.
        return state | {"_started": self._started and time.time() - self._seconds()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        started = state["_started"] and time.monotonic() - (time.time() - state["_started"])
        vars(self).update(state, _started=started, _lock=threading.RLock())

    # The rest is for each run's `Meter`.

    def seconds_left(self) -> float:
        return self.left("max_seconds", Spent(seconds=self._seconds()))

    def is_used_up(self) -> bool:
        now = replace(self.spent, seconds=self._seconds()) + Spent(tool_calls=self._calls_refused)
        return self.used_up(now) is not None

    def count(self, agent: str, spent: Spent) -> None:
        with self._lock:
            self.spent = replace(self.spent + spent, seconds=self._seconds())
            self.by_agent = {**self.by_agent, agent: self.by_agent.get(agent, Spent()) + spent}

    def take_step(self, agent: str) -> bool:
        """Count a step that is about to start, if it may."""
        with self._lock:
            may = not self.is_used_up()
            self.count(agent, Spent(steps=int(may)))
            return may

    def take_tool_call(self, agent: str) -> bool:
        """Count a tool call that is about to start, if it may. One that may not ends the run."""
        with self._lock:
            may = self.left("max_tool_calls", self.spent) > 0
            self._calls_refused += not may
            self.count(agent, Spent(tool_calls=int(may)))
            return may

    def take_wrap_up(self, level: int) -> bool:
        """Past the budget, one agent on each level of nesting may wrap up."""
        with self._lock:
            if not self.is_used_up():
                return True
            is_first = level not in self._levels_wrapped_up
            self._levels_wrapped_up.add(level)
            return is_first

    def _seconds(self) -> float:
        """The clock starts when it is first read."""
        self._started = self._started or time.monotonic()
        return time.monotonic() - self._started
