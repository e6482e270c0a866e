"""What a step's model call came to."""

import uuid
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call
from langgraph.types import Command

from glassloop.nodes.pairing import error_result


@dataclass
class Reply:
    messages: list[BaseMessage]
    """The model's message, and results for any of its calls that are settled already."""
    result: Any = None
    """The structured result."""
    correction: str | None = None
    """Why the structured result must be asked for again."""
    update: dict[str, Any] = field(default_factory=dict)
    """Other keys of the state to write."""
    commands: list[Command[Any]] = field(default_factory=list)

    @property
    def message(self) -> AIMessage | None:
        return next((m for m in reversed(self.messages) if isinstance(m, AIMessage)), None)


def with_sound_calls(message: AIMessage) -> tuple[AIMessage, list[ToolMessage]]:
    """Give each call an id of its own, and turn unparseable calls into calls that have failed.

    Providers disagree about whether an invalid call needs a result. An ordinary one always does.
    """
    ids = {call["id"] for call in message.tool_calls if call["id"]}
    if len(ids) == len(message.tool_calls) and not message.invalid_tool_calls:
        return message, []
    taken: set[str] = set()

    def unique(given: str | None) -> str:
        chosen = given if given and given not in taken else f"call_{uuid.uuid4().hex[:24]}"
        taken.add(chosen)
        return chosen

    calls = [
        tool_call(name=c["name"], args=c["args"], id=unique(c["id"])) for c in message.tool_calls
    ]
    failures = []
    for broken in message.invalid_tool_calls:
        calls.append(tool_call(name=broken["name"] or "unknown", args={}, id=unique(broken["id"])))
        text = (
            f"Error: the arguments could not be parsed: {str(broken['args'])[:200]}\n"
            "Make the call again, with its arguments as one valid JSON object."
        )
        failures.append(error_result(calls[-1], text))
    return message.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []}), failures
