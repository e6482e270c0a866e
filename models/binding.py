"""Putting a request's tools and settings on a chat model."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableBinding

from glassloop.base.errors import UsageError
from glassloop.base.upstream.models import is_instance
from glassloop.models.request import Model, Request
from glassloop.models.toolbox import tool_name

TOOL_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls", "tool_config", "toolConfig")


def bind(request: Request) -> tuple[Model, dict[str, Any]]:
    """The model to invoke, and its keyword arguments."""
    model: Any = request.model
    own, settings = request.bound, dict(request.settings)
    if request.tool_choice:
        settings["tool_choice"] = request.tool_choice
    if request.wrap_up:
        own, settings = without_tools(own), without_tools(settings)
    if not hasattr(model, "bind_tools"):
        return model, dict(own)
    tools = [] if request.wrap_up else list(request.tools)
    bound_before = list(own.get("tools") or ())
    if not tools and "response_format" not in settings:
        return model, {**own, **without_tools(settings)}
    if not settings and _names(tools) == _names(bound_before) and all(map(tool_name, tools)):
        return model, dict(own)  # The user's binding may say more, such as `strict`.

    tools += [tool for tool in bound_before if _is_built_in(tool) and tool not in tools]
    if "response_format" in settings and _needs_strict(model):
        settings.setdefault("strict", True)
    bound, options = _unwrapped(_bind_tools(model, tools, settings))
    if not tools:
        options = without_tools(options)
    return bound, {**{key: value for key, value in own.items() if key != "tools"}, **options}


def without_tools(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in TOOL_OPTIONS}


def has_structured_output(model: Any, with_tools: bool) -> bool:
    """Whether the model's profile says that its provider can hold it to a schema."""
    profile = getattr(model, "profile", None)
    name = str(getattr(model, "model_name", None) or getattr(model, "model", "")).lower()
    if with_tools and "gemini" in name and "gemini-3" not in name:
        return False  # These take tools or a schema, not both.
    return isinstance(profile, Mapping) and bool(profile.get("structured_output"))


def _names(tools: list[Any]) -> set[str]:
    return set(filter(None, map(tool_name, tools)))


def _is_built_in(tool: Any) -> bool:
    """Whether the provider runs this tool itself. Gemini nests functions in a nameless tool."""
    is_nameless = isinstance(tool, Mapping) and not tool_name(tool)
    return is_nameless and not tool.get("function_declarations")


def _needs_strict(model: Any) -> bool:
    is_openai = is_instance(model, "langchain_openai.chat_models.base", "BaseChatOpenAI")
    return is_openai and not getattr(model, "use_responses_api", False)


def _bind_tools(model: Any, tools: list[Any], settings: Mapping[str, Any]) -> Model:
    try:
        bound: Model = model.bind_tools(tools, **settings)
    except NotImplementedError as error:
        raise UsageError(
            f"{type(model).__name__} cannot call tools: it does not implement bind_tools. "
            "Use a chat model that does, or pass no tools."
        ) from error
    return bound


def _unwrapped(bound: Model) -> tuple[Model, dict[str, Any]]:
    """A plain binding as its model and arguments, which spares a config merge in each call."""
    if isinstance(bound, RunnableBinding) and not (bound.config or bound.config_factories):
        return bound.bound, dict(bound.kwargs)
    return bound, {}
