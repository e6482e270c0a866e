"""The tools that `--tools`, `--tool` and `--mcp` ask for."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from langchain_core.tools import BaseTool

from glassloop.base.text import printable
from glassloop.tools.catalog import ready_made
from glassloop.tools.loading import load_tools
from glassloop.tools.mcp.toolset import mcp_tools


@contextmanager
def gather_tools(
    files: list[Path] | None, names: list[str] | None, mcp: Path | None
) -> Iterator[list[BaseTool]]:
    """The MCP servers run until the block ends."""
    own = [
        *(tool for file in files or () for tool in load_tools(file)),
        *(ready_made(name) for name in dict.fromkeys(names or ())),
    ]
    with mcp_tools(mcp, on_skip=_warn) if mcp else nullcontext([]) as served:
        yield [*own, *served]


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)
