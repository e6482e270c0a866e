"""One budget for all the agents of a workflow."""

import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.errors import GraphInterrupt

from glassloop.base.deadline import Deadline
from glassloop.base.errors import ToolTimeout
from glassloop.base.io import Io
from glassloop.base.notices import why
from glassloop.models.reliable import Reply
from glassloop.nodes.limits import Spent, check_amounts, left, used_up

T = TypeVar("T")
Logic = Callable[[RunnableConfig, Io], Awaitable[T]]


class Budget:
    """What all the agents of a run may spend together: `config["configurable"]["budget"]`.

    `max_seconds` is a deadline, counted from the first step that an agent takes.
    """

    def __init__(
        self,
        max_steps: int | None = None,
        max_tool_calls: int | None = None,
        max_total_tokens: int | None = None,
        max_seconds: float | None = None,
    ) -> None:
        self.max_steps, self.max_tool_calls = max_steps, max_tool_calls
        self.max_total_tokens, self.max_seconds = max_total_tokens, max_seconds
        check_amounts(self)
        self.spent = Spent()
        """All agents together. Its seconds run from the first step to the latest."""
        self.by_agent: Mapping[str, Spent] = {}
        """By name. An agent's seconds are those of its model calls and its tool calls."""
        self._lock = threading.RLock()
        self._started: float | None = None
        self._is_cancelled = False
        self._calls_refused = 0
        self._levels_wrapped_up: set[int] = set()

    def cancel(self) -> None:
        """End every agent's turn as `cancelled`. Any thread may call this."""
        self._is_cancelled = True

    def __repr__(self) -> str:
        given = (f"{key}={item}" for key, item in vars(self).items() if key[:4] == "max_" and item)
        return f"Budget({', '.join(given)})"


@dataclass(frozen=True)
class Share:
    """One agent's use of a budget. `level` is how many agents it runs inside."""

    budget: Budget
    name: str
    level: int

    def used_up(self) -> str | None:
        """The `stop_reason`, if no step may start."""
        if self.budget._is_cancelled:
            return "cancelled"
        return "budget" if used_up(self.budget, self._spent(), {}) else None

    def is_off(self) -> str | None:
        """Why even a call that is under way is given up, if it is."""
        if self.budget._is_cancelled:
            return why("cancelled")
        return why("budget") if self.seconds_left() <= 0 else None

    def seconds_left(self) -> float:
        return left(self.budget, "max_seconds", self._spent(), {})

    def spend(self, **amounts: Any) -> None:
        budget = self.budget
        with budget._lock:
            budget._started = budget._started or time.monotonic()
            budget.spent = replace(budget.spent.plus(**amounts), seconds=self._spent().seconds)
            own = budget.by_agent.get(self.name, Spent()).plus(**amounts)
            budget.by_agent = {**budget.by_agent, self.name: own}

    def take_step(self) -> str | None:
        """Count a step that is about to start, or give the `stop_reason` that forbids it."""
        with self.budget._lock:
            reason = self.used_up()
            self.spend(steps=0 if reason else 1)
            return reason

    def take_tool_call(self) -> str | None:
        """Count a tool call that is about to start, or say why it must not."""
        with self.budget._lock:
            if left(self.budget, "max_tool_calls", self._spent(), {}) <= 0:
                self.budget._calls_refused += 1
                return why("budget")
            if not (off := self.is_off()):
                self.spend(tool_calls=1)
            return off

    @contextmanager
    def unless_paused(self, tool_calls: int) -> Iterator[None]:
        """Calls that pause are counted when they run again, so they are taken back here."""
        try:
            yield
        except GraphInterrupt:
            self.spend(tool_calls=-tool_calls)
            raise

    def take_wrap_up(self, steps: int) -> bool:
        """Past the budget, one agent on each level may wrap up, if it has begun its turn."""
        with self.budget._lock:
            if not self.used_up():
                return True
            if self.is_off() or not steps or self.level in self.budget._levels_wrapped_up:
                return False
            self.budget._levels_wrapped_up.add(self.level)
            return True

    async def call_model(self, ask: Logic[Reply], config: RunnableConfig, io: Io) -> Reply | None:
        """Count a model call. None if the deadline, or `cancel`, cuts it short."""
        started, reply = time.monotonic(), None
        try:
            reply = await _Brake(self, is_asking=True).run(ask, config, io)
            return reply
        finally:
            tokens = reply.tokens if reply else 0
            self.spend(total_tokens=tokens, seconds=time.monotonic() - started)

    async def call_hook(self, hook: Logic[Any], config: RunnableConfig, io: Io) -> Any:
        """A hook that asks a model is cut short as we are. Any other may redact, and so runs."""
        self.spend()  # which starts the clock
        brake = _Brake(self, is_asking=False)
        update = await brake.run(hook, config, io)
        return None if brake.is_off() else update  # it may have caught the error

    def _spent(self) -> Spent:
        """As of now, and with the calls that were refused."""
        spent, now = self.budget.spent.plus(tool_calls=self.budget._calls_refused), time.monotonic()
        return replace(spent, seconds=now - (self.budget._started or now))


class _Brake(BaseCallbackHandler):
    """Gives up code that waits for a model. Should that run on, it cannot ask again."""

    raise_error = run_inline = True

    def __init__(self, share: Share, *, is_asking: bool) -> None:
        self._share, self._is_asking = share, is_asking

    def is_off(self) -> str | None:
        return self._share.is_off() if self._is_asking else None

    async def run(self, logic: Logic[T], config: RunnableConfig, io: Io) -> T | None:
        config = merge_configs(config, {"callbacks": [self]})

        async def braked(io: Io) -> T:
            var_child_runnable_config.set(config)  # in a context of its own
            return await logic(config, io)

        try:
            return cast(T, await Deadline(None, self.is_off).run(braked, io))
        except ToolTimeout:
            return None

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._is_asking = True
        if reason := self.is_off():
            raise ToolTimeout(reason)
