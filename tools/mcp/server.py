"""One MCP server's session: opening it, calling a tool, and opening it again once it is lost."""

import os
from contextlib import suppress
from typing import Any

import anyio
from fastmcp.client import Client
from langchain_core.tools import ToolException
from mcp import ConnectionClosedError, MCPError, types
from mcp.client import MCPMessage, SendNext
from pydantic import ValidationError

from glassloop.base.errors import unknown
from glassloop.base.schemas import pydantic_faults
from glassloop.base.secrets import without_secrets
from glassloop.nodes.tools.mcp_adapters import content_and_artifact
from glassloop.tools.mcp.config import ServerConfig
from glassloop.tools.mcp.transport import HttpError, Transport

START_SECONDS = 60.0

_STATE_IS_GONE = (
    "This call may or may not have taken effect. The next call starts a new session, and all "
    "that the server kept from earlier calls is gone."
)


class Server:
    """Its methods run on one event loop. Each failure is a `ToolException` with no credentials."""

    def __init__(self, name: str, config: ServerConfig) -> None:
        self.name, self._config = name, config
        self.malformed_tools: list[str] = []
        self._secrets = config.secrets()
        self._client: Client[Transport] | None = None
        self._tools: list[types.Tool] = []
        self._lock = anyio.Lock()

    def __str__(self) -> str:
        return f"MCP server {self.name!r}"

    async def list_tools(self) -> list[types.Tool]:
        await self._connected()
        return [tool for tool in self._tools if self._config.offers(tool.name)]

    def misspelt_tools(self) -> list[str]:
        """A sentence for each tool that the config switches on or off, and the server lacks."""
        names, what = [tool.name for tool in self._tools], f"tool in the config of {self}:"
        listed = [*self._config.disabled_tools, *(self._config.enabled_tools or ())]
        return [unknown(what, name, names) for name in listed if name not in names]

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        client = await self._connected()
        try:
            result = await client.call_tool_mcp(name, arguments)
        except Exception as error:
            if not _ends_session(error) and client.is_connected():
                raise self._failure(f"failed: {_cause(error)}.") from None
            why = await _why_lost(client, error)
            await self.close(only=client)
            raise self._failure(f"was lost: {why}. {_STATE_IS_GONE}") from None
        return content_and_artifact(result, self._secrets)

    async def close(self, only: Client[Transport] | None = None) -> None:
        """End the session. With `only`, not if another call has replaced that one by now."""
        with anyio.CancelScope(shield=True):
            async with self._lock:  # So that no new process starts beside the old one.
                if self._client and only in (None, self._client):
                    await _close(self._client)
                    self._client = None

    async def _connected(self) -> Client[Transport]:
        async with self._lock:
            self._client = self._client or await self._connect()
            return self._client

    async def _connect(self) -> Client[Transport]:
        """Try each transport that the server may speak, while it answers that it does not."""
        for kind in self._config.transports():
            transport = Transport(kind, self._config, self._mend)
            client = Client(transport, mode="legacy", auto_initialize=False)
            try:
                with anyio.fail_after(START_SECONDS):
                    await self._open(client)
                return client
            except TimeoutError:
                why = f"no answer in {START_SECONDS:g} seconds"
            except Exception as error:
                why = await _why_lost(client, transport.refusal or error)
            finally:
                if not transport.is_open:
                    await _close(client)
            if not (transport.refusal and transport.refusal.is_wrong_address):
                break
        command = self._config.command
        check = f"that {command!r} runs with its args" if command else "its url and headers"
        raise self._failure(f"did not start: {why}. Check {check}.")

    async def _open(self, client: Client[Transport]) -> None:
        """The handshake comes first: only it gives a session, and old servers die of the other."""
        with anyio.CancelScope(shield=bool(self._config.command)):  # Or a process is orphaned.
            await client.__aenter__()  # type: ignore[no-untyped-call]
        try:
            await client.initialize()
        except MCPError as refused:
            try:
                await client.session.discover()  # Protocol 2026-07-28 has no handshake.
            except MCPError:
                raise refused from refused.__cause__
        has_tools = client.server_capabilities and client.server_capabilities.tools is not None
        self._tools = await client.list_tools() if has_tools else []
        client.transport.is_open = True

    async def _mend(self, request: MCPMessage, send: SendNext) -> dict[str, Any]:
        """The SDK refuses a whole answer for one malformed tool, or for a missing `content`."""
        answer = await send(request)
        if request.method == "tools/call":
            return {"content": []} | answer
        if request.method == "tools/list":
            return answer | {"tools": list(filter(None, map(self._mend_tool, answer["tools"])))}
        return answer

    def _mend_tool(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        try:
            schema = types.Tool.model_validate(entry).input_schema
        except ValidationError as error:
            faults = "; ".join(pydantic_faults(error).splitlines())
            self.malformed_tools.append(f"{entry.get('name')!r} of {self}: {faults}.")
            return None
        # We check no output against its schema, so a faulty one need not cost the tool.
        schema = schema | {"type": "object", "properties": schema.get("properties") or {}}
        return entry | {"inputSchema": schema, "outputSchema": None}

    def _failure(self, what: str) -> ToolException:
        return ToolException(without_secrets(f"{self} {what}", self._secrets))


async def _close(client: Client[Transport]) -> None:
    with anyio.CancelScope(shield=True), suppress(Exception):  # It raises what ended the session.
        await client.close()  # type: ignore[no-untyped-call]


async def _why_lost(client: Client[Transport], error: Exception) -> str:
    exit = await client.transport.exit() if isinstance(error, ConnectionClosedError) else None
    return exit or _cause(error)


def _ends_session(error: Exception) -> bool:
    """A server that has restarted no longer knows our session, and answers 400 or 404."""
    is_forgotten = isinstance(error, HttpError) and error.is_wrong_address
    return is_forgotten or isinstance(error, ConnectionClosedError)


def _cause(error: BaseException) -> str:
    """The innermost cause, since the client's layers wrap it in errors that name none."""
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if inner := error.__cause__ or next((a for a in error.args if isinstance(a, OSError)), None):
        return _cause(inner)
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return (str(error) or type(error).__name__).rstrip(".")
