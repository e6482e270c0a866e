"""Finding the chat models inside bindings, retries, fallbacks, sequences and configurables."""

from collections.abc import Callable

from langchain_core.runnables import RunnableConfig, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from glassloop.base.upstream.models import configured
from glassloop.models.request import Model


def swap_models(model: Model, swap: Callable[[Model], Model], config: RunnableConfig) -> Model:
    """A copy of the wrappers, with `swap(chat_model)` in the place of each chat model.

    A runnable that cannot be seen into counts as a chat model.
    """
    if isinstance(model, RunnableBindingBase):
        inner = swap_models(model.bound, swap, merge_configs(config, model.config))
        return model.model_copy(update={"bound": inner})
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (swap_models(each, swap, config) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(model, RunnableSequence):
        steps = list(model.steps)
        for index, step in enumerate(steps):
            if any(hasattr(found, "bind_tools") for found in chat_models(step, config)):
                steps[index] = swap_models(step, swap, config)
                return RunnableSequence(*steps, name=model.name)
    if isinstance(model, DynamicRunnable):
        chosen, _ = model.prepare(config)
        return swap_models(chosen, swap, config).with_config(model.config)
    if (built := configured(model, config)) is not None:
        return swap_models(built, swap, config)
    return swap(model)


def chat_models(model: Model, config: RunnableConfig) -> list[Model]:
    """The chat models that may get the request, the first choice first."""
    found: list[Model] = []

    def note(chat_model: Model) -> Model:
        found.append(chat_model)
        return chat_model

    swap_models(model, note, config)
    return found
