"""The private names of LangChain's chat models, and of the clients under them."""

import sys
import traceback
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.twins import with_methods


def configured(model: Any, config: RunnableConfig) -> Runnable[Any, Any] | None:
    """The model that `init_chat_model(configurable_fields=...)` stands for in this run."""
    kind = getattr(sys.modules.get("langchain.chat_models.base"), "_ConfigurableModel", ())
    if not isinstance(model, kind):
        return None
    with private_names_of("langchain"):
        build = model._model
    chosen: Runnable[Any, Any] = build(config)
    return chosen


def uses_responses_api(model: Any, options: Mapping[str, Any]) -> bool:
    """`ChatOpenAI` chooses its API for each request, by the model's name, settings and tools."""
    with private_names_of("langchain-openai"):
        choose = model._use_responses_api
    return bool(choose({**model.model_kwargs, **options}))


def keeping_refusals(model: Any) -> Any:
    """A twin of a `ChatOpenAI` whose streamed reply has a refusal's words, as a whole one has."""
    with private_names_of("langchain-openai"):
        convert = model._convert_chunk_to_generation_chunk

    def with_refusal(chunk: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        converted = convert(chunk, *args, **kwargs)
        match chunk.get("chunk", chunk):  # A stream of structured output wraps each chunk.
            case {"choices": [{"delta": {"refusal": str(words)}}, *_]} if converted and words:
                converted.message.additional_kwargs["refusal"] = words
        return converted

    return with_methods(model, _convert_chunk_to_generation_chunk=with_refusal)


def client_tries(error: BaseException | None) -> int:
    """How often a client sent the request before it raised this.

    Clients do not say, and their settings mislead: none repeats a stream that has begun. So this
    reads the counter of the retry loop that the error came out of, if there is one.
    """
    counts = [1]
    while error:
        if isinstance(response := getattr(error, "response", None), dict):  # botocore
            counts.append(1 + response.get("ResponseMetadata", {}).get("RetryAttempts", 0))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            match frame.f_globals.get("__name__", "").split("."), frame.f_locals:
                case [_, "_base_client"], {"retries_taken": int(retries)}:  # OpenAI, Anthropic
                    counts.append(1 + retries)
                case ["tenacity", *_], {"retry_state": state}:  # Gemini, Mistral
                    counts.append(state.attempt_number)
                case ["botocore", "endpoint"], {"attempts": int(attempts)}:
                    counts.append(attempts)
        error = error.__cause__
    return max(counts)
