"""An MCP server for the tests. It speaks over stdio."""

import os

from mcp.server.fastmcp import FastMCP

server = FastMCP("shop", log_level="ERROR")


@server.tool()
def price(title: str) -> str:
    """Look up a book's price."""
    return {"Dune": "9"}[title] + os.environ.get("CURRENCY", "")


@server.tool()
def die() -> str:
    """End the server in the middle of a call."""
    os._exit(1)


if __name__ == "__main__":
    server.run()
