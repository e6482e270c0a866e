"""The insides of `ToolNode` and of a tool."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import (
    ToolCallRequest,
    ToolInvocationError,
    _configs_for_tool_calls,
    _default_handle_tool_errors,
    _infer_handled_types,
)
from langgraph.runtime import Runtime

from glassloop.base.upstream.nodes import Node

InvalidArguments = ToolInvocationError


class ToolNodeBase(Node, ToolNode):
    """A `ToolNode` taken apart, so that `run` decides what happens around each call."""

    def __init__(self, tools: Sequence[BaseTool], on_invalid: Callable[..., str]) -> None:
        ToolNode.__init__(self, tools, handle_tool_errors=on_invalid)
        Node.__init__(self, name="tools")

    def requests(
        self, input: Any, calls: list[ToolCall], config: RunnableConfig, runtime: Runtime[Any]
    ) -> list[ToolCallRequest]:
        state = self._extract_state(input, config)
        config = {"recursion_limit": DEFAULT_RECURSION_LIMIT, **config}  # or tools would get 25
        requests = []
        for call, call_config in zip(calls, _configs_for_tool_calls(config, calls), strict=True):
            tool_runtime: ToolRuntime[Any, Any] = ToolRuntime(
                state=state,
                context=runtime.context,
                config=call_config,
                stream_writer=runtime.stream_writer,
                tool_call_id=call["id"],
                store=runtime.store,
                tools=list(self.tools_by_name.values()),
                execution_info=runtime.execution_info,
                server_info=runtime.server_info,
            )
            tool = self.tools_by_name.get(call["name"])
            requests.append(ToolCallRequest(call, tool, state, tool_runtime))
        return requests

    def execute(self, request: ToolCallRequest) -> Any:
        return self._execute_tool_sync(request, "tool_calls", request.runtime.config)

    async def aexecute(self, request: ToolCallRequest) -> Any:
        return await self._execute_tool_async(request, "tool_calls", request.runtime.config)

    def combine(self, outputs: list[Any]) -> Any:
        return self._combine_tool_outputs(outputs, "tool_calls")


def tool_node_settings(node: ToolNode) -> tuple[Any, Any, Any]:
    """What a user gave a `ToolNode`: its error handling (or None), and its two wrappers."""
    handling = node._handle_tool_errors
    given = None if handling is _default_handle_tool_errors else handling
    return given, node._wrap_tool_call, node._awrap_tool_call


def handled_types(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    """The exceptions that an error handler takes, by its annotation."""
    return _infer_handled_types(handler)


def has_async_body(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    kind = cast(Any, type(tool))
    return kind._arun is not BaseTool._arun or kind.ainvoke is not BaseTool.ainvoke
