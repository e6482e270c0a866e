"""Calling one chat model. Ollama and the hosted providers are subclasses."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables.config import var_child_runnable_config

from glassloop.base.io import Io
from glassloop.models.binding import bind, has_structured_output
from glassloop.models.blocks import for_profile
from glassloop.models.identity_cache import IdentityCache
from glassloop.models.replies import as_reply, check_usable, cleaned
from glassloop.models.request import Model, Request, Sent, ToolCalling
from glassloop.models.stream_filter import NewGate, screened
from glassloop.models.text.gate import Gate
from glassloop.models.text.reader import read
from glassloop.models.toolbox import Toolbox

NO_TOOLS = Toolbox(())

Clean = Callable[[AIMessage], AIMessage]


@dataclass(frozen=True)
class Setup:
    """What the backends of one agent share."""

    tool_calling: ToolCalling = "auto"
    recover_calls: bool | None = None
    repeatable: Collection[str] = ()
    learned: dict[Any, Any] = field(default_factory=dict)
    """What servers have said of their models. A model function may make a new model each step."""


class Backend:
    """Talks to one chat model on behalf of one agent, for any number of threads at once."""

    def __init__(self, model: Any, setup: Setup) -> None:
        self.model, self.setup = model, setup
        self.thinks_unopened = False
        """Its replies begin inside thinking, so their tokens are held until the closing tag."""
        self._toolboxes: IdentityCache[Toolbox] = IdentityCache()
        self._bindings: IdentityCache[tuple[Model, dict[str, Any]]] = IdentityCache()

    async def has_native_output(self, with_tools: bool, io: Io) -> bool:
        """Whether the model can be held to a JSON schema through the `response_format` setting."""
        return has_structured_output(self.model, with_tools)

    async def answer(self, request: Request, io: Io) -> AIMessage:
        """A clean reply. Raises `BadOutput` if it is of no use."""
        model, options = self._bindings.get(
            [request.wrap_up, *request.tools],
            lambda: bind(request),
            equal=(request.tool_choice, dict(request.settings), request.bound),
        )
        messages = request.messages
        if profile := getattr(self.model, "profile", None):
            messages = for_profile(messages, profile)
        if request.note:
            messages = [*messages, HumanMessage(request.note)]
        return await self.ask(request, Sent(model, messages, options), io)

    def toolbox(self, request: Request) -> Toolbox:
        offered = request.tools or request.bound.get("tools") or ()
        if request.wrap_up and not offered:  # To tell a call in the text from an answer.
            return Toolbox.called_in(request.messages)
        return self._toolboxes.get(offered, lambda: Toolbox(offered))

    async def ask(
        self, request: Request, sent: Sent, io: Io, vet: Clean | None = None
    ) -> AIMessage:
        """One call, whose reply is read for thinking, an answer and calls."""
        structured = "response_format" in request.settings
        tools = self.toolbox(request)
        recoverable = NO_TOOLS if self.setup.recover_calls is False else tools

        def new_gate() -> Gate:
            thinking = self.thinks_unopened and not structured
            return Gate(recoverable, structured=structured, thinking=thinking)

        def clean(raw: AIMessage) -> AIMessage:
            reading = read(str(raw.text), recoverable, structured=structured)
            if raw.content:
                self.thinks_unopened = reading.opened_by_template
            reply = cleaned(raw, reading, tools)
            if not request.wrap_up:
                check_usable(reply, reading)
            return vet(reply) if vet else reply

        return await self.send(request, sent, io, clean, new_gate)

    async def send(
        self, request: Request, sent: Sent, io: Io, clean: Clean, new_gate: NewGate = None
    ) -> AIMessage:
        """The one place where a model is called. A stream shows what the gate lets through."""
        request.log.sent.append(sent)
        config, filters = screened(request.config, new_gate)
        # A binding merges in the callbacks of the context, which would bring the bare ones back.
        context = var_child_runnable_config.set(config) if filters else None
        reply = None
        try:
            output = await io.either(
                sent.model.invoke, sent.model.ainvoke, list(sent.messages), config, **sent.options
            )
            sent.reply = as_reply(output)
            reply = clean(sent.reply)
            return reply
        finally:
            if context:
                var_child_runnable_config.reset(context)
            for each in filters:
                await each.finish(reply, io)
