"""One `Request` in, one `Reply` out, and the log of what it took."""

import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from glassloop.base.messages import last_reply, with_sound_calls
from glassloop.base.metadata_keys import DURATION

Model = Runnable[Any, Any]
Tool = BaseTool | dict[str, Any]
ToolCalling = Literal["auto", "native", "json"]


@dataclass
class Sent:
    """One call of a chat model: `model.invoke(messages, **options)`."""

    model: Model
    messages: Sequence[BaseMessage]
    options: Mapping[str, Any]
    """Among them `tools` and `tool_choice`, in the provider's format."""
    reply: AIMessage | None = None
    """As the model gave it. None if the call failed."""
    tries: int = 1
    """Of a call that failed: how often its client sent it."""


@dataclass
class Log:
    """What has been done for a request so far. It ends up in the reply's metadata."""

    sent: list[Sent] = field(default_factory=list)
    events: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    is_recorded: bool = False
    """A model among the user's wrappers was given `record=True`."""

    def clear(self) -> None:
        self.sent, self.events = [], {}

    def add(self, key: str, **event: Any) -> None:
        self.events.setdefault(key, []).append(event)


@dataclass(frozen=True)
class Request:
    """One question to a model. Middleware, a correction and a backend each pass on a copy."""

    model: Model
    messages: Sequence[BaseMessage]
    system: Sequence[BaseMessage] = ()
    """The prompt. A backend finds it at the start of `messages` instead."""
    tools: Sequence[Tool] = ()
    tool_choice: Any = None
    output: Any = None
    """The agent's `Output`. A backend finds it among `tools`, or as a `response_format` setting."""
    note: str | None = None
    """Words of ours that follow the messages: a correction, or the wrap-up prompt."""
    wrap_up: bool = False
    """The turn is over, so the reply is taken as it comes."""
    token_limit: int | None = None
    """The estimated tokens to shrink the messages to, once the model has refused more."""
    repeatable: Collection[str] = ()
    """The tools whose calls may be repeated in JSON mode."""
    settles_broken_calls: bool = False
    """A call that cannot be parsed gets an error result. Otherwise the model is asked again."""
    needs_usage: bool = False
    """Tokens are capped, so a provider that reports none in a stream must be asked to."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """More keyword arguments for `bind_tools`."""
    bound: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments that the user bound to the model."""
    state: Mapping[str, Any] = field(default_factory=dict)
    config: RunnableConfig = field(default_factory=RunnableConfig)
    log: Log = field(default_factory=Log)


@dataclass
class Reply:
    """What a step's model call came to."""

    messages: list[BaseMessage]
    """The model's message, and results for any of its calls that are settled already."""
    result: Any = None
    """The structured result."""
    correction: str | None = None
    """Why the structured result must be asked for again."""
    update: dict[str, Any] = field(default_factory=dict)
    """Other keys of the state to write."""
    commands: list[Command[Any]] = field(default_factory=list)
    tokens_in_all: int = 0
    """Where middleware asks: of all the replies that it got, whichever it kept."""

    @property
    def message(self) -> AIMessage | None:
        return last_reply(self.messages)

    @property
    def calls(self) -> list[ToolCall]:
        return message.tool_calls if (message := self.message) else []

    @property
    def tokens(self) -> int:
        usage = message.usage_metadata if (message := self.message) else None
        return max(usage["total_tokens"] if usage else 0, self.tokens_in_all)

    def settled(self, results: Sequence[ToolMessage]) -> "Reply":
        """With these results too, for those of its calls that have none yet."""
        answered = {getattr(message, "tool_call_id", None) for message in self.messages}
        self.messages += [result for result in results if result.tool_call_id not in answered]
        return self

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
