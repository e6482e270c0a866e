"""The line to a model during one step: each call goes through here, is screened and is counted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import UsageMetadata
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.models.replies import check_usable, cleaned
from glassloop.models.request import Model, Request
from glassloop.models.stream_filter import NewGate, screened
from glassloop.models.text.gate import Gate
from glassloop.models.text.reader import read
from glassloop.models.toolbox import Toolbox


@dataclass
class Habits:
    """What a model's replies have shown about it."""

    thinks_unopened: bool = False
    """Its replies begin inside thinking, so their tokens are held until the closing tag."""


@dataclass
class Line:
    request: Request
    io: Io
    config: RunnableConfig
    tools: Toolbox
    recoverable: Toolbox
    """The tools whose calls are read from text."""
    habits: Habits
    usage: list[UsageMetadata] = field(default_factory=list)

    async def ask(
        self,
        model: Model,
        messages: Sequence[BaseMessage],
        options: Mapping[str, Any],
        vet: Callable[[AIMessage], AIMessage] | None = None,
    ) -> AIMessage:
        """Call the model for an ordinary reply. Raises `BadOutput` if it is of no use."""
        structured = "response_format" in self.request.settings

        def new_gate() -> Gate:
            thinking = self.habits.thinks_unopened and not structured
            return Gate(self.recoverable, structured=structured, thinking=thinking)

        def clean(raw: AIMessage) -> AIMessage:
            reading = read(str(raw.text), self.recoverable, structured=structured)
            if raw.content:
                self.habits.thinks_unopened = reading.opened_by_template
            reply = cleaned(raw, reading, self.tools)
            if not self.request.wrap_up:
                check_usable(reply, reading)
            return vet(reply) if vet else reply

        return await self.send(model, messages, options, clean, new_gate)

    async def send(
        self,
        model: Model,
        messages: Sequence[BaseMessage],
        options: Mapping[str, Any],
        clean: Callable[[AIMessage], AIMessage],
        new_gate: NewGate = None,
    ) -> AIMessage:
        """Call the model. A stream shows what the gate lets through, then the clean reply."""
        config, screens = screened(self.config, new_gate)
        # A binding merges in the callbacks of the context, which would bring the bare ones back.
        context = var_child_runnable_config.set(config) if screens else None
        reply = None
        try:
            output = await self.io.either(
                model.invoke, model.ainvoke, list(messages), config, **options
            )
            raw = as_reply(output)
            if raw.usage_metadata:
                self.usage.append(raw.usage_metadata)
            reply = clean(raw)
            return reply
        finally:
            if context:
                var_child_runnable_config.reset(context)
            for screen in screens:
                await screen.finish(reply, self.io)


def as_reply(output: object) -> AIMessage:
    if isinstance(output, str):
        return AIMessage(str(output))
    message = message_chunk_to_message(output) if isinstance(output, BaseMessage) else output
    if not isinstance(message, AIMessage):
        raise UsageError(
            f"The model returned a {type(output).__name__}, not an AIMessage. Pass a chat model "
            "with no output parser; for structured output, use response_format."
        )
    return message
