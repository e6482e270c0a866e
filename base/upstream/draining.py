"""Letting a run finish its step, and start no other."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import RunControl

from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.endings import is_ending

with private_names_of("langgraph"):
    from langgraph._internal._constants import CONFIG_KEY_RUNTIME


def is_in_step(loop: Any, step: int) -> bool:
    return loop is not None and loop.step == step and not is_ending(loop)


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
