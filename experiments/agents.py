"""What each agent of a workflow did, for a sweep's rows and tables."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from glassloop.experiments.rows import grouped
from glassloop.threads.reading import StoredTurn

COLUMNS = ("agent", "turns", "steps", "most steps", "tokens", "stop reasons")


@dataclass(frozen=True)
class AgentTurn:
    """One turn of one agent, without the agents inside it."""

    agent: str
    """Its name. That of the outermost may be empty."""
    steps: int
    tokens: int
    stop_reason: str | None

    @classmethod
    def of(cls, turn: StoredTurn) -> "AgentTurn":
        return cls(turn.name, turn.step_count, turn.tokens, ending_of(turn))


def ending_of(turn: StoredTurn) -> str | None:
    """The stop reason, or "handed off": such a turn has none, and yet is over."""
    return turn.ending if turn.status == "handed off" else turn.stop_reason


def agents_in(turn: StoredTurn) -> list[StoredTurn]:
    """The turns of all agents that ran in this one. A graph that holds none counts as one."""
    return [inner for _, inner in turn.walk() if inner.is_agent] or [turn]


def label(agent: str) -> str:
    return agent or "(outermost)"


def summaries(turns: Iterable[Any]) -> list[Sequence[object]]:
    """A line under `COLUMNS` for each agent. Steps and tokens are means for a turn."""
    return [
        [
            label(name),
            len(own),
            f"{fmean(turn.steps for turn in own):.1f}",
            max(turn.steps for turn in own),
            f"{fmean(turn.tokens for turn in own):,.0f}",
            _counted(turn.stop_reason or "unfinished" for turn in own),
        ]
        for name, own in grouped(turns, lambda turn: turn.agent).items()
    ]


def _counted(reasons: Iterable[str]) -> str:
    return ", ".join(f"{reason} {count}" for reason, count in Counter(reasons).most_common())
