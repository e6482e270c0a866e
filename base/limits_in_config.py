"""`config["configurable"]["limits"]`: which agent they are for, and what a turn keeps of them.

Only objects count there, which no client of a server can send. Anything else is the user's own.
"""

import difflib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.errors import UsageError
from glassloop.base.limits import NO_LIMITS, Limits
from glassloop.base.spending import AMOUNTS
from glassloop.base.upstream.loops import loop_of, unbound

Choice = Callable[[Limits | None], Limits | None]
"""From the limits that an agent was built with to those that it has in this run."""

AGENT_NAMES: set[str] = set()
"""All that were given in this process. Any tool may run an agent, so no graph can list its own."""

_KEPT = (*AMOUNTS, "max_repeats", "on_limit")
"""Stored unless they are off."""
_KEPT_SETTINGS = ("repeatable", "tool_timeout", "wrap_up_prompt")
"""Always stored. A turn of an earlier release lacks them, and takes the agent's own."""


def if_limits(setting: Any) -> Any:
    """The setting if it is a `Limits`, a function, or a dict of those by name. Otherwise None."""
    by_name = setting if isinstance(setting, Mapping) else {"": setting}
    if any(isinstance(value, Limits) or callable(value) for value in by_name.values()):
        return setting
    if any(isinstance(by_name.get(name), int | float) for name in AMOUNTS):
        warnings.warn(
            'The dict in config["configurable"]["limits"] is ignored. Pass Limits(...) there.',
            stacklevel=1,
        )
    return None


def choice_in(setting: Any, agent: str) -> Choice | None:
    own = setting.get(agent) if isinstance(setting, Mapping) else setting
    if isinstance(own, Limits):
        return lambda _: own
    return own if callable(own) else None


def check_names(setting: Any, agent: str, config: RunnableConfig, graph: Any = None) -> None:
    """Refuse `Limits` for a name that no agent has, since they would bind nothing."""
    if unknown := _by_name(setting).keys() - AGENT_NAMES - {agent}:
        nodes = {*_node_names(graph)}
        while loop := loop_of(config):
            nodes, config = nodes | {*_node_names(loop)}, loop.config
        if name := min(unknown - nodes, default=None, key=str):
            nearest = difflib.get_close_matches(str(name), [*AGENT_NAMES, *nodes, agent], n=1)
            guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise UsageError(
                f"The config has limits for {name!r}, but no agent has that name.{guess} "
                f"Build the agent before the run, with name={name!r}."
            )


def _node_names(graph: Any) -> Iterator[str]:
    """Those that an agent with no name of its own may go by."""
    for name, node in graph.nodes.items() if graph else ():
        is_named = any(inner.name in AGENT_NAMES for inner in node.subgraphs)
        if not (is_named or hasattr(unbound(node.bound), "loop_role")):
            yield name
        for inner in node.subgraphs:
            yield from _node_names(inner)


def _by_name(setting: Any) -> dict[str, Limits]:
    named = setting.items() if isinstance(setting, Mapping) else ()
    return {name: limits for name, limits in named if isinstance(limits, Limits)}


# What a turn stores, for a resume that brings no limits


def to_keep(own: Limits | None, setting: Any) -> dict[str, Any]:
    """The keys of `_turn` for the limits of this agent, and for those of the agents inside it."""
    inside = {name: _amounts(limits) for name, limits in _by_name(setting).items()}
    kept = {"limits": own and _amounts(own), "limits_by_name": inside}
    return {key: amounts for key, amounts in kept.items() if amounts}


def kept_choice(turn: Mapping[str, Any]) -> Choice | None:
    return partial(_with_amounts, turn["limits"]) if "limits" in turn else None


def kept_setting(turn: Mapping[str, Any]) -> dict[str, Choice] | None:
    kept = turn.get("limits_by_name", {}).items()
    return {name: partial(_with_amounts, amounts) for name, amounts in kept} or None


def _amounts(limits: Limits) -> dict[str, Any]:
    timeout = limits.tool_timeout
    return {
        **{name: getattr(limits, name) for name in _KEPT if getattr(limits, name)},
        "repeatable": list(limits.repeatable),
        "tool_timeout": dict(timeout) if isinstance(timeout, Mapping) else timeout,
        "wrap_up_prompt": limits.wrap_up_prompt,
    }


def _with_amounts(amounts: Mapping[str, Any], own: Limits | None) -> Limits:
    changes: dict[str, Any] = {name: amounts.get(name) for name in _KEPT}
    changes |= {name: amounts[name] for name in _KEPT_SETTINGS if name in amounts}
    return replace(own or NO_LIMITS, **changes)
