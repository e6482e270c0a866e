"""The insides of the MCP SDK's client."""

from types import SimpleNamespace
from typing import Any

from anyio.abc import Process

from glassloop.base.upstream import private_names_of

with private_names_of("mcp"):
    from mcp.shared._per_request_error import PerRequestError

__all__ = ["PerRequestError", "process_of"]


def process_of(stdio_client: Any) -> Process:
    """The server that an entered `stdio_client` has started."""
    with private_names_of("mcp"):
        process: Process = SimpleNamespace(**stdio_client.gen.ag_frame.f_locals).process
    return process
