"""A request to a model as plain data, with nothing in it that could be a key or a header."""

from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from glassloop.base.recorded import LEFT_OUT
from glassloop.models.request import Request, Sent

SETTINGS = (
    *("tool_choice", "parallel_tool_calls", "strict", "response_format", "format"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "stop_sequences"),
    *("frequency_penalty", "presence_penalty", "repeat_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict", "num_ctx"),
    *("reasoning", "reasoning_effort", "thinking", "thinking_budget", "think", "verbosity"),
)
"""The settings whose values are stored. Any other might hold a secret, so only its name is."""

_FUNCTION_KEYS = {"function", "parameters", "input_schema", "toolSpec", "function_declarations"}


def as_asked(request: Request) -> dict[str, Any]:
    """The request as the graph made it, before it was fitted to a model."""
    choice = {"tool_choice": request.tool_choice} if request.tool_choice else {}
    return {
        "messages": [*request.system, *request.messages],
        "note": request.note,
        "tools": list(map(_tool, request.tools)),
        "settings": _settings({**request.settings, **choice}),
    }


def as_sent(sent: Sent) -> dict[str, Any]:
    """One call, as the model's client got it."""
    model, options = getattr(sent.model, "bound", sent.model), dict(sent.options)
    tools = options.pop("tools", None) or ()
    options |= options.pop("options", None) or {}  # where Ollama has its settings
    own = {name: getattr(model, name, None) for name in SETTINGS}
    return {
        "model": name_of(model),
        "messages": list(sent.messages),
        "tools": list(map(_tool, tools)),
        "settings": _settings(own | options),
        "failed": sent.reply is None,
    }


def name_of(model: Any) -> str:
    names = (getattr(model, key, None) for key in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), type(model).__name__)


def _settings(given: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v if k in SETTINGS else LEFT_OUT for k, v in given.items() if v is not None}


def _tool(tool: Any) -> Any:
    if isinstance(tool, BaseTool) or callable(tool):
        return convert_to_openai_tool(tool)
    fields = dict(tool)
    if any(fields.get(key) for key in _FUNCTION_KEYS):
        return fields
    # A tool that the provider runs, such as an MCP server, may come with its credentials.
    return {k: v if k in ("type", "name") else LEFT_OUT for k, v in fields.items() if v is not None}
