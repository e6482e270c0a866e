"""Behind the gate: find each chat model's backend, and ask until the reply is of use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pkgutil import resolve_name
from typing import Any, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import RunnableConfig

from glassloop.base.errors import GlassloopError, UsageError, check_choice
from glassloop.base.frozen import replace
from glassloop.base.io import Io
from glassloop.base.metadata_keys import CORRECTIONS, NOTE, STOP_REASON
from glassloop.base.usage import PRICE, check_priced
from glassloop.models.backend import Backend, Setup
from glassloop.models.cutting import reply_in_time
from glassloop.models.identity_cache import IdentityCache
from glassloop.models.replies import BadOutput, broken_call, excerpt, marked
from glassloop.models.request import Log, Model, Request, ToolCalling
from glassloop.models.retries import is_passing, logger
from glassloop.models.toolbox import tool_name
from glassloop.models.wrappers import chat_models, through_wrappers

MAX_CORRECTIONS = 2

TOOL_SETTINGS = "tool_settings"
"""Where `Reliable.bind_tools` keeps its other arguments, for the real model's `bind_tools`."""

BACKENDS = {
    "langchain_ollama": "ollama.backend:OllamaBackend",
    "langchain_openai": "providers.openai:OpenAI",
    "langchain_anthropic": "providers.anthropic:Anthropic",
    "langchain_google_genai": "providers.gemini:Gemini",
    **dict.fromkeys(
        ("langchain_google_vertexai", "langchain_cohere", "langchain_groq", "langchain_fireworks"),
        "providers.hosted:Hosted",
    ),
    "langchain_aws": "providers.bedrock:Bedrock",
    "langchain_mistralai": "providers.mistral:Mistral",
}
"""By the package of a chat model's first base class that is here: it speaks that one's API."""


@dataclass(frozen=True)
class Options:
    """The arguments of `reliable`."""

    tool_calling: ToolCalling = "auto"
    recover_calls: bool | None = None
    record: bool = False
    price: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_choice("tool_calling", self.tool_calling, get_args(ToolCalling))
        match self.price:
            case None:
                pass
            case (int() | float() as read, int() | float() as written) if read >= 0 <= written:
                pass
            case _:
                raise UsageError(
                    f"price is {self.price!r}. Give (input, output), in dollars for a million "
                    "tokens, such as (0.25, 2)."
                )

    def given(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if value != getattr(Options, name)
        }


class ModelCaller:
    """Calls models with one set of options, for any number of threads at once."""

    def __init__(self, options: Options) -> None:
        self.options, self._setup = options, Setup(options.tool_calling, options.recover_calls)
        self._backends: IdentityCache[Backend] = IdentityCache()
        self._joined: IdentityCache[ModelCaller] = IdentityCache()

    def joined_with(self, inner: "ModelCaller") -> "ModelCaller":
        """The one caller for a model that is wrapped twice. Options given further out win."""
        options = Options(**inner.options.given() | self.options.given())
        if options == inner.options:
            return inner
        return self._joined.get([inner], lambda: ModelCaller(options))

    async def reply(self, request: Request, io: Io) -> AIMessage:
        """One clean reply, with the usage and the events of every call that it took."""
        if self.options.tool_calling == "json":
            self._check_for_json_mode(request)
        whole = replace(request, system=(), messages=[*request.system, *request.messages])
        earlier = len(request.log.sent)
        try:
            return _with_log(await reply_in_time(self._through_wrappers, whole, io), request.log)
        finally:  # What a failed call was sent matters most.
            if self.options.record or request.log.is_recorded:
                from glassloop.models.recording import record

                await record(request, request.log.sent[earlier:], io)

    async def has_native_output(self, request: Request, io: Io) -> bool:
        for backend in self._backends_for(request):
            loses_tools = request.wrap_up and backend.no_calls is None
            if not await backend.has_native_output(bool(request.tools) and not loses_tools, io):
                return False
        return True

    def check_priced(self, model: Model, config: RunnableConfig) -> None:
        """Refuse a model that a cap on cost could not count."""
        for caller, found in self._chat_models(model, config):
            if isinstance(found, BaseChatModel):
                check_priced(found, caller.options.price)

    async def _through_wrappers(self, request: Request, io: Io) -> AIMessage:
        if isinstance(request.model, BaseChatModel):
            return await self._ask(request, io)
        return await through_wrappers(self._ask, request, io)

    async def _ask(self, request: Request, io: Io) -> AIMessage:
        """A `reliable` model further in adds only its options: no call passes the gate twice."""
        if inside := self._inside(request.model):
            caller, model = inside
            request.log.is_recorded |= caller.options.record
            return await caller._through_wrappers(
                with_bound_tools(replace(request, model=model)), io
            )
        if price := self.options.price:
            metadata = {**request.config.get("metadata", {}), PRICE: tuple(price)}
            request = replace(request, config={**request.config, "metadata": metadata})
        return await self._converse(request, io)

    async def _converse(self, request: Request, io: Io) -> AIMessage:
        """Ask one chat model, and again with a correction while its reply is of no use."""
        backend, empty = self._backend(request.model), None
        for corrections_left in range(MAX_CORRECTIONS, -1, -1):
            try:
                reply = await backend.answer(request, io)
                if reply.invalid_tool_calls and not request.settles_broken_calls:
                    raise broken_call()
                return marked(reply, NOTE, request.note) if request.note else reply
            except BadOutput as error:
                if request.wrap_up:
                    return AIMessage("")
                problem, empty = str(error), error.empty
                note = error.correction if corrections_left else None
                raw = request.log.sent[-1].reply if request.log.sent else None
                said = excerpt(raw.text if raw else str(error.__cause__ or ""))
                request.log.add(CORRECTIONS, problem=problem, reply=said, note=note)
                if note and note not in (request.note or ""):
                    request = replace(request, note="\n\n".join(filter(None, [request.note, note])))
            except Exception as error:
                # Some providers refuse the correction itself. The turn then keeps the reply it had.
                if empty is None or isinstance(error, GlassloopError) or is_passing(error):
                    raise
                logger.warning("Asking again after an empty reply failed.", exc_info=True)
                return marked(empty, STOP_REASON, "bad_output")
        return AIMessage(
            f"The model gave no usable reply, even when asked again: the last was {problem}.",
            response_metadata={STOP_REASON: "bad_output", NOTE: request.note},
        )

    def _backend(self, model: Model) -> Backend:
        return self._backends.get([model], lambda: _backend_for(model, self._setup))

    def _inside(self, model: Any) -> "tuple[ModelCaller, Model] | None":
        """The caller and the model within a `Reliable`. None for any other model."""
        inner = vars(model).get("caller")
        return (self.joined_with(inner), model.wrapped) if isinstance(inner, ModelCaller) else None

    def _chat_models(
        self, model: Model, config: RunnableConfig
    ) -> Iterator[tuple["ModelCaller", Model]]:
        """Those that may get a request, each with the caller that has its options."""
        for found in chat_models(model, config):
            inside = self._inside(found)
            yield from inside[0]._chat_models(inside[1], config) if inside else [(self, found)]

    def _backends_for(self, request: Request) -> Iterator[Backend]:
        return (c._backend(model) for c, model in self._chat_models(request.model, request.config))

    def _check_for_json_mode(self, request: Request) -> None:
        if not any(hasattr(backend, "in_json") for backend in self._backends_for(request)):
            raise UsageError(
                'tool_calling="json" needs an Ollama model, or ChatOpenAI with an open model on a '
                'compatible server. Use tool_calling="auto" with this model.'
            )


def with_bound_tools(request: Request) -> Request:
    """Take what `Reliable.bind_tools` has bound into the request. An agent's own tools win."""
    bound = dict(request.bound)
    tools, choice = bound.pop("tools", None) or (), bound.pop("tool_choice", None)
    settings = {**bound.pop(TOOL_SETTINGS, {}), **request.settings}
    if request.tools:
        built_in = [tool for tool in tools if not tool_name(tool) and tool not in request.tools]
        tools = [*request.tools, *built_in]
    choice = request.tool_choice or choice
    wrap_up = request.wrap_up or choice == "none"
    return replace(
        request, tools=tools, tool_choice=choice, wrap_up=wrap_up, settings=settings, bound=bound
    )


def _backend_for(model: Model, setup: Setup) -> Backend:
    packages = (kind.__module__.partition(".")[0] for kind in reversed(model.__class__.__mro__))
    place = next((BACKENDS[package] for package in packages if package in BACKENDS), None)
    kind = resolve_name(f"glassloop.models.{place}") if place else Backend
    backend: Backend = kind(model, setup)
    if setup.tool_calling == "json" and getattr(backend, "takes_json_mode", False):
        from glassloop.models.providers.compatible_json import CompatibleJson

        return CompatibleJson(model, setup)
    return backend


def _with_log(reply: AIMessage, log: Log) -> AIMessage:
    usages = [usage for sent in log.sent if sent.reply and (usage := sent.reply.usage_metadata)]
    usage = reduce(add_usage, usages[1:], usages[0]) if usages else reply.usage_metadata
    if not log.events and len(log.sent) == 1 and (reply.usage_metadata or not usage):
        return reply
    metadata = {**reply.response_metadata, **log.events}
    return reply.model_copy(update={"usage_metadata": usage, "response_metadata": metadata})
