"""Calling one chat model. Ollama and the hosted providers are subclasses."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from glassloop.base.counter import with_callback
from glassloop.base.io import Io
from glassloop.base.metadata_keys import DURATION, NOTE, NOTICE, RETRIES, ROOM, SANDBOX, SHRUNK
from glassloop.base.upstream.models import client_tries
from glassloop.models.binding import Binding, bind, bind_wrap_up
from glassloop.models.blocks import (
    Block,
    Place,
    place_by_profile,
    with_blocks_placed,
    without_made_up_id,
)
from glassloop.models.endings import ending
from glassloop.models.identity_cache import IdentityCache
from glassloop.models.outline import name_of
from glassloop.models.replies import REASONING, as_reply, check_usable, cleaned, marked
from glassloop.models.request import Request, Sent, ToolCalling
from glassloop.models.resolve import maker_of
from glassloop.models.retries import is_passing
from glassloop.models.running_set import RunningSet
from glassloop.models.streamed_calls import StreamedCalls
from glassloop.models.text.reader import Reading, read
from glassloop.models.text.sieve import Sieve
from glassloop.models.text.verbatim import Verbatim
from glassloop.models.toolbox import Toolbox

if TYPE_CHECKING:
    from glassloop.models import stream_filter

NO_TOOLS = Toolbox(())
_NOTES = RunningSet(lambda message: message.response_metadata.get(NOTE))
_HAS_BLOCKS = RunningSet(lambda message: message.type == "tool" and type(message.content) is list)

Clean = Callable[[AIMessage], AIMessage]


@dataclass(frozen=True)
class Setup:
    """What the backends of one agent share."""

    tool_calling: ToolCalling = "auto"
    recover_calls: bool | None = None
    learned: dict[Any, Any] = field(default_factory=dict)
    """What servers have said of their models. A model function may make a new model each step."""


class Backend:
    """Talks to one chat model on behalf of one agent, for any number of threads at once."""

    recovers_calls = True
    """Whether a call that is written as text runs, unless the user says otherwise."""
    thinking_tag = "think"
    """The tag in which an open model's reply may begin, on its provider's own API."""
    no_calls: Any = None
    """The tool choice with which a wrap-up keeps its tools, so that it extends the request before
    it. False keeps them with no choice, and None takes them away."""

    def __init__(self, model: Any, setup: Setup) -> None:
        self.model, self.setup = model, setup
        self.thinks_unopened = False
        """Its replies begin inside thinking, so their tokens are held until the closing tag."""
        self.name = name_of(model)
        self.maker = maker_of(self.name)
        """Of a model that only its maker runs. It makes native calls, behind a gateway too."""
        self._toolboxes: IdentityCache[Toolbox] = IdentityCache()
        self._bindings: IdentityCache[Binding] = IdentityCache()

    @cached_property
    def can_hang_up(self) -> bool:
        """On a sync request. Some models make their sync client only when it is asked for."""
        from glassloop.base.upstream.clients import hook_client

        return hook_client(self.model)

    async def has_native_output(self, with_tools: bool, io: Io) -> bool:
        """Whether the model can be held to a JSON schema through the `response_format` setting."""
        profile, name = getattr(self.model, "profile", None), self.name.lower()
        if with_tools and "gemini" in name and "gemini-3" not in name:
            return False  # On whichever server, these take tools or a schema, not both.
        return isinstance(profile, Mapping) and bool(profile.get("structured_output"))

    async def answer(self, request: Request, io: Io) -> AIMessage:
        """A clean reply. Raises `BadOutput` if it is of no use."""
        model, options = self._bindings.get(
            [request.wrap_up, *request.tools],
            lambda: self.bind(request),
            equal=(request.tool_choice, dict(request.settings), request.bound, request.needs_usage),
        )
        messages, left_out = request.messages, None
        if limit := request.token_limit or self._last_limit(messages):
            from glassloop.models.window import fit_window

            fitted = fit_window(messages, limit)
            messages, left_out = fitted.messages, fitted.note
            request = replace(request, token_limit=limit if left_out else None)
        sent = Sent(model, with_notes(messages, request.note), options)
        sent.messages = self.acceptable(sent, request)
        reply = await self.ask(request, sent, io)
        if not left_out:
            return reply
        return marked(marked(reply, SHRUNK, left_out), ROOM, {"model": self.name, "tokens": limit})

    def bind(self, request: Request) -> Binding:
        return bind_wrap_up(request, self.no_calls) if request.wrap_up else bind(request)

    def acceptable(self, sent: Sent, request: Request) -> list[BaseMessage]:
        """The messages in a form that the provider takes, each changed the same way each time."""
        if not any(_HAS_BLOCKS.of(sent.messages)):
            return list(sent.messages)
        return with_blocks_placed(sent.messages, lambda block: self.place(block, sent))

    def place(self, block: Block, sent: Sent) -> Place:
        """Where a block of a tool's result goes."""
        profile = getattr(self.model, "profile", None)
        return place_by_profile(block, profile if isinstance(profile, Mapping) else {})

    def _last_limit(self, messages: Sequence[BaseMessage]) -> int | None:
        for message in reversed(messages):
            if isinstance(message, AIMessage) and NOTICE not in message.response_metadata:
                room = message.response_metadata.get(ROOM)
                return room["tokens"] if room and room["model"] == self.name else None
        return None

    def toolbox(self, request: Request) -> Toolbox:
        offered = request.tools or request.bound.get("tools") or ()
        if request.wrap_up and not offered:  # To tell a call in the text from an answer.
            return Toolbox.called_in(request.messages)
        return self._toolboxes.get(offered, lambda: Toolbox(offered))

    @property
    def recovers(self) -> bool:
        chosen = self.setup.recover_calls
        return self.recovers_calls and not self.maker if chosen is None else chosen

    def sieve(self, request: Request) -> "stream_filter.Sieve":
        """What decides which tokens of one reply are shown as they come."""
        structured = "response_format" in request.settings
        tools = self.toolbox(request) if self.recovers else NO_TOOLS
        thinking = self.thinks_unopened and not structured
        return self._verbatim() or Sieve(tools, structured=structured, thinking=thinking)

    def reading(self, raw: AIMessage, request: Request) -> Reading:
        if verbatim := self._verbatim():
            return verbatim.read(str(raw.text))
        return read(
            str(raw.text),
            self.toolbox(request) if self.recovers else NO_TOOLS,
            structured="response_format" in request.settings,
            thought=raw.additional_kwargs.get(REASONING) or "",
            thread=request.messages,
        )

    def _verbatim(self) -> Verbatim | None:
        """None where a model's markup may be anywhere in the text, as from a compatible server."""
        if self.recovers or (self.recovers_calls and not self.maker):
            return None
        return Verbatim(None if self.maker else self.thinking_tag)

    async def ask(
        self, request: Request, sent: Sent, io: Io, vet: Clean | None = None
    ) -> AIMessage:
        """One call, whose reply is read for thinking, an answer and calls."""
        tools = self.toolbox(request)

        def clean(raw: AIMessage) -> AIMessage:
            reading = self.reading(raw, request)
            if raw.content:
                self.thinks_unopened = reading.opened_by_template
            reply = cleaned(raw, reading, tools, len(request.messages))
            if not request.wrap_up:
                check_usable(reply, reading)
            return vet(reply) if vet else reply

        return await self.send(request, sent, io, clean, lambda: self.sieve(request))

    async def send(
        self,
        request: Request,
        sent: Sent,
        io: Io,
        clean: Clean,
        new_sieve: "stream_filter.NewSieve" = None,
    ) -> AIMessage:
        """The one place where a model is called. A stream shows what the sieve lets through."""
        request.log.sent.append(sent)
        config, callbacks = request.config, request.config.get("callbacks")
        filters: list[Any] = []
        if getattr(callbacks, "handlers", callbacks):
            from glassloop.models.stream_filter import filtered

            config, filters = filtered(config, new_sieve)
        # A binding merges in the callbacks of the context, which would bring the bare ones back.
        context = var_child_runnable_config.set(config) if filters else None
        reply = None
        try:
            sent.reply = as_reply(await self.invoke(sent, config, io))
            reply = clean(sent.reply)
            return reply
        except Exception as error:
            sent.tries = client_tries(error) if is_passing(error) else 0
            raise
        finally:
            if context:
                var_child_runnable_config.reset(context)
            for each in filters:
                await each.finish(reply, io)

    async def invoke(self, sent: Sent, config: RunnableConfig, io: Io) -> Any:
        cache = getattr(self.model, "cache", None)
        is_cached = get_llm_cache() is not None if cache is None else cache is not False
        messages = list(map(_timeless, sent.messages) if is_cached else sent.messages)
        model, callbacks = sent.model, config.get("callbacks")
        if not io.is_async and self.can_hang_up:
            from glassloop.base.upstream.clients import reporting_sockets

            model = reporting_sockets(model)
        is_heard = bool(getattr(callbacks, "handlers", callbacks))
        if is_heard or is_cached or getattr(self.model, "streaming", False):
            config = with_callback(config, StreamedCalls())
        input = _as_input(messages, model)
        reply = await io.either(model.invoke, model.ainvoke, input, config, **sent.options)
        if is_cached and _is_cached_failure(reply):  # Ask under a key that the cache lacks.
            messages[-1].response_metadata["retry"] = uuid.uuid4().hex
            reply = await io.either(model.invoke, model.ainvoke, messages, config, **sent.options)
        return reply


def with_notes(messages: Sequence[BaseMessage], note: str | None) -> list[BaseMessage]:
    """The thread with each earlier note of ours in the place that it had, and the new one last."""
    noted = list(messages)
    if any(_NOTES.of(messages)):
        noted = []
        for message in messages:
            earlier = message.response_metadata.get(NOTE)
            noted += [HumanMessage(earlier), message] if earlier else [message]
    return [*noted, HumanMessage(note)] if note else noted


def _as_input(messages: list[BaseMessage], model: Any) -> Any:
    """LangChain validates each message of a list again. A model's own `invoke` may expect one."""
    methods = [getattr(method, "__func__", None) for method in (model.invoke, model.ainvoke)]
    is_plain = methods == [BaseChatModel.invoke, BaseChatModel.ainvoke]
    return ChatPromptValue.model_construct(messages=messages) if is_plain else messages


def _is_cached_failure(reply: Any) -> bool:
    """LangChain's cache keeps a reply that broke off too. It marks its own with a cost of 0."""
    usage = getattr(reply, "usage_metadata", None) or {}
    return usage.get("total_cost") == 0 and ending(reply)[0] == "failed"


def _timeless(message: BaseMessage) -> BaseMessage:
    """LangChain's cache keys on whole messages, so they go without what differs between runs."""
    varying = (DURATION, RETRIES, SANDBOX)
    metadata = {k: v for k, v in message.response_metadata.items() if k not in varying}
    update: dict[str, Any] = {"response_metadata": metadata}
    if isinstance(message, AIMessage):
        update["usage_metadata"] = None
    elif isinstance(message.content, list):
        update["content"] = list(map(without_made_up_id, message.content))
    return message.model_copy(update=update)
