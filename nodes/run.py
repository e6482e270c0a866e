"""What the nodes know about the run that they are in. None of it is stored."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from glassloop.base.deadline import Deadline
from glassloop.base.errors import ToolTimeout
from glassloop.base.io import Io
from glassloop.base.limits import Limits
from glassloop.base.meter import RUN, Meter, depth_of

Logic = Callable[[RunnableConfig, Io], Awaitable[Any]]

GRACE_SECONDS = 0.3
"""For `reliable(model)` to end its own call, with the words so far, before the step is left."""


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

    roles: Roles = field(default_factory=Roles)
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


@dataclass(frozen=True)
class Run:
    """One `invoke` or `stream`. A turn that is resumed takes several."""

    config: RunnableConfig
    """As the run was given it: for a nested agent, that of the parent's task."""
    meter: Meter
    layout: Layout = field(default_factory=Layout)
    is_compiled: bool = False
    """False on a plain `StateGraph`, where the nodes start and end each turn themselves."""
    is_durable: bool = False
    """False on a graph that did not pass `durable`, where each task has a `Run` of its own."""
    depth: int = 1
    """How many graphs its nodes are inside."""
    deadline: Deadline = field(default_factory=Deadline)
    paired: list[BaseMessage] = field(default_factory=list)
    """The start of the thread, in which each call is known to have its result."""
    errors: list[Exception] = field(default_factory=list)
    """To be raised once the state is stored."""

    @classmethod
    def of(
        cls, config: RunnableConfig, name: str | None = None, limits: Limits | None = None
    ) -> "Run":
        """The run that a node's task belongs to, with what the node knows of its agent."""
        run: Run | None = config.get("configurable", {}).get(RUN)
        depth = depth_of(config)
        if not (run and run.depth == depth):
            run = cls(config, Meter(config, name, depth=depth))
            run.meter.own_limits = limits
        run.meter.catch_up(config)
        return run

    @property
    def caller_has_left(self) -> bool:
        """Whether this is an agent inside a call that has run out of time."""
        outer = self.meter.outer
        return self.deadline.passed or bool(outer and outer.aborted() == "max_seconds")

    async def watched(
        self, logic: Logic, config: RunnableConfig, io: Io, *, may_leave: Callable[[], bool]
    ) -> Any:
        """Run code that may wait for a model. It raises `LimitReached` if that is cut short.

        It is left only while `may_leave()`. Sync code then runs on in a thread of its own.
        """
        since = 0.0

        def abort_reason() -> str | None:
            nonlocal since
            if reason := may_leave() and self.meter.aborted():
                since = since or time.monotonic()
            return reason if reason and time.monotonic() > since + GRACE_SECONDS else None

        try:
            return await Deadline(None, abort_reason).run(lambda io: logic(config, io), io)
        except ToolTimeout as error:
            if not since:
                raise
            raise self.meter.stopped(self.meter.aborted() or str(error)) from None
