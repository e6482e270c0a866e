"""What a step's model call came to."""

import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call
from langgraph.types import Command

from glassloop.base.metadata_keys import DURATION
from glassloop.nodes.pairing import error_result

NO_ID = "call_noid_"
"""How the id starts that we give to a call that came without one."""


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

    @property
    def calls(self) -> list[ToolCall]:
        return message.tool_calls if (message := self.message) else []

    def take_results(self) -> list[ToolMessage]:
        """Remove the results at the end of the messages, and give them."""
        taken = []
        while self.messages and isinstance(last := self.messages[-1], ToolMessage):
            taken.append(last)
            self.messages.pop()
        return taken

    def made_sound(self, started: float) -> "Reply":
        """For a reply from other code than ours: with an id, a duration and sound calls."""
        if message := self.message:
            at = max(i for i, other in enumerate(self.messages) if other is message)
            self.messages[at], failures = with_sound_calls(timed(message, started))
            self.messages += failures
        return self


def timed(message: AIMessage, started: float, **changes: Any) -> AIMessage:
    metadata = {
        DURATION: round(time.perf_counter() - started, 4),
        **message.response_metadata,
    }
    changes.setdefault("id", message.id or str(uuid.uuid4()))
    return message.model_copy(update={"response_metadata": metadata, **changes})


def _new_id(given: str | None) -> str:
    return f"{NO_ID if given is None else 'call_'}{uuid.uuid4().hex[:24]}"


def with_sound_calls(message: AIMessage) -> tuple[AIMessage, list[ToolMessage]]:
    """Give each call an id of its own, and turn unparseable calls into calls that have failed.

    Providers disagree about whether an invalid call needs a result. An ordinary one always does.
    """
    ids = {call["id"] for call in message.tool_calls if call["id"] is not None}
    if len(ids) == len(message.tool_calls) and not message.invalid_tool_calls:
        return message, []
    taken: set[str] = set()

    def unique(given: str | None) -> str:
        chosen = given if given is not None and given not in taken else _new_id(given)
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
