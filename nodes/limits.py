"""A turn's budget."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from langgraph.errors import GraphRecursionError

from glassloop.base.errors import GlassloopError, UsageError, check_choice
from glassloop.nodes.state import StopReason

OnLimit = Literal["wrap_up", "stop", "raise", "ask"]

DEFAULT_TOOL_TIMEOUT = 300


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

    def __post_init__(self) -> None:
        for name in ("max_steps", "max_tool_calls", "max_total_tokens"):
            _check_count(name, getattr(self, name), least=1)
        _check_count("max_repeats", self.max_repeats, least=2)
        _check_seconds("max_seconds", self.max_seconds)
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

    def __init__(self, message: str, reason: StopReason, state: dict[str, Any]) -> None:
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
