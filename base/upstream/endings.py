"""How a run ends: what a task can find out about that, and letting it finish its step."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import SCHEDULED
from langgraph.runtime import RunControl

from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.loops import loop_of

with private_names_of("langgraph"):
    from langgraph._internal._constants import CONFIG_KEY_RUNTIME

_LEFT = "676c6173-736c-4f6f-8070-6c6566746f76"
"""The id of no task. A store replaces what it has in `SCHEDULED`, which LangGraph never reads."""


def is_ending(loop: Any) -> bool:
    """Whether a run has ended, or only waits for its tasks so that it can."""
    return not loop.stack._exit_callbacks


def waits_after_ctrl_c(config: RunnableConfig) -> bool:
    """Ctrl-C reaches only the main thread, where LangGraph then waits for the other threads."""
    if not ((loop := loop_of(config)) and is_ending(loop)):
        return False
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # a tuple before Python 3.12
    return isinstance(error, KeyboardInterrupt)


def is_in_step(loop: Any, step: int) -> bool:
    return loop is not None and loop.step == step and not is_ending(loop)


def left_by_last_run(config: RunnableConfig, to_leave: Callable[[], Any]) -> Any:
    """What the last run left in this superstep. This one leaves `to_leave()` if it stops in one."""
    loop = loop_of(config)

    def leave() -> None:
        if loop.status != "done" and (
            (value := to_leave()) or left_in(loop.checkpoint_pending_writes)
        ):
            loop.put_writes(_LEFT, [(SCHEDULED, value)])

    if not loop or is_ending(loop):
        return None
    loop.stack.callback(leave)
    return left_in(loop.checkpoint_pending_writes)


def left_in(pending_writes: Iterable[Any]) -> Any:
    return next((write[2] for write in pending_writes if write[0] == _LEFT), None)


def keep_late_writes(loop: Any) -> None:
    """A sync run that fails waits for its other tasks, but can shut its pool before their writes.

    The task's own thread then makes the write, and the pool's shutdown waits for that thread.
    """
    pool = getattr(loop.submit.__self__, "executor", None)  # an async run has none
    if pool and "submit" not in vars(pool):
        pool.submit = partial(_submit_or_run, pool.submit)


def _submit_or_run(submit: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with suppress(RuntimeError):
        return submit(function, *args, **kwargs)
    done: Future[Any] = Future()
    done.set_result(function(*args, **kwargs))
    return done


class OwnControl(RunControl):
    """Lets us drain one run. The control that it was given may be shared with other runs."""

    def __init__(self, given: RunControl | None, config: RunnableConfig) -> None:
        runtime = config["configurable"].get(CONFIG_KEY_RUNTIME)
        self._given: RunControl = given or getattr(runtime, "control", None) or RunControl()
        self.own_reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        self._given.request_drain(reason)

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self.own_reason or self._given.drain_reason
