"""Putting a request's tools and settings on a chat model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableBinding

from glassloop.base.errors import UsageError
from glassloop.models.request import Model, Request
from glassloop.models.toolbox import tool_name

TOOL_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls", "tool_config", "toolConfig")

Binding = tuple[Model, dict[str, Any]]
"""The model to invoke, and its keyword arguments."""


def bind_wrap_up(request: Request, no_calls: Any) -> Binding:
    """`no_calls` is the provider's tool choice that forbids calls: see `Backend.no_calls`."""
    if no_calls is None:
        tools = [tool for tool in request.tools if request.tool_choice in (tool_name(tool), "any")]
        own, settings = without_tools(request.bound), without_tools(request.settings)
        return bind(replace(request, tools=tools, bound=own, settings=settings))
    if request.tool_choice != "none":
        return bind(request)
    model, options = bind(replace(request, tool_choice=None))
    if options.get("tools"):
        options = {k: v for k, v in options.items() if k not in ("tool_choice", "tool_config")}
        options |= {"tool_choice": no_calls} if no_calls else {}
    return model, options


def bind(request: Request) -> Binding:
    model: Any = request.model
    own, settings, tools = dict(request.bound), dict(request.settings), list(request.tools)
    # The newest Claude models refuse to be forced. One that then calls nothing is corrected.
    may_force = (getattr(model, "profile", None) or {}).get("tool_choice") is not False
    if request.tool_choice and tools and (may_force or request.tool_choice == "none"):
        settings["tool_choice"] = request.tool_choice
    if not hasattr(model, "bind_tools"):
        return model, own
    if "tools" in own and not own["tools"]:
        own = without_tools(own)
    bound_before = list(own.get("tools", ()))
    if not tools and "response_format" not in settings:
        return model, {**own, **without_tools(settings)}
    if bound_before and not settings and _are_the_same(tools, bound_before):
        return model, own  # The user's binding may say more, such as `strict`.

    tools += [tool for tool in bound_before if _is_built_in(tool) and tool not in tools]
    bound, options = _bind_tools(model, tools, settings)
    own.pop("tools", None)
    return bound, own | (options if tools else without_tools(options))


def without_tools(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in TOOL_OPTIONS}


def _are_the_same(tools: list[Any], bound: list[Any]) -> bool:
    return set(map(tool_name, tools)) == set(filter(None, map(tool_name, bound)))


def _is_built_in(tool: Any) -> bool:
    """Whether the provider runs this tool itself. Gemini nests functions in a nameless tool."""
    is_nameless = isinstance(tool, Mapping) and not tool_name(tool)
    return is_nameless and not tool.get("function_declarations")


def _bind_tools(model: Any, tools: list[Any], settings: Mapping[str, Any]) -> Binding:
    """A plain binding comes apart into model and arguments: that spares a config merge a call."""
    try:
        bound: Model = model.bind_tools(tools, **settings)
    except NotImplementedError as error:
        raise UsageError(
            f"{type(model).__name__} cannot call tools: it does not implement bind_tools. "
            "Use a chat model that does, or pass no tools."
        ) from error
    if isinstance(bound, RunnableBinding) and not (bound.config or bound.config_factories):
        return bound.bound, dict(bound.kwargs)
    return bound, {}
