"""The books of one turn: what it has spent, and what its latest step decided."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import BaseMessage, ToolMessage

from glassloop.base import marks
from glassloop.nodes import repeats
from glassloop.nodes.limits import Limits
from glassloop.nodes.pairing import StandIn, last_round
from glassloop.nodes.state import TURN, StopReason, value


@dataclass
class Turn:
    """Kept in the state as a plain dict, so it survives a resume. New input starts an empty one."""

    # Spent so far
    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    seconds: float = 0
    clock: float = 0
    """When `seconds` was last brought up to date."""
    granted: dict[str, float] = field(default_factory=dict)
    """What a person has added to each limit."""
    recent: list[int] = field(default_factory=list)
    streaks: list[int] = field(default_factory=list)
    retries: int = 0
    """Times that a structured result was asked for again."""

    # The latest step
    replied: Literal["calls", "text"] | None = None
    ready: list[ToolMessage] = field(default_factory=list)
    """Results that are settled without running their calls. The tool node delivers them."""
    correction: str | None = None
    """Why the model must be asked again."""
    approved: list[str] = field(default_factory=list)
    """The ids of the calls that a person has let through."""
    limit: StopReason | None = None
    """The limit that kept the agent from calling the model."""
    blocked: StopReason | None = None
    """The limit that keeps the reply's calls from running."""
    outcome: StopReason | None = None
    """How the turn ends, once no call is open."""
    stopped: bool = False
    """The guard has ended the turn."""

    @classmethod
    def of(cls, state: Any) -> "Turn":
        return cls(**(value(state, TURN) or {}))

    def update(self) -> dict[str, Any]:
        """The write that stores these books. Every checkpoint holds them, so zeros are left out."""
        return {TURN: {key: item for key, item in vars(self).items() if item}}

    def close_step(self) -> None:
        self.replied, self.limit, self.blocked, self.ready, self.approved = None, None, None, [], []

    def count_round(
        self, messages: Sequence[BaseMessage], repeatable: Collection[str]
    ) -> list[ToolMessage]:
        """Enter the tools' round since the latest reply, if there was one, and give its results."""
        replied = self.replied
        self.close_step()
        added_by_a_hook = replied and messages and isinstance(messages[-1], ToolMessage)
        if not (replied == "calls" or added_by_a_hook):
            return []
        calls, results = last_round(messages, skip_text=True)
        if not calls or any(call["name"] in repeatable for call in calls):
            self.recent, self.streaks = [], []
        else:
            new = repeats.fingerprint(calls, results)
            self.recent, self.streaks = repeats.add_round(self.recent, self.streaks, new)
        return results

    def count_time(self, run_started: float, results: Sequence[ToolMessage] = ()) -> None:
        """Add the time since the last count. The pause before a resumed run is left out."""
        now = time.time()
        in_tools = max((r.response_metadata.get(marks.DURATION, 0) for r in results), default=0)
        self.seconds += max(now - max(self.clock, run_started), in_tools)
        self.clock = now

    def left(self, limits: Limits, name: StopReason) -> float:
        """What is left of `max_steps`, `max_tool_calls`, `max_seconds` or `max_total_tokens`."""
        spent = {
            "max_steps": self.steps,
            "max_tool_calls": self.tool_calls,
            "max_seconds": self.seconds,
            "max_total_tokens": self.tokens,
        }
        allowed: float | None = getattr(limits, name)
        return math.inf if allowed is None else allowed + self.granted.get(name, 0) - spent[name]

    def used_up(self, limits: Limits) -> StopReason | None:
        """The limit that forbids another model call, if there is one."""
        if self.left(limits, "max_tool_calls") < 0:  # with exactly none left, it may still answer
            return "max_tool_calls"
        for name in ("max_steps", "max_seconds", "max_total_tokens"):
            if self.left(limits, name) <= 0:
                return name
        if limits.max_repeats and repeats.times_in_a_row(self.streaks) >= limits.max_repeats:
            return "repeating"
        return None

    def stand_in(self, otherwise: StandIn) -> StandIn:
        """The result for a call that will not run: the one that is ready, if there is one."""
        ready = {result.tool_call_id: result for result in self.ready}
        return lambda call: ready.get(call["id"]) or otherwise(call)
