"""The books of one turn: what it has spent, and what its latest step decided."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage

from glassloop.base import repeats
from glassloop.base.metadata_keys import DURATION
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
    """The calls that a person has let through, each as its id and a digest of the rest."""
    room: int | None = None
    """How many of the reply's calls `max_tool_calls` lets run."""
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
        """The write that stores these books. Every checkpoint holds them, less the defaults."""
        return {TURN: {key: item for key, item in vars(self).items() if item != _EMPTY[key]}}

    def close_step(self) -> None:
        self.replied = self.room = self.limit = self.blocked = None
        self.ready, self.approved = [], []

    def round_in(self, messages: Sequence[Any]) -> tuple[list[ToolCall], list[ToolMessage]]:
        """The calls and results since the latest reply, those that a hook added included."""
        ends_in_result = self.replied and messages and isinstance(messages[-1], ToolMessage)
        if self.replied == "calls" or ends_in_result:
            return last_round(messages, skip_text=True)
        return [], []

    def count_round(
        self, messages: Sequence[BaseMessage], repeatable: Collection[str]
    ) -> list[ToolMessage]:
        """Enter the tools' round since the latest reply, if there was one, and give its results."""
        calls, results = self.round_in(messages)
        self.close_step()
        if not calls:
            return []
        self.tool_calls += len(calls)
        if any(call["name"] in repeatable for call in calls):
            self.recent, self.streaks = [], []
        else:
            new = repeats.fingerprint(calls, results)
            self.recent, self.streaks = repeats.add_round(self.recent, self.streaks, new)
        return results

    def count_time(self, run_started: float, results: Sequence[ToolMessage] = ()) -> None:
        """Add the time since the last count. The pause before a resumed run is left out."""
        now = time.time()
        in_tools = max((r.response_metadata.get(DURATION, 0) for r in results), default=0)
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


_EMPTY = vars(Turn())
