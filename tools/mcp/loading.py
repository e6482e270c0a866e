"""Loading the tools of the MCP servers that a config file names."""

import asyncio
import os
import re
from collections import Counter
from typing import Any

from langchain_core.tools import BaseTool

from glassloop.base.errors import require
from glassloop.base.workers import in_thread
from glassloop.tools.mcp.config import OnSkip, log_skip, read_connections, skip_or_raise

START_SECONDS = 60.0


def load_mcp_tools(
    config_path: str | os.PathLike[str], on_skip: OnSkip = log_skip
) -> list[BaseTool]:
    """Return the tools of every server in an `mcpServers` file.

    The tools are async, and each call opens its own connection, so any event loop may run them.
    Where two servers use one name, those tools get their server's name as a prefix.
    `on_skip` is told of each server or tool that is left out. If no server works, that is an error.
    """
    connections = read_connections(config_path, on_skip)
    require("langchain_mcp_adapters", "mcp")
    # The caller's own thread may be running a loop already.
    answers = in_thread(asyncio.run, _ask_all(connections, on_skip)).result()
    offered = {name: tools for name, tools in answers.items() if not isinstance(tools, str)}
    faults = [why for why in answers.values() if isinstance(why, str)]
    skip_or_raise(faults, offered, on_skip)

    uses = Counter(tool.name for tools in offered.values() for tool in tools)
    by_name: dict[str, BaseTool] = {}
    for server, tools in offered.items():
        for tool in tools:
            if uses[tool.name] > 1:
                tool.name = f"{re.sub('[^A-Za-z0-9]', '_', server)}_{tool.name}"
            if by_name.setdefault(tool.name, tool) is not tool:
                on_skip(f"Left out: a second tool named {tool.name!r}, of MCP server {server!r}.")
    return list(by_name.values())


async def _ask_all(connections: dict[str, Any], on_skip: OnSkip) -> dict[str, list[BaseTool] | str]:
    answers = await asyncio.gather(*(_ask(*server, on_skip) for server in connections.items()))
    return dict(zip(connections, answers, strict=True))


async def _ask(name: str, connection: dict[str, Any], on_skip: OnSkip) -> list[BaseTool] | str:
    """The server's tools, or why it gave none."""
    from glassloop.tools.mcp.server import Server

    try:
        return await asyncio.wait_for(Server(name, connection).tools(on_skip), START_SECONDS)
    except TimeoutError:
        why = f"no answer in {START_SECONDS:g} seconds"
    except Exception as error:
        why = str(error) or type(error).__name__
    command = connection.get("command")
    advice = f"Check that {command!r} runs with its args." if command else "Check its url."
    return f"MCP server {name!r} did not start: {why}. {advice}"
