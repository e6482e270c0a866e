"""What the nodes know about the run that they are in. None of it is stored."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from glassloop.base.deadline import Deadline

if TYPE_CHECKING:
    from glassloop.nodes.budget import Share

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
    needs_approval: Callable[[ToolCall], bool] = lambda _: False


@dataclass(frozen=True)
class Run:
    """One `invoke` or `stream`. A turn that is resumed takes several."""

    config: RunnableConfig
    """As the run was given it: for a nested agent, that of the parent's task.

    On a plain `StateGraph`, it is that of the node's own task.
    """
    layout: Layout = field(default_factory=Layout)
    is_compiled: bool = False
    """False on a plain `StateGraph`, where the nodes start and end each turn themselves."""
    started: float = math.inf
    is_answer: bool = True
    """False if the run is known to bring no person's answer to a pause."""
    depth: int = 1
    """How many graphs its nodes are inside."""
    deadline: Deadline = field(default_factory=Deadline)
    errors: list[Exception] = field(default_factory=list)
    """To be raised once the state is stored."""
    budget: "Share | None" = None

    @classmethod
    def of(cls, config: RunnableConfig, name: str | None = None) -> "Run":
        """The run that a node's task belongs to. `name` is the agent's, where the node knows it."""
        run: Run | None = config.get("configurable", {}).get(RUN)
        if run and run.depth == depth_of(config):
            return run if run.is_compiled else replace(run, config=config)
        return cls(config, budget=share_of(config, name))


def depth_of(config: RunnableConfig) -> int:
    parts = config.get("configurable", {}).get("checkpoint_ns", "").split("|")
    return sum(not part.isdecimal() for part in parts if part)


def share_of(config: RunnableConfig, *names: str | None) -> "Share | None":
    """An agent's share in the `Budget` of its config, of the run around it, or of a tool's caller.

    LangGraph passes nothing down to a graph that is given a thread of its own.
    """
    around = var_child_runnable_config.get() or {}
    settings = {**around.get("configurable", {}), **config.get("configurable", {})}
    caller = Deadline.current()
    outer: Any = settings[RUN].budget if RUN in settings else caller and caller.share
    if (budget := settings.get("budget", outer and outer.budget)) is None:
        return None
    from glassloop.nodes.budget import Budget, Share

    if not isinstance(budget, Budget):  # the user's own key
        return None
    # What `as_tool` calls an agent is in the metadata, but so is the name of any agent above.
    given = config.get("metadata", {}).get("lc_agent_name")
    names = (*names[:1], None if outer and given == outer.name else given, *names[1:], "agent")
    return Share(budget, next(filter(None, names)), outer.level + 1 if outer else 0)
