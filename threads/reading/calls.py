"""A stored tool call with its fate, and a pause with what a person decided."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from glassloop.base.fates import Fate, Finished, Refused, Unknown, before_edits, fate_of
from glassloop.base.metadata_keys import DURATION


@dataclass(frozen=True)
class StoredCall:
    call: ToolCall
    """With any edit: what its tool is given."""
    original: ToolCall | None = None
    """As the model made it, if it was edited."""
    result: ToolMessage | None = None

    @property
    def fate(self) -> Fate:
        return fate_of(self.result)


def calls_as_made(reply: AIMessage) -> list[ToolCall]:
    """A reply's calls as the model made them. After pruning, only the edited reply is left."""
    originals = before_edits(reply)
    return [originals.get(call["id"], call) for call in reply.tool_calls]


def has_run(message: BaseMessage | None) -> TypeGuard[ToolMessage]:
    """Whether this is the result of a call that reached its tool. One that timed out did."""
    if not isinstance(message, ToolMessage):
        return False
    fate = fate_of(message)
    return isinstance(fate, Finished) or (
        isinstance(fate, Unknown) and DURATION in message.response_metadata
    )


def has_failed(message: BaseMessage | None) -> TypeGuard[ToolMessage]:
    return has_run(message) and message.status == "error"


def was_invalid(message: BaseMessage | None) -> TypeGuard[ToolMessage]:
    """Whether this result refuses a call of an unknown tool, or with arguments that do not fit."""
    refusals = Refused("unknown_tool"), Refused("invalid_arguments")
    return isinstance(message, ToolMessage) and fate_of(message) in refusals


@dataclass(frozen=True)
class Decision:
    """What a person said to one call."""

    type: str
    call: ToolCall
    """As they were shown it."""
    edited: ToolCall | None
    message: str | None


@dataclass(frozen=True)
class Pause:
    question: Any
    """None for all but a step's last: LangGraph stores only that one."""
    is_answered: bool = False
    answer: Any = None

    @property
    def calls(self) -> list[ToolCall]:
        """Those that it asks about, if it is an approval: ours, or that of LangChain."""
        return _listed(self.question, "action_requests", {"name", "args"})

    @property
    def decisions(self) -> list[Decision]:
        answers = _listed(self.answer, "decisions", {"type"})
        return [
            Decision(
                str(answer["type"]),
                call,
                answer.get("edited_action") if answer["type"] == "edit" else None,
                answer.get("message"),
            )
            for call, answer in zip(self.calls, answers, strict=False)
        ]


def _listed(value: Any, key: str, needed: set[str]) -> list[Any]:
    items = value.get(key) if isinstance(value, Mapping) else None
    if not isinstance(items, list | tuple):
        return []
    return list(items) if all(isinstance(i, dict) and i.keys() >= needed for i in items) else []
