"""`mcp_tools`: the tools of MCP servers, for the length of a `with` block.

A session belongs to the event loop that opened it. So the block runs a loop of its own in a
thread, and each call is handed to that loop from wherever it is made.
"""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal
from langchain_core.tools import BaseTool, ToolException

from glassloop.base.errors import UsageError, require
from glassloop.nodes.tools.mcp_adapters import error_content, usable_schema
from glassloop.nodes.tools.reserved import VerbatimTool
from glassloop.tools.mcp.config import Config, OnSkip, read_servers, skip_or_raise

if TYPE_CHECKING:
    from mcp.types import Tool

    from glassloop.tools.mcp.server import Server


def mcp_tools(config: Config, *, on_skip: OnSkip | None = None) -> "McpTools":
    """Connect to MCP servers in a `with` or `async with` block, which gets a list of their tools.

    Each server keeps one session until the block ends. Any thread or event loop may call the tools.

    Args:
        config: The path of an `mcpServers` file, or the same as a dict.
        on_skip: Is given a sentence for each server or tool that is left out. By default that is
            logged as a warning. If no server works, entering the block raises a `UsageError`.
    """
    return McpTools(config, on_skip or logging.getLogger("glassloop").warning)


class McpTools:
    """What `mcp_tools` returns."""

    def __init__(self, config: Config, on_skip: OnSkip) -> None:
        self._config, self._on_skip = config, on_skip
        self._open: list[ExitStack] = []

    def __enter__(self) -> list[BaseTool]:
        try:
            return self._start().result()
        except BaseException:
            self.__exit__()
            raise

    async def __aenter__(self) -> list[BaseTool]:
        try:
            return await asyncio.wrap_future(self._start())
        except BaseException:
            await self.__aexit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._open.pop().close()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _start(self) -> Future[list[BaseTool]]:
        self._open.append(stack := ExitStack())
        configs = read_servers(self._config, self._on_skip)
        require("fastmcp.client", "mcp")
        from glassloop.tools.mcp.server import Server

        portal = stack.enter_context(start_blocking_portal())
        stack.callback(portal.call, portal.stop, True)  # Cancels every task, and so each server.
        servers = [Server(name, config) for name, config in configs.items()]
        for server in servers:
            portal.start_task(_close_when_cancelled, server)
        return portal.start_task_soon(self._list_tools, servers, portal)

    async def _list_tools(self, servers: list["Server"], portal: BlockingPortal) -> list[BaseTool]:
        listed: dict[Server, list[Tool]] = {}
        faults: list[str] = []

        async def ask(server: "Server") -> None:
            try:
                listed[server] = await server.list_tools()
            except ToolException as error:
                faults.append(str(error))

        async with anyio.create_task_group() as group:
            for server in servers:
                group.start_soon(ask, server)
        malformed = [fault for server in servers for fault in server.malformed_tools]
        skip_or_raise(malformed + sorted(faults), listed, self._on_skip)
        for sentence in (one for server in listed for one in server.misspelt_tools()):
            self._on_skip(sentence)

        uses = Counter(tool.name for tools in listed.values() for tool in tools)
        by_name: dict[str, BaseTool] = {}
        for server in servers:
            prefix = re.sub("[^A-Za-z0-9]", "_", server.name)
            for tool in listed.get(server, ()):
                name = f"{prefix}_{tool.name}" if uses[tool.name] > 1 else tool.name
                if name in by_name:
                    self._on_skip(f"Left out: a second tool named {name!r}, of {server}.")
                else:
                    by_name[name] = _as_langchain_tool(name, tool, server, portal)
        return list(by_name.values())


async def _close_when_cancelled(server: "Server", *, task_status: TaskStatus[None]) -> None:
    try:
        task_status.started()
        await anyio.sleep_forever()
    finally:
        await server.close()


class _McpTool(VerbatimTool):
    """It has no `func`, so that an agent awaits it even in a sync run, and can cancel it."""

    start: Callable[[dict[str, Any]], Future[Any]]

    def _run(self, /, *_: Any, **arguments: Any) -> Any:
        call = self.start(arguments)
        try:
            return call.result()
        finally:
            call.cancel()  # After Ctrl-C.


def _as_langchain_tool(
    name: str, tool: "Tool", server: "Server", portal: BlockingPortal
) -> BaseTool:
    ended = (
        f"{name} needs its `with mcp_tools(...)` block, which has ended. "
        "Run the agent inside the block."
    )

    def start(arguments: dict[str, Any]) -> Future[Any]:
        try:
            return portal.start_task_soon(server.call_tool, tool.name, arguments)
        except RuntimeError:
            raise UsageError(ended) from None

    async def call(**arguments: Any) -> Any:
        try:
            return await asyncio.wrap_future(start(arguments))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise UsageError(ended) from None

    return _McpTool(
        name=name,
        description=tool.description or "",
        args_schema=usable_schema(tool.input_schema),
        start=start,
        coroutine=call,
        response_format="content_and_artifact",
        handle_tool_error=error_content,
        metadata={"mcp": {"tool": tool.model_dump(include={"annotations"}, exclude_none=True)}},
    )
