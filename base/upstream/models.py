"""The private names of LangChain that `models` relies on."""

import sys
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tracers._streaming import _V2StreamingCallbackHandler


class WantsEvents(_V2StreamingCallbackHandler):
    """Marks a callback handler that takes content-block events in place of tokens."""


def wants_events(handler: object) -> bool:
    return isinstance(handler, _V2StreamingCallbackHandler)


def is_stream(handler: object) -> bool:
    """Whether a callback handler feeds `stream_mode="messages"` or `astream_events`."""
    return hasattr(handler, "tap_output_aiter")


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a class of a module that nobody may have imported."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def configured(model: Any, config: RunnableConfig) -> Runnable[Any, Any] | None:
    """The model that `init_chat_model(configurable_fields=...)` stands for in this run."""
    if not is_instance(model, "langchain.chat_models.base", "_ConfigurableModel"):
        return None
    chosen: Runnable[Any, Any] = model._model(config)
    return chosen
