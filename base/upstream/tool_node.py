"""The insides of `ToolNode` and of a tool."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any, cast

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolInvocationError
from langgraph.runtime import get_runtime

from glassloop.base.io import Node
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.tasks import NO_LIMIT
from glassloop.base.upstream.twins import with_methods

with private_names_of("langchain-core"):
    from langchain_core.tools.base import _get_runnable_config_param
    from langchain_core.utils._signature import _signature_parameters
with private_names_of("langgraph-prebuilt"):
    from langgraph.prebuilt.tool_node import _default_handle_tool_errors, _infer_handled_types

    _: object = ToolNode._execute_tool_sync, ToolNode._execute_tool_async
    _ = ToolNode._extract_state, ToolNode._combine_tool_outputs

InvalidArguments = ToolInvocationError


class ToolNodeBase(Node, ToolNode):
    """A `ToolNode` taken apart, so that `run` decides what happens around each call.

    Its public `wrap_tool_call` will not do: that starts a thread pool for each call, and gives a
    sync run no way to an async tool.
    """

    def __init__(self, tools: Sequence[BaseTool]) -> None:
        ToolNode.__init__(self, tools, handle_tool_errors=False)

    def state_of(self, input: Any, config: RunnableConfig) -> Any:
        """The graph's state, also for a task whose input is a list of calls."""
        return self._extract_state(input, config)

    def request(self, call: ToolCall, state: Any, config: RunnableConfig) -> ToolCallRequest:
        runtime = get_runtime()
        metadata = {**config.get("metadata", {}), "lc_tool_call_id": call["id"]}
        tool_runtime: ToolRuntime[Any, Any] = ToolRuntime(
            state=state,
            context=runtime.context,
            config={**NO_LIMIT, **config, "metadata": metadata},
            stream_writer=runtime.stream_writer,
            tool_call_id=call["id"],
            store=runtime.store,
            tools=list(self.tools_by_name.values()),
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )
        return ToolCallRequest(call, self.tools_by_name.get(call["name"]), state, tool_runtime)

    def execute(self, request: ToolCallRequest) -> Any:
        return self._execute_tool_sync(request, "tool_calls", request.runtime.config)

    async def aexecute(self, request: ToolCallRequest) -> Any:
        return await self._execute_tool_async(request, "tool_calls", request.runtime.config)

    def combine(self, outputs: list[Any]) -> Any:
        return self._combine_tool_outputs(outputs, "tool_calls")


def settings_of(node: ToolNode, handling: Any, wrappers: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The error handling that a user gave a `ToolNode`, if any, and its wrappers inside these."""
    with private_names_of("langgraph-prebuilt"):
        own, pair = node._handle_tool_errors, (node._wrap_tool_call, node._awrap_tool_call)
    is_default = own is _default_handle_tool_errors
    return handling if is_default else own, [*wrappers, pair] if any(pair) else [*wrappers]


def is_for_messages(node: object) -> bool:
    """Whether this is a `ToolNode` that answers the calls in the key `messages`."""
    return isinstance(node, ToolNode) and node._messages_key == "messages"


def handled_types(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    """The exceptions that an error handler takes, by its annotation."""
    return _infer_handled_types(handler)


def has_async_body(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    kind = cast(Any, tool.__class__)
    return kind._arun is not BaseTool._arun or kind.ainvoke is not BaseTool.ainvoke


def with_body_inside(
    around: Callable[[Awaitable[Any]], Awaitable[Any]], tool: BaseTool
) -> BaseTool:
    """A twin of an async tool whose body `around` awaits, inside the task that LangChain starts."""
    if cast(Any, tool.__class__)._arun is BaseTool._arun:
        return tool

    async def body(*args: Any, **kwargs: Any) -> Any:
        return await around(tool._arun(*args, **kwargs))

    return with_body(tool, "_arun", body)


def with_body(tool: BaseTool, name: str, body: Any, *more: str) -> BaseTool:
    """A twin with this in place of `_run` or `_arun`. It gets what that takes, and `more`."""
    body.__signature__, body.__annotations__ = _asks_for(getattr(tool.__class__, name), *more)
    return with_methods(tool, **{name: body})


def takes_manager(tool: BaseTool) -> bool:
    return "run_manager" in _asks_for(tool.__class__._run)[1]


@lru_cache(256)
def _asks_for(body: Callable[..., Any], *more: str) -> tuple[inspect.Signature, dict[str, Any]]:
    """All that LangChain reads of a body at each call: whether it takes a manager and a config."""
    config = _get_runnable_config_param(body)
    hints: dict[str, Any] = {config: RunnableConfig} if config else {}
    if "run_manager" in (*_signature_parameters(body), *more):
        hints["run_manager"] = object
    kind = inspect.Parameter.KEYWORD_ONLY
    named = [inspect.Parameter(name, kind, annotation=hint) for name, hint in hints.items()]
    return inspect.Signature(named), hints
