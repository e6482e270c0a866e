"""Turning what the user gave as `model` into a chat model."""

from langchain_core.runnables import Runnable

from glassloop.base.errors import UsageError
from glassloop.models.caller import Model


def resolve_model(model: object) -> Model:
    """A chat model from a model string or an instance. Makes no network call."""
    if isinstance(model, Runnable):
        return model
    if isinstance(model, str):
        from langchain_ollama import ChatOllama

        return ChatOllama(model=model.removeprefix("ollama:"), temperature=0)
    raise UsageError(f"model must be a chat model or a name such as 'qwen3:4b', not {model!r}.")
