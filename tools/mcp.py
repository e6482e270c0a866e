"""Loading the tools of the MCP servers that a config file names."""

import asyncio
import os
from collections import Counter
from typing import Any

from langchain_core.tools import BaseTool

from glassloop.base.errors import UsageError, require
from glassloop.base.workers import in_thread
from glassloop.tools.mcp_config import read_connections

START_SECONDS = 60.0


def load_mcp_tools(config_path: str | os.PathLike[str]) -> list[BaseTool]:
    """Return the tools of every server in an `mcpServers` file.

    The tools are async, and each call opens its own connection, so any event loop may run them.
    Where two servers use one name, those tools get their server's name as a prefix.
    """
    connections = read_connections(config_path)
    client = require("langchain_mcp_adapters.client", "mcp").MultiServerMCPClient(connections)
    # The caller's own thread may be running a loop already.
    offered: dict[str, list[BaseTool]] = in_thread(asyncio.run, _ask_all(client)).result()
    uses = Counter(tool.name for tools in offered.values() for tool in tools)
    for server, tools in offered.items():
        prefix = "".join(c if c.isascii() and c.isalnum() else "_" for c in server)
        for tool in tools:
            if uses[tool.name] > 1:
                tool.name = f"{prefix}_{tool.name}"
    return [tool for tools in offered.values() for tool in tools]


async def _ask_all(client: Any) -> dict[str, list[BaseTool]]:
    answers = await asyncio.gather(*(_ask(client, server) for server in client.connections))
    return dict(zip(client.connections, answers, strict=True))


async def _ask(client: Any, server: str) -> list[BaseTool]:
    try:
        return list(await asyncio.wait_for(client.get_tools(server_name=server), START_SECONDS))
    except Exception as error:
        command = client.connections[server].get("command")
        advice = f"Check that {command!r} runs with its args." if command else "Check its url."
        raise UsageError(f"MCP server {server!r} did not start: {_why(error)}. {advice}") from error


def _why(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS:g} seconds"
    return str(error) or type(error).__name__
