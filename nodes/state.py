"""The state that the loop's nodes share."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, get_args

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.graph import add_messages
from langgraph.managed import RemainingSteps
from pydantic import BaseModel
from typing_extensions import TypedDict

from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import channels_of, read_state
from glassloop.nodes.turn import latest, merge_turn, value

StopReason = Literal[
    "done",
    "return_direct",
    "max_steps",
    "max_tool_calls",
    "max_seconds",
    "max_total_tokens",
    "max_cost",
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

OUR_REASONS = get_args(StopReason)


class AgentState(TypedDict):
    """The agent's state. Subclass it, or any other `TypedDict`, to add keys."""

    messages: Annotated[list[AnyMessage], add_messages]
    step_count: NotRequired[Annotated[int, latest]]
    """The steps of this turn so far. A step is one model call and the tools that it asks for."""
    stop_reason: NotRequired[Annotated[str | None, latest]]
    """Why the turn ended; None until it has."""
    remaining_steps: NotRequired[RemainingSteps]
    """The supersteps left under LangGraph's `recursion_limit`."""
    _turn: NotRequired[Annotated[dict[str, Any], merge_turn]]
    """Where the turn stands and what it has spent: see `Turn`."""
    _steered: NotRequired[Annotated[list[str], latest]]
    """The ids of the latest messages from `Threads.steer`, so that no run adds them again."""


STEERED_IDS = "_steered"

PRIVATE_KEYS = (TURN, STEERED_IDS)
"""They are stored, but are in no input, output or stream."""


def with_our_keys(state: Any, config: RunnableConfig | None = None) -> Any:
    """LangGraph gives a node or a router only the keys of its own schema, which may lack ours."""
    if value(state, TURN) is not None or TURN not in channels_of(task := ensure_config(config)):
        return state
    ours = read_state(task, [*AgentState.__annotations__], own_writes=True)
    return {**ours, **(state if isinstance(state, Mapping) else vars(state))}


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
