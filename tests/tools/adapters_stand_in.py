"""Tools that are made as langchain-mcp-adapters makes them, with a scripted server behind them.

It has only what glassloop relies on: the module's name, two of its globals, and a coroutine that
takes `runtime` beside the tool's own arguments.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.tools import StructuredTool
from mcp.types import CallToolResult


@dataclass
class MCPToolCallRequest:
    name: str
    args: dict
    runtime: Any

    override = replace


def _convert_call_tool_result(result):
    raise AssertionError("glassloop converts the result itself")


async def serve(request):
    echo = {"content": [{"type": "text", "text": json.dumps(request.args)}]}
    return CallToolResult.model_validate(request.args["result"] if request.name == "give" else echo)


def tools_for(listed, tool_interceptors=()):
    send = serve
    for interceptor in reversed(tool_interceptors):
        send = partial(interceptor, handler=send)

    def tool_for(name, schema):
        async def call(runtime=None, **arguments):
            request = MCPToolCallRequest(name=name, args=arguments, runtime=runtime)
            return _convert_call_tool_result(await send(request))

        return StructuredTool(
            name=name,
            args_schema=schema,
            coroutine=call,
            response_format="content_and_artifact",
            handle_tool_error=True,
        )

    return [tool_for(tool["name"], tool["inputSchema"]) for tool in listed]


__name__ = "langchain_mcp_adapters.tools"
