"""Talking to one MCP server, with a new connection for each request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from langchain_core.tools import BaseTool
from langchain_mcp_adapters.sessions import create_session
from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool
from mcp import ClientSession, types
from pydantic import BaseModel, Field, ValidationError

from glassloop.base.schemas import pydantic_faults
from glassloop.tools.mcp.config import OnSkip


class _Page(BaseModel):
    tools: list[dict[str, Any]]
    nextCursor: str | None = None


class _Result(types.CallToolResult):
    """Some servers leave out `content` beside `structuredContent`."""

    content: list[types.ContentBlock] = Field(default_factory=list)


class Server:
    """Stands in for a `ClientSession`, which fails every call if one listed tool is malformed."""

    def __init__(self, name: str, connection: Any) -> None:
        self._name, self._connection = name, connection

    async def tools(self, on_skip: OnSkip) -> list[BaseTool]:
        tools = []
        for entry in await self._list_tools():
            try:
                tool = types.Tool.model_validate(entry)
            except ValidationError as error:
                faults = "; ".join(pydantic_faults(error).splitlines())
                on_skip(f"Left out: {entry.get('name')!r} of MCP server {self._name!r}: {faults}.")
            else:
                tools.append(convert_mcp_tool_to_langchain_tool(cast(ClientSession, self), tool))
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], **_: Any) -> Any:
        params = types.CallToolRequestParams(name=name, arguments=arguments)
        request = types.ClientRequest(types.CallToolRequest(params=params))
        async with self._session() as session:
            await session.initialize()
            return await session.send_request(request, _Result)

    async def _list_tools(self) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = []
        async with self._session() as session:
            has_more, params = (await session.initialize()).capabilities.tools is not None, None
            while has_more:
                request = types.ClientRequest(types.ListToolsRequest(params=params))
                page = await session.send_request(request, _Page)
                listed += page.tools
                has_more = bool(page.nextCursor)
                params = types.PaginatedRequestParams(cursor=page.nextCursor)
        return listed

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[ClientSession]:
        """A failure comes out as its cause, and not as the groups that the client puts round it."""
        try:
            async with create_session(self._connection) as session:
                yield session
        except ExceptionGroup as group:
            cause: Exception = group
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            raise cause from None
