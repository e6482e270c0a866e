"""Turning what the user gave as `model` into a chat model."""

import re

from langchain_core.runnables import Runnable

from glassloop.base.errors import UsageError, require
from glassloop.models.request import Model

PROVIDERS = frozenset({
    "anthropic", "anthropic_bedrock", "azure_ai", "azure_openai", "baseten", "bedrock",
    "bedrock_converse", "bedrock_mantle_anthropic", "bedrock_mantle_openai", "cohere", "deepseek",
    "fireworks", "google_anthropic_vertex", "google_genai", "google_vertexai", "groq",
    "huggingface", "ibm", "langsmith", "litellm", "meta", "mistralai", "nvidia", "openai",
    "openrouter", "perplexity", "together", "upstage", "xai",
})  # fmt: skip
"""The prefixes that LangChain knows. Listed here because LangChain itself is optional."""

_MAKERS = {
    "openai": r"gpt-\d|o[134]\b",
    "anthropic": "claude",
    "google_genai": "gemini",
    "xai": "grok",
}


def maker_of(name: str) -> str | None:
    """The provider of a model that only its maker runs, under its own name or a gateway's."""
    makers = (key for key, names in _MAKERS.items() if re.search(f"(^|[/.])({names})", name, re.I))
    return next(makers, None)


def resolve_model(model: object) -> Model:
    """A chat model from a model string or an instance. Makes no network call."""
    if isinstance(model, Runnable):
        return model
    if not isinstance(model, str) or not (name := model.strip().removeprefix("ollama:")):
        raise UsageError(
            f"model must be a chat model or a name such as 'qwen3:4b-instruct', not {model!r}."
        )
    provider, colon, _ = model.strip().partition(":")
    if colon and provider in PROVIDERS:
        hosted: Model = require("langchain.chat_models", "langchain").init_chat_model(name)
        return hosted

    from langchain_ollama import ChatOllama

    try:
        local = ChatOllama(model=name, temperature=0, reasoning=False)
    except ValueError as error:
        raise UsageError(
            "OLLAMA_HOST is not an address. Unset it, or give it the form http://host:11434."
        ) from error
    local.model_fields_set.remove("temperature")  # A default, which a thinking model does not get.
    return local
