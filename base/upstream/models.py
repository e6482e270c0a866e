"""The private name of LangChain's configurable model."""

import sys
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from glassloop.base.upstream import private_names_of


def configured(model: Any, config: RunnableConfig) -> Runnable[Any, Any] | None:
    """The model that `init_chat_model(configurable_fields=...)` stands for in this run."""
    kind = getattr(sys.modules.get("langchain.chat_models.base"), "_ConfigurableModel", ())
    if not isinstance(model, kind):
        return None
    with private_names_of("langchain"):
        build = model._model
    chosen: Runnable[Any, Any] = build(config)
    return chosen
