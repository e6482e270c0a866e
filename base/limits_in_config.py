"""`config["configurable"]["limits"]`: which agent they are for, and what a turn keeps of them.

Only objects count there, which no client of a server can send. Anything else is the user's own.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from glassloop.base.limits import NO_LIMITS, Limits
from glassloop.base.spending import AMOUNTS

Choice = Callable[[Limits | None], Limits | None]
"""From the limits that an agent was built with to those that it has in this run."""

_KEPT = (*AMOUNTS, "max_repeats", "on_limit")


def choice_in(setting: Any, agent: str) -> Choice | None:
    """What a `Limits`, a function, or a dict of those by name, has for this agent."""
    if isinstance(setting, Mapping):
        if any(isinstance(setting.get(name), int | float) for name in AMOUNTS):
            warnings.warn(
                'The dict in config["configurable"]["limits"] is ignored. Pass Limits(...) there.',
                stacklevel=1,
            )
        setting = setting.get(agent)
    if isinstance(setting, Limits):
        return lambda _: setting
    return setting if callable(setting) else None


def has_limits(setting: Any) -> bool:
    values = setting.values() if isinstance(setting, Mapping) else [setting]
    return any(isinstance(value, Limits) or callable(value) for value in values)


def to_keep(limits: Limits) -> dict[str, Any]:
    """What a turn stores, for a resume that brings no limits."""
    return {name: getattr(limits, name) for name in _KEPT if getattr(limits, name)}


def with_kept(own: Limits | None, kept: Mapping[str, Any]) -> Limits:
    changes: dict[str, Any] = {name: kept.get(name) for name in _KEPT}
    return replace(own or NO_LIMITS, **changes)
