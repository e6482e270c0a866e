"""What a turn may spend, what it has spent, and the one check between the two."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from langgraph.errors import GraphRecursionError

from glassloop.base.errors import GlassloopError, UsageError, check_choice, unknown

OnLimit = Literal["wrap_up", "stop", "raise", "ask"]

DEFAULT_TOOL_TIMEOUT = 300


@dataclass(frozen=True)
class Spent:
    steps: int = 0
    tool_calls: int = 0
    total_tokens: int = 0
    seconds: float = 0

    def plus(
        self, steps: int = 0, tool_calls: int = 0, total_tokens: int = 0, seconds: float = 0
    ) -> "Spent":
        return Spent(
            self.steps + steps,
            self.tool_calls + tool_calls,
            self.total_tokens + total_tokens,
            self.seconds + seconds,
        )


def left(allowed: Any, limit: str, spent: Spent, granted: Mapping[str, float]) -> float:
    """What is left of a limit such as "max_steps". `allowed` is a `Limits` or a `Budget`."""
    most: float | None = getattr(allowed, limit, None)
    used: float = getattr(spent, limit.removeprefix("max_"))
    return math.inf if most is None else most + granted.get(limit, 0) - used


def used_up(allowed: Any, spent: Spent, granted: Mapping[str, float]) -> str | None:
    """The limit that forbids another model call, if there is one."""
    if left(allowed, "max_tool_calls", spent, granted) < 0:  # with none left, it may still answer
        return "max_tool_calls"
    for limit in ("max_steps", "max_seconds", "max_total_tokens"):
        if left(allowed, limit, spent, granted) <= 0:
            return limit
    return None


def check_amounts(allowed: Any) -> None:
    for name in ("max_steps", "max_tool_calls", "max_total_tokens"):
        _check_count(name, getattr(allowed, name), least=1)
    _check_seconds("max_seconds", allowed.max_seconds)


@dataclass(frozen=True)
class Limits:
    """What one turn may spend, and what happens then. `None` turns a single limit off."""

    max_steps: int | None = 25
    """Model calls, each with the tools that it asks for."""
    max_tool_calls: int | None = None
    max_seconds: float | None = None
    """Checked between steps. Time spent waiting for a person is not counted."""
    max_total_tokens: int | None = None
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
        check_amounts(self)
        _check_count("max_repeats", self.max_repeats, least=2)
        if not (self.stop_when is None or callable(self.stop_when)):
            raise UsageError(f"stop_when is {self.stop_when!r}. Give a function of (state, spent).")
        prompt = self.wrap_up_prompt
        if not (prompt is None or (isinstance(prompt, str) and prompt.strip())):
            raise UsageError(f"wrap_up_prompt is {prompt!r}. Give text, or None for glassloop's.")
        if isinstance(self.tool_timeout, Mapping):
            for tool, seconds in self.tool_timeout.items():
                _check_seconds(f"tool_timeout[{tool!r}]", seconds)
        else:
            _check_seconds("tool_timeout", self.tool_timeout)
        check_choice("on_limit", self.on_limit, get_args(OnLimit))
        names = (self.repeatable,) if isinstance(self.repeatable, str) else tuple(self.repeatable)
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f"repeatable takes the names of tools, as text, not {names!r}.")
        object.__setattr__(self, "repeatable", names)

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
    """A turn reached a limit under `on_limit="raise"`. The thread is valid, and already stored."""

    def __init__(self, message: str, reason: str, state: dict[str, Any]) -> None:
        super().__init__(message)
        self.reason = reason
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.reason, self.state)


def _check_count(name: str, given: object, least: int) -> None:
    if given is not None and (type(given) is bool or not isinstance(given, int) or given < least):
        raise UsageError(
            f"{name} is {given!r}. Give a whole number of at least {least}, or None for no limit."
        )


def _check_seconds(name: str, given: object) -> None:
    is_number = isinstance(given, int | float) and type(given) is not bool
    if given is not None and not (is_number and given > 0):  # type: ignore[operator]
        raise UsageError(f"{name} is {given!r}. Give seconds above 0, or None for no limit.")


DEFAULT_LIMITS = Limits()
