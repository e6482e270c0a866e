"""What the nodes know about the run that they are in. None of it is stored."""

import math
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

RUN = "__glassloop_run"  # LangGraph keeps keys that start with "__" out of checkpoints


@dataclass(frozen=True)
class Roles:
    """The names of the loop's own nodes. None where the graph has no such node."""

    agent: str | None = None
    tools: str | None = None
    guard: str | None = None
    approval: str | None = None


@dataclass(frozen=True)
class Layout:
    """Facts about the compiled graph. The defaults describe the plain loop."""

    supersteps_for_model: int = 2
    """The least `remaining_steps` at which a model call can still end cleanly."""
    supersteps_for_tools: int = 4
    """The same for a round of tools."""
    supersteps_for_turn: int = 0
    """Enough for all of `max_steps`. LangGraph's default limit is raised to this."""
    can_rewrite: bool = True
    """Whether the reducer of `messages` understands `RemoveMessage`."""
    state_schema: Any = None
    """The user's schema, for handing the state to their functions."""
    roles: Roles = Roles()


@dataclass
class Deadline:
    """Until when a tool's caller wants its result. An agent inside the tool stops there."""

    at: float = math.inf
    outer: "Deadline | None" = None

    def give_up(self) -> None:
        self.at = -math.inf

    def release(self) -> None:
        """The call has ended in time. What it left running in the background is on its own."""
        if self.at != -math.inf:
            self.at, self.outer = math.inf, None

    @property
    def run_has_ended(self) -> bool:
        return self.outer is not None and self.outer.at == -math.inf

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.at or (self.outer is not None and self.outer.passed)


CALLERS_DEADLINE: ContextVar[Deadline | None] = ContextVar("glassloop_deadline", default=None)


@dataclass
class Run:
    """One `invoke` or `stream`. A turn that is resumed takes several."""

    layout: Layout = Layout()
    started: float = math.inf
    is_answer: bool = True
    """False if the run is known to bring no person's answer to a pause."""
    deadline: Deadline = field(default_factory=lambda: Deadline(outer=CALLERS_DEADLINE.get()))
    errors: list[Exception] | None = None
    """To be raised once the state is stored. None where no compiled agent is there to do that."""

    @classmethod
    def of(cls, config: RunnableConfig) -> "Run":
        run: Run | None = config.get("configurable", {}).get(RUN)
        return run or cls()
