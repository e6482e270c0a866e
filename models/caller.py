"""The one seam between the graph and a model: a request goes in, a clean reply comes out."""

from dataclasses import replace
from functools import reduce
from pkgutil import resolve_name
from typing import get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.messages.ai import add_usage

from glassloop.base.errors import GlassloopError, UsageError, check_choice
from glassloop.base.io import Io
from glassloop.base.metadata_keys import CORRECTIONS, NOTE, STOP_REASON
from glassloop.models.backend import Backend, Setup
from glassloop.models.identity_cache import IdentityCache
from glassloop.models.replies import BadOutput, excerpt, marked
from glassloop.models.request import Log, Model, Request, ToolCalling
from glassloop.models.retries import is_passing, logger

MAX_CORRECTIONS = 2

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


class ModelCaller:
    """Calls models on behalf of one agent, for any number of threads at once."""

    def __init__(self, setup: Setup) -> None:
        check_choice("tool_calling", setup.tool_calling, get_args(ToolCalling))
        self._setup = setup
        self._backends: IdentityCache[Backend] = IdentityCache()

    async def reply(self, request: Request, io: Io) -> AIMessage:
        """One clean reply, with the usage and the events of every call that it took."""
        if self._setup.tool_calling == "json":
            _check_for_ollama(request)
        request = replace(request, system=(), messages=[*request.system, *request.messages])
        if isinstance(request.model, BaseChatModel):
            return _with_log(await self._converse(request, io), request.log)
        from glassloop.models.wrappers import through_wrappers

        return _with_log(await through_wrappers(self._converse, request, io), request.log)

    async def has_native_output(self, request: Request, io: Io) -> bool:
        for backend in map(self._backend, _chat_models(request)):
            loses_tools = request.wrap_up and backend.no_calls is None
            if not await backend.has_native_output(bool(request.tools) and not loses_tools, io):
                return False
        return True

    async def _converse(self, request: Request, io: Io) -> AIMessage:
        """Ask one chat model, and again with a correction while its reply is of no use."""
        backend, empty = self._backend(request.model), None
        for corrections_left in range(MAX_CORRECTIONS, -1, -1):
            try:
                reply = await backend.answer(request, io)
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
        return self._backends.get([model], lambda: _backend_for(model)(model, self._setup))


def _backend_for(model: Model) -> type[Backend]:
    packages = (kind.__module__.partition(".")[0] for kind in reversed(type(model).__mro__))
    place = next((BACKENDS[package] for package in packages if package in BACKENDS), None)
    return resolve_name(f"glassloop.models.{place}") if place else Backend


def _chat_models(request: Request) -> list[Model]:
    from glassloop.models.wrappers import chat_models

    return chat_models(request.model, request.config)


def _with_log(reply: AIMessage, log: Log) -> AIMessage:
    if len(log.sent) == 1 and not log.events and reply.usage_metadata:
        return reply
    usages = [usage for sent in log.sent if sent.reply and (usage := sent.reply.usage_metadata)]
    usage = reduce(add_usage, usages[1:], usages[0]) if usages else reply.usage_metadata
    metadata = {**reply.response_metadata, **log.events}
    return reply.model_copy(update={"usage_metadata": usage, "response_metadata": metadata})


def _check_for_ollama(request: Request) -> None:
    if not any(_backend_for(model).__name__ == "OllamaBackend" for model in _chat_models(request)):
        raise UsageError(
            'tool_calling="json" needs an Ollama model, since it relies on constrained decoding. '
            'Use tool_calling="auto" with this model.'
        )
