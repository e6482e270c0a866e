"""The seam through which an experiment steps in for models and tools."""

from contextvars import ContextVar
from typing import Any

from langchain_core.messages import HumanMessage, ToolCall
from langchain_core.runnables import RunnableConfig


class StandIn:
    """This one leaves everything as it is."""

    def graph(self, real: Any) -> Any:
        """What runs in place of an agent that is nested in the experiment's graph."""
        return real

    def caller(self, real: Any) -> Any:
        """What an agent asks in place of its `ModelCaller`."""
        return real

    def result(self, call: ToolCall, tool: Any, is_wrapped: bool) -> Any:
        """What a tool would have returned, or None if it is to run. `tool` may be None.

        The call `is_wrapped` if code of the user's own could change it before its tool sees it.
        """

    def steered(self, config: RunnableConfig, *, is_leaving: bool = False) -> HumanMessage | None:
        """What a person sent into the turn: for this visit to the agent, or else for the next."""
        return None

    def output(self) -> Any:
        """What a node that replaces the agent node would have returned, or None if it is to run."""


STAND_IN: ContextVar[StandIn | None] = ContextVar("glassloop_stand_in", default=None)
"""Set for all that runs within a replay or a sweep, nested agents too. It is None otherwise."""
