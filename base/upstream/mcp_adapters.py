"""The insides of a tool that `langchain.mcp` or langchain-mcp-adapters made.

Neither lets us convert a result, so their function is copied with other globals.
"""

from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from glassloop.base.upstream import private_names_of


def from_langchain_mcp(call: Any, convert: Callable[[Any], Any]) -> Any:
    """The tool's coroutine, with `convert` to turn the server's result into its return value."""
    with private_names_of("langchain"):
        return _with_globals(call, _convert_call_tool_result=convert)


def from_mcp_adapters(call: Any, convert: Callable[[Any], Any]) -> Any:
    """The same, but it takes the arguments as one value, and so mistakes none for its `runtime`."""

    def request(args: dict[str, Any], **rest: Any) -> Any:
        return call.__globals__["MCPToolCallRequest"](args=args["arguments"], **rest)

    with private_names_of("langchain-mcp-adapters"):
        return _with_globals(call, _convert_call_tool_result=convert, MCPToolCallRequest=request)


def _with_globals(function: Any, **replaced: Any) -> FunctionType:
    for name in replaced:
        getattr(SimpleNamespace(**function.__globals__), name)
    names = function.__globals__ | replaced
    return FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
