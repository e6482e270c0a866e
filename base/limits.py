"""`Limits`: what one turn may spend, and what happens then."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from langgraph.errors import GraphRecursionError

from glassloop.base.errors import GlassloopError, UsageError, check_choice, unknown
from glassloop.base.spending import AMOUNTS, Allowed, Spent, check_above_zero, check_count

OnLimit = Literal["wrap_up", "stop", "raise", "ask"]

DEFAULT_TOOL_TIMEOUT = 300


@dataclass(frozen=True)
class Limits(Allowed):
    """What one turn may spend, and what happens then. `None` turns a single limit off."""

    max_steps: int | None = 25
    """Model calls, each with the tools that it asks for."""
    max_tool_calls: int | None = None
    max_seconds: float | None = None
    """It cuts short a call that hangs. Time spent waiting for a person is not counted."""
    max_total_tokens: int | None = None
    """Of every model that is called in the turn, but for those of nested agents."""
    max_cost: float | None = field(default=None, kw_only=True)
    """The same in dollars."""
    max_repeats: int | None = 5
    """Times in a row that the same calls, or the same cycle of calls, give the same results."""
    repeatable: Collection[str] = ()
    """Names of tools whose calls never count as repeats."""
    tool_timeout: float | Mapping[str, float | None] | None = DEFAULT_TOOL_TIMEOUT
    """Seconds for each call, or by tool name. A tool that is not named keeps the default."""
    on_limit: OnLimit = "wrap_up"
    stop_when: Callable[[Any, Spent], Any] | None = None
    """`stop_when(state, spent)` gives a `stop_reason` of your own, or None to go on."""
    wrap_up_prompt: str | None = None
    """What the model is told when it is asked for its best answer so far."""

    def __post_init__(self) -> None:
        self.check_amounts()
        check_count("max_repeats", self.max_repeats, least=2)
        if not (self.stop_when is None or callable(self.stop_when)):
            raise UsageError(f"stop_when is {self.stop_when!r}. Give a function of (state, spent).")
        prompt = self.wrap_up_prompt
        if not (prompt is None or (isinstance(prompt, str) and prompt.strip())):
            raise UsageError(f"wrap_up_prompt is {prompt!r}. Give text, or None for glassloop's.")
        if isinstance(self.tool_timeout, Mapping):
            for tool, seconds in self.tool_timeout.items():
                check_above_zero(f"tool_timeout[{tool!r}]", seconds, "seconds")
        else:
            check_above_zero("tool_timeout", self.tool_timeout, "seconds")
        check_choice("on_limit", self.on_limit, get_args(OnLimit))
        names = (self.repeatable,) if isinstance(self.repeatable, str) else tuple(self.repeatable)
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f"repeatable takes the names of tools, as text, not {names!r}.")
        object.__setattr__(self, "repeatable", names)

    def raised_by(self, granted: Mapping[str, float]) -> "Limits":
        """With what a person has granted, which need not be a whole number."""
        raised = copy.copy(self)
        for name in AMOUNTS:
            if name in granted and (amount := getattr(self, name)):
                object.__setattr__(raised, name, amount + granted[name])
        return raised

    def check_names(self, tools: Collection[str]) -> None:
        """Warn of a name that is no tool's. One `Limits` may serve several agents, so no error."""
        timed = self.tool_timeout if isinstance(self.tool_timeout, Mapping) else ()
        for option, names in (("tool_timeout", timed), ("repeatable", self.repeatable)):
            for name in (name for name in names if name not in tools):
                warnings.warn(unknown(f"tool name in {option}", name, [*tools]), stacklevel=4)

    def timeout_for(self, tool: str, *, is_agent: bool = False) -> float | None:
        """An agent has limits of its own, so it times out only when it is named."""
        if isinstance(self.tool_timeout, Mapping):
            return self.tool_timeout.get(tool, None if is_agent else DEFAULT_TOOL_TIMEOUT)
        return None if is_agent else self.tool_timeout


def check_limits(limits: object) -> None:
    if limits is not None and not isinstance(limits, Limits):
        raise UsageError(f"limits must be Limits(max_steps=...) or None, not {limits!r}.")


class LimitReached(GlassloopError, GraphRecursionError):
    """A limit or a `Budget` has stopped the work. `reason` is the `stop_reason`.

    Under `on_limit="raise"`, `state` has the closed thread, which is already stored. It is empty
    where `reliable(model)` raises this in place of asking the model.
    """

    def __init__(self, message: str, reason: str, state: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.state = state or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.reason, self.state)


DEFAULT_LIMITS = Limits()
NO_LIMITS = Limits(max_steps=None, max_repeats=None, tool_timeout=None, on_limit="stop")
