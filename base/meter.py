"""The meter of one run: it counts what is spent, and tells the gates whether they may go on.

Each run has one. It holds the run to its `Limits` and to the `Budget` that it shares, and knows
the meter of the run around it, whose deadline and `cancel()` reach it too.
"""

import math
import threading
import time
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt

from glassloop.base.alarm import ring
from glassloop.base.budget import Budget
from glassloop.base.counter import UsageCallback, with_callback
from glassloop.base.frozen import replace
from glassloop.base.limits import NO_LIMITS, LimitReached, Limits
from glassloop.base.limits_in_config import (
    Choice,
    choice_in,
    if_limits,
    kept_choice,
    kept_setting,
    to_keep,
)
from glassloop.base.notices import stop_notice, why
from glassloop.base.spending import Spent
from glassloop.base.tally import COUNT, TURN, Tally
from glassloop.base.upstream.tasks import channels_of, read_state, write_state
from glassloop.base.usage import Usage, no_price

RUN = "__glassloop_run"  # LangGraph keeps keys that start with "__" out of checkpoints


@dataclass
class Work:
    """What the code in this context does for a meter: a "step", a "hook" or a "tool"."""

    meter: "Meter"
    kind: str
    has_asked: bool = False
    is_watched: bool = False
    """True in a hook, and in what runs on after the turn has given it up."""
    tokens: int = 0


_WORK: ContextVar[Work | None] = ContextVar("glassloop_work", default=None)


class Meter:
    def __init__(
        self, config: RunnableConfig, *names: str | None, depth: int | None = None
    ) -> None:
        """For a run with this config, whose nodes are `depth` graphs deep.

        `names` are what the agent may be called: its own name first.
        """
        self.outer = outer = _meter_around(config)
        self.level: int = outer.level + 1 if outer else 0
        # What `as_tool` calls an agent is in the metadata, but so is the name of any agent above.
        called = config.get("metadata", {}).get("lc_agent_name")
        names = (*names[:1], None if outer and called == outer.name else called, *names[1:])
        self.name: str = next(filter(None, names), "agent")
        self.budget: Budget | None = _budget_in(config) or (outer.budget if outer else None)
        self.setting: Any = if_limits(_setting(config, "limits"))
        """The limits that this run was given, for itself or by name."""
        self._given: Choice | None = choice_in(self.setting, self.name)
        if outer and (self.setting is None or self.setting is outer.setting):
            outer.catch_up(config)
            self.setting = outer.setting or kept_setting(outer.tally.stored)
            if isinstance(self.setting, Mapping):
                self._given = choice_in(self.setting, self.name)
            else:
                is_outermost_agent = outer.is_workflow and not outer._work("tool")
                self._given = outer._choice if is_outermost_agent else None
        self.has_turn = True
        """False for that of a lone model call, outside any run or under a `Budget` of its own."""
        self.is_durable = False
        """Whether it lasts for the run. On any other graph, each task has a meter of its own."""
        self.own_limits: Limits | None = None
        """Those that the agent was built with."""
        self.counts_steps = True
        """False where an `AgentNode` keeps the turn's counts of steps and tool calls."""
        self.is_workflow: bool = False
        """True of a graph that is no agent, and so passes the config's `Limits` on to its nodes."""
        self.is_stoppable: bool = bool(outer and outer.is_stoppable)
        """Whether anyone is in a position to call `cancel`."""
        self.may_wrap_up = True
        """False once a node was denied its model: what it would have checked is unchecked."""
        self.counter = UsageCallback(self)
        self.tally: Tally = Tally()
        self._lock, self._depth, self._superstep = threading.RLock(), depth, -math.inf
        self._is_cancelled, self._wrap_up_until = False, 0.0

    @classmethod
    def of(cls, config: RunnableConfig | None = None) -> "Meter":
        """That of the run which this code is in. Outside any run, one for the config's `Budget`."""
        config = config or var_child_runnable_config.get() or {}
        meter, budget = _meter_around(config), _budget_in(config)
        if meter is None or budget not in (None, meter.budget):
            meter = cls(config, None, config.get("metadata", {}).get("langgraph_node"))
            meter.has_turn = False
        meter.catch_up(config)
        return meter

    def cancel(self) -> None:
        """End this run's turn, and those of the agents in it, as `cancelled`. From any thread."""
        self._is_cancelled = True
        ring()

    # What is allowed

    def limits_for(self, own: Limits | None) -> Limits | None:
        """The `Limits` in force for a node that was built with `own`, with a person's grants."""
        stored = self.tally.stored
        if not (self._given or "limits" in stored or "granted" in stored):
            return own
        own = choice(own) if (choice := self._choice) else own
        return own.raised_by(stored["granted"]) if own and "granted" in stored else own

    @property
    def _choice(self) -> Choice | None:
        return (self._given or kept_choice(self.tally.stored)) if self.has_turn else None

    @property
    def drops_limits(self) -> bool:
        """Whether the config has `Limits`, and there is no turn for them to bind."""
        return bool(self._given) and not (self.has_turn or self.outer)

    @property
    def limits(self) -> Limits:
        return self.limits_for(self.own_limits) or NO_LIMITS

    @property
    def repeatable(self) -> Collection[str]:
        return self.limits.repeatable

    @property
    def caps_cost(self) -> bool:
        return bool(self.limits.max_cost or (self.budget and self.budget.max_cost))

    @property
    def needs_usage(self) -> bool:
        """Whether a cap depends on each call's tokens, so that a stream must be asked for them."""
        shared = self.budget and self.budget.max_total_tokens
        return bool(self.limits.max_total_tokens or shared or self.caps_cost)

    @property
    def has_deadline(self) -> bool:
        """A `Budget` is taken as one, since it can be cancelled at any time."""
        return bool(self.budget) or self._own_seconds() < math.inf

    @property
    def can_abort(self) -> bool:
        """Whether a call under way has to watch `abort_reason`."""
        return self.is_stoppable or self.has_deadline

    def seconds_left(self) -> float:
        """Until the nearest deadline: this turn's, the budget's, or that of a turn around it."""
        return min(self._own_seconds(), self.budget.seconds_left() if self.budget else math.inf)

    def _own_seconds(self) -> float:
        left = self.outer._own_seconds() if self.outer else math.inf
        if self._wrap_up_until:
            return min(left, self._wrap_up_until - time.monotonic())
        limits = self.limits
        return min(left, limits.left("max_seconds", self.spent)) if limits.max_seconds else left

    # Whether to go on. Each of these gives a `stop_reason`, or None for yes.

    def aborted(self) -> str | None:
        """What ends even a call that is under way."""
        if self._was_cancelled():
            return "cancelled"
        if self.budget and self.budget.seconds_left() <= 0:
            return "budget"
        return "max_seconds" if self._own_seconds() <= 0 else None

    def abort_reason(self) -> str | None:
        """The same in words, as a `Deadline` takes it."""
        return (reason := self.aborted()) and why(reason)

    def stop_reason(self, spent: Spent) -> str | None:
        """What forbids another model call to a turn that has spent this much."""
        if self._was_cancelled():
            return "cancelled"
        if self.budget and self.budget.is_used_up():
            return "max_cost" if self.unpriced else "budget"
        return self.limits.used_up(spent) or self.aborted()

    def admit(self, *, is_step: bool) -> str | None:
        """Ask before each request to a model. A step, which is one that offers tools, is counted.

        Within a step that an `AgentNode` or its guard has begun, the answer stays yes.
        """
        if self._work("step"):
            return self.aborted()
        with self._lock:
            if is_step and self.counts_steps and not self._work("tool"):
                return self.stop_reason(self.spent) or self.take_step()
            return self.stop_reason(_but_for_steps(self.spent))

    def overspent(self) -> str | None:
        """Whether the tokens or the money are gone, which no number of steps would use up."""
        if self.budget and self.budget.used_up(_but_for_steps(self.budget.spent)):
            return "budget"
        return self.limits.used_up(_but_for_steps(self.spent))

    def take_step(self) -> str | None:
        if self.budget and not self.budget.take_step(self.name):
            return "budget"
        if self.counts_steps:
            self.tally.add(Spent(steps=1))
        return None

    def take_tool_call(self, own: Limits | None = None) -> str | None:
        """Count a tool call that is about to start, or say in words why it must not."""
        if reason := self.abort_reason():
            return reason
        if not (self.is_durable or "steps" in self.tally.stored):
            _warn_of_caps(self.limits_for(own) or NO_LIMITS)
        with self._lock:
            if self.counts_steps:
                self.tally.add(Spent(tool_calls=1))
                if (self.limits_for(own) or NO_LIMITS).left("max_tool_calls", self.spent) < 0:
                    return why("max_tool_calls")
        return why("budget") if self.budget and not self.budget.take_tool_call(self.name) else None

    def count_tool_calls(self, count: int) -> None:
        """Those that count for the turn without starting now, and so cost the budget nothing."""
        self.tally.add(Spent(tool_calls=count * self.counts_steps))

    def take_wrap_up(self, seconds: float) -> bool:
        """Whether the guard may ask for a last answer. If so, the turn has that long for it."""
        self._wrap_up_until = time.monotonic() + seconds
        if self.aborted() or self.unpriced or not self.may_wrap_up:
            return False
        return not self.budget or self.budget.take_wrap_up(self.level)

    def notice(self, reason: str, name: str | None = None) -> AIMessage:
        """The plain message that ends the turn in place of an answer."""
        notice = stop_notice(reason, name)
        notice.content = f"{notice.content} {self.advice(reason)}".strip()
        return notice

    def stopped(self, reason: str) -> LimitReached:
        """The error for code that asks a model and may not."""
        words = f"The model was not asked: {why(reason)} ({reason}). {self.advice(reason)}"
        return LimitReached(words.strip(), reason)

    def advice(self, reason: str) -> str:
        return no_price(self.unpriced) if reason == "max_cost" and self.unpriced else ""

    @property
    def unpriced(self) -> str | None:
        """The model that a cap on cost has met and cannot count."""
        shared = self.budget and self.budget.max_cost and self.budget.spent.unpriced
        return shared or (self.limits.max_cost and self.spent.unpriced) or None

    # Counting

    @property
    def spent(self) -> Spent:
        """By the turn, as of now."""
        return self.tally.spent

    def counting(self, config: RunnableConfig) -> RunnableConfig:
        """The config, such that the models that are called with it count here."""
        return with_callback(config, self.counter)

    def count_call(self, usage: Usage) -> None:
        """The price list is slow to load, so it is asked only if something may read the cost."""
        self.catch_up(var_child_runnable_config.get() or {})
        limits_unseen = not self.is_durable and self._work("tool")  # they are the agent node's
        wants_cost = self.budget or self.limits.max_cost or self.limits.stop_when or limits_unseen
        usage = usage.priced() if wants_cost else usage
        unpriced = (usage.model or "unknown") if wants_cost and usage.cost is None else None
        spent = Spent(
            total_tokens=usage.total_tokens,
            cost=usage.cost or 0,
            is_estimate=usage.is_estimate,
            unpriced=unpriced,
        )
        self.tally.add(spent, usage)
        if work := self._work("step"):
            with self._lock:
                work.tokens += usage.total_tokens
        if self.budget:
            self.budget.count(self.name, spent)
        if self.outer and not self.has_turn:
            self.outer.count_call(usage)

    @contextmanager
    def working(self, kind: str, tool_calls: int = 0) -> Iterator[Work]:
        """Around a step, a hook or tool calls. Calls that pause are counted when they run again."""
        work = Work(self, kind, is_watched=kind == "hook")
        started, token = time.monotonic(), _WORK.set(work)
        try:
            yield work
            if kind == "tool" and not self.is_durable:  # where no `store` follows the task
                _write(self.tally.take_calls(), var_child_runnable_config.get() or {})
        except GraphInterrupt:
            self.tally.add(Spent(tool_calls=-tool_calls * self.counts_steps))
            if self.budget:
                self.budget.count(self.name, Spent(tool_calls=-tool_calls))
            raise
        finally:
            _WORK.reset(token)
            work.is_watched = bool(self.aborted())
            if self.budget and kind != "hook":
                self.budget.count(self.name, Spent(seconds=time.monotonic() - started))

    def check_wanted(self) -> None:
        """Code that has been given up on may run on in its thread, but not go on asking."""
        if work := self._work("step", "hook", "tool"):
            work.has_asked = True
            if work.is_watched and (reason := self.aborted()):
                raise self.stopped(reason)

    def _work(self, *kinds: str) -> Work | None:
        work = _WORK.get()
        return work if work and work.meter is self and work.kind in kinds else None

    def _was_cancelled(self) -> bool:
        is_cancelled = self._is_cancelled or bool(self.budget and self.budget.is_cancelled)
        return is_cancelled or bool(self.outer and self.outer._was_cancelled())

    # Storing

    def catch_up(self, config: RunnableConfig) -> None:
        """Read the turn's totals once in each superstep, through any of the run's own tasks."""
        superstep = config.get("metadata", {}).get("langgraph_step", -math.inf)
        if superstep > self._superstep and self._is_own_task(config):
            with self._lock:
                if superstep > self._superstep:
                    if self.is_durable and self._superstep == -math.inf:
                        self.tally.outlast_the_run(config)
                    state = read_state(config, [TURN], own_writes=True)
                    self.tally.start_from(state.get(TURN) or {})
                    self._superstep = superstep

    def _is_own_task(self, config: RunnableConfig) -> bool:
        """A graph that runs on a thread of its own is as deep as ours, but lacks our run."""
        run = config.get("configurable", {}).get(RUN)
        is_ours = run and run.meter is self if self.is_durable else self._superstep == -math.inf
        return bool(is_ours) and depth_of(config) == self._depth

    def take_count(self) -> dict[str, Any]:
        """What a task adds to the stored totals, as base/tally.py describes it."""
        if self.needs_usage and self.aborted():
            self.counter.end_all()
        limits = self.limits
        count = self.tally.take_count(with_seconds=bool(limits.max_seconds or limits.stop_when))
        if not (self._given or self.setting):
            return count
        kept = to_keep(self._given(self.own_limits) if self._given else None, self.setting)
        return count | {key: kept[key] for key in kept if kept[key] != self.tally.stored.get(key)}

    def store(self, config: RunnableConfig) -> None:
        """At the end of each of the run's tasks."""
        if TURN in channels_of(config):
            _write(self.take_count(), config)


def _write(count: Mapping[str, Any], config: RunnableConfig) -> None:
    if count and TURN in channels_of(config):
        write_state(config, {TURN: {COUNT: count}})


def _warn_of_caps(limits: Limits) -> None:
    for cap in ("max_total_tokens", "max_cost", "max_seconds"):
        if getattr(limits, cap):
            advice = "Run durable(graph), with reliable(model) in your agent node."
            warnings.warn(f"A ToolsNode alone cannot keep {cap}. {advice}", stacklevel=1)


def _but_for_steps(spent: Spent) -> Spent:
    return replace(spent, steps=0, tool_calls=0)


def depth_of(config: RunnableConfig) -> int:
    """How many graphs a task is inside."""
    parts: list[str] = config.get("configurable", {}).get("checkpoint_ns", "").split("|")
    return len(parts) - parts.count("") - sum(map(str.isdecimal, parts))


def _setting(config: RunnableConfig, key: str) -> Any:
    """LangGraph passes nothing down to a graph that is given a thread of its own, but we do."""
    settings = config.get("configurable", {})
    if key not in settings:
        settings = (var_child_runnable_config.get() or {}).get("configurable", {})
    return settings.get(key)


def _budget_in(config: RunnableConfig) -> Budget | None:
    budget = _setting(config, "budget")
    return budget if isinstance(budget, Budget) else None  # anything else is the user's own


def _meter_around(config: RunnableConfig) -> Meter | None:
    """The innermost that the config or the context knows of."""
    run, work = _setting(config, RUN), _WORK.get()
    if run and not (work and work.meter.level > run.meter.level):
        return cast(Meter, run.meter)
    return work.meter if work else None


class _CounterInContext:
    """Adds the counter to a model that is given callbacks of its own, or is in no agent's run."""

    def get(self) -> UsageCallback | None:
        if meter := _meter_around({}):
            return meter.counter
        return Meter.of().counter if _budget_in({}) else None


register_configure_hook(cast(Any, _CounterInContext()), inheritable=False)
