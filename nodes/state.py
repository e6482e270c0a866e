"""The state that the loop's nodes share."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.graph import add_messages
from langgraph.managed import RemainingSteps
from pydantic import BaseModel
from typing_extensions import TypedDict

from glassloop.nodes.turn import TURN as TURN
from glassloop.nodes.turn import booked, latest

StopReason = Literal[
    "done",
    "return_direct",
    "max_steps",
    "max_tool_calls",
    "max_seconds",
    "max_total_tokens",
    "repeating",
    "recursion_limit",
    "bad_output",
    "truncated",
    "refused",
    "budget",
    "cancelled",
    "stopped",
]
"""The reasons that glassloop gives. `stop_when` and your own nodes may give any other."""


class AgentState(TypedDict):
    """The agent's state. Subclass it, or any other `TypedDict`, to add keys."""

    messages: Annotated[list[AnyMessage], add_messages]
    step_count: NotRequired[Annotated[int, latest]]
    """The steps of this turn so far. A step is one model call and the tools that it asks for."""
    stop_reason: NotRequired[Annotated[str | None, latest]]
    """Why the turn ended; None until it has."""
    remaining_steps: NotRequired[RemainingSteps]
    """The supersteps left under LangGraph's `recursion_limit`."""
    _turn: NotRequired[Annotated[dict[str, Any], booked]]
    """The loop's own books: see `Turn`."""


def has_attributes(schema: Any) -> bool:
    """Whether a state of this schema is an object rather than a dict."""
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    return is_model or dataclasses.is_dataclass(schema)


def view(state: Mapping[str, Any], schema: Any) -> Any:
    """The state in the form that the user's functions expect."""
    if not has_attributes(schema):
        return state
    keys = getattr(schema, "model_fields", None) or schema.__dataclass_fields__
    return schema(**{key: state[key] for key in keys if key in state})
