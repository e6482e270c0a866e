"""The seam through which an experiment steps in for models, tools and limits."""

from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolCall


class StandIn:
    """This one leaves everything as it is."""

    def caller(self, real: Any) -> Any:
        """What an agent asks in place of its `ModelCaller`."""
        return real

    def result(self, call: ToolCall, tool: Any) -> Any:
        """What a tool would have returned, or None if it is to run. `tool` may be None."""

    def output(self) -> Any:
        """What a node that replaces the agent node would have returned, or None if it is to run."""

    def limits(self, name: str | None, given: Any) -> Any:
        """The `Limits` of an agent that is being built."""
        return given


STAND_IN: ContextVar[StandIn | None] = ContextVar("glassloop_stand_in", default=None)
"""Set for all that runs within a replay or a sweep, nested agents too. It is None otherwise."""
