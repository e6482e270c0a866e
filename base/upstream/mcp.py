"""The insides of a tool that langchain-mcp-adapters made."""

import inspect
from types import SimpleNamespace
from typing import Any

from langchain_core.tools import BaseTool
from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool

from glassloop.base.upstream import private_names_of


def intercepted(tool: BaseTool, interceptor: Any) -> Any:
    """The tool's coroutine, with one more interceptor outside its own.

    The adapter takes interceptors only as it makes a tool, and keeps its arguments in a closure.
    """
    closure = inspect.getclosurevars(tool.coroutine).nonlocals  # type: ignore[attr-defined]
    with private_names_of("langchain-mcp-adapters"):
        made_with = SimpleNamespace(**closure)
        remade: Any = convert_mcp_tool_to_langchain_tool(
            made_with.session,
            made_with.tool,
            connection=made_with.connection,
            callbacks=made_with.callbacks,
            server_name=made_with.server_name,
            tool_interceptors=[interceptor, *(made_with.tool_interceptors or ())],
        )
    return remade.coroutine
