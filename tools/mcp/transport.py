"""Reaching an MCP server over stdio, streamable HTTP or SSE.

fastmcp's own transports do not say why a connection failed, refuse a result of over 1 MB, and
drop an SSE session that has been idle for five minutes.
"""

import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import Process
from fastmcp.client.transports import ClientTransport
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from glassloop.base.secrets import without_secrets
from glassloop.base.text import printable
from glassloop.base.upstream.mcp import PerRequestError, process_of
from glassloop.base.workers import in_thread
from glassloop.tools.mcp.config import ServerConfig

POLL_SECONDS = 0.2


class HttpError(PerRequestError):
    """An HTTP status, which the SDK would not name. It fails one request, and not the session."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}".strip())
        self.is_wrong_address = response.status_code in (400, 404, 405)


class Transport(ClientTransport):
    """One connection.

    Attributes:
        is_open: Set this once the handshake is over.
        refusal: The last response during the handshake, if it was an error.
    """

    def __init__(self, kind: str, config: ServerConfig, middleware: Any) -> None:
        self._kind, self._config, self._middleware = kind, config, middleware
        self._process: Process | None = None
        self.is_open = False
        self.refusal: HttpError | None = None

    async def exit(self) -> str | None:
        """How the server's process ended, if it does within a moment."""
        with anyio.move_on_after(1):
            await self._exited()
        if self._process is None or (status := self._process.returncode) is None:
            return None
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"its process {how}"

    @asynccontextmanager
    async def connect_session(
        self, *, transport_options: Any = None, **options: Any
    ) -> AsyncIterator[ClientSession]:
        async with AsyncExitStack() as stack:
            read, write = await (self._start if self._kind == "stdio" else self._reach)(stack)
            options |= {"middleware": [self._middleware], "validate_tool_results": False}
            yield await stack.enter_async_context(ClientSession(read, write, **options))

    async def _start(self, stack: AsyncExitStack) -> Any:
        launch = self._config.model_dump(include={"command", "args", "env", "cwd"})
        source, sink = os.pipe()
        in_thread(_relay, source, self._config.secrets())
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        with open(sink, "w") as log:
            client = stdio_client(StdioServerParameters(**launch), log)
            streams = await stack.enter_async_context(client)
        self._process = process_of(client)
        tasks.start_soon(self._end_children_with_server)
        return streams

    async def _exited(self) -> None:
        """`Process.wait` would also wait for each child that holds one of the server's pipes."""
        while self._process and self._process.returncode is None:
            await anyio.sleep(POLL_SECONDS)

    async def _end_children_with_server(self) -> None:
        """The SDK ends a server's children only if the server itself would not exit."""
        try:
            await self._exited()
        finally:
            if self._process and sys.platform != "win32":
                with suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)

    async def _reach(self, stack: AsyncExitStack) -> Any:
        url = self._config.url
        http = httpx2.AsyncClient(
            headers=self._config.headers,
            timeout=httpx2.Timeout(30, read=None),  # The agent times each call.
            event_hooks={"response": [self._check]},
        )
        if self._kind == "sse":
            client = sse_client(
                url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=None
            )
        else:
            await stack.enter_async_context(http)
            client = streamable_http_client(
                url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
        return await stack.enter_async_context(client)

    async def _check(self, response: httpx2.Response) -> None:
        error = HttpError(response) if response.is_error else None
        is_message = response.request.method == "POST"
        if not self.is_open and (is_message or self._kind == "sse"):
            self.refusal = error
        if error and is_message and self._is_fatal(error, response.request):
            raise error

    def _is_fatal(self, error: HttpError, request: httpx2.Request) -> bool:
        """Otherwise the body may hold an error of the protocol's, which the SDK should read."""
        has_session = "mcp-session-id" in request.headers
        return self._kind == "sse" or (self.is_open and (has_session or not error.is_wrong_address))


def _relay(source: int, secrets: list[str]) -> None:
    """Show the server's log. It cannot be given `sys.stderr`, which in a notebook is no file."""
    with open(source, encoding="utf-8", errors="replace") as log:
        for line in log:
            print(printable(without_secrets(line, secrets)), end="", file=sys.stderr)
