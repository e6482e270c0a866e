"""Merging the user's state schemas with ours."""

import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, Required, get_args, get_origin

from langchain_core.messages import AnyMessage
from langgraph.graph import add_messages
from langgraph.managed.base import is_managed_value
from typing_extensions import TypedDict, is_typeddict

from glassloop.base.errors import UsageError, check_choice
from glassloop.nodes.model_call import MODEL_INPUT
from glassloop.nodes.state import PRIVATE_KEYS, AgentState, has_attributes
from glassloop.threads.history.channel import history_channel

History = Literal["delta", "full"]

OURS = typing.get_type_hints(AgentState, include_extras=True)
"""These keys are the loop's, even where a user's schema declares them too."""

_NOT_INPUT = {"step_count", "stop_reason", "structured_response", MODEL_INPUT, *PRIVATE_KEYS}
_NOT_OUTPUT = {MODEL_INPUT, *PRIVATE_KEYS}


@dataclass(frozen=True)
class Schemas:
    state: type
    input: type
    output: type
    can_rewrite: bool
    """False when `messages` has a reducer of the user's own, which may only know how to append."""


class _WithResult(TypedDict):
    structured_response: NotRequired[Any]


class _WithModelInput(TypedDict):
    llm_input_messages: NotRequired[list[AnyMessage] | None]


def schemas_for(state_schema: Any, response_format: Any, pre_model_hook: Any) -> list[Any]:
    """The user's schema, after those of the features that need a key of their own."""
    wanted = [
        (_WithResult, response_format),
        (_WithModelInput, pre_model_hook),
        (state_schema, state_schema),
    ]
    return [schema for schema, feature in wanted if feature is not None]


def merge_schemas(schemas: Iterable[Any], history: History) -> Schemas:
    """One state with every key of the schemas. Later schemas win."""
    check_choice("history", history, get_args(History))
    hints: dict[str, Any] = {"messages": OURS["messages"]}
    for schema in schemas:
        hints |= _hints(schema)
    notes = _notes(hints["messages"])
    own_reducer = any(note is not add_messages and _is_reducer(note) for note in notes)
    messages = hints["messages"] if own_reducer else OURS["messages"]
    if history == "delta" and not own_reducer:
        messages = Annotated[list[AnyMessage], history_channel()]
    hints |= {**OURS, "messages": messages}
    return Schemas(
        typed_dict("State", hints),
        typed_dict("Input", _without(hints, _NOT_INPUT, "input")),
        typed_dict("Output", _without(hints, _NOT_OUTPUT, "output")),
        can_rewrite=not own_reducer,
    )


def typed_dict(name: str, hints: Mapping[str, Any]) -> type:
    made: type = typing.cast(Any, TypedDict)(name, dict(hints))
    return made


def _hints(schema: Any) -> dict[str, Any]:
    schema = get_origin(schema) or schema
    if not (is_typeddict(schema) or has_attributes(schema)):
        raise UsageError(
            f"state_schema must be a TypedDict, a pydantic model or a dataclass, not {schema!r}."
        )
    hints = typing.get_type_hints(schema, include_extras=True)
    keys = getattr(schema, "model_fields", hints)
    return {key: hint for key, hint in hints.items() if key in keys}


def _notes(hint: Any) -> tuple[Any, ...]:
    """What `Annotated` adds to a type."""
    if get_origin(hint) in (Required, NotRequired):
        hint = get_args(hint)[0]
    return get_args(hint)[1:] if get_origin(hint) is Annotated else ()


def _is_reducer(note: Any) -> bool:
    return callable(note) or hasattr(note, "from_checkpoint")


def _without(hints: Mapping[str, Any], keys: set[str], side: str) -> dict[str, Any]:
    """Drop the keys, managed values, and what LangChain's `OmitFromSchema` hides on this side."""
    return {
        key: hint
        for key, hint in hints.items()
        if key not in keys
        and not any(is_managed_value(n) or getattr(n, side, False) is True for n in _notes(hint))
    }
