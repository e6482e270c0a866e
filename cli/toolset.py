"""The tools that `--tools`, `--tool` and `--mcp` ask for."""

import sys
from pathlib import Path

from langchain_core.tools import BaseTool

from glassloop.base.text import printable
from glassloop.tools.catalog import ready_made
from glassloop.tools.loading import load_tools
from glassloop.tools.mcp.loading import load_mcp_tools


def gather_tools(
    files: list[Path] | None, names: list[str] | None, mcp: Path | None
) -> list[BaseTool]:
    return [
        *(tool for file in files or () for tool in load_tools(file)),
        *(ready_made(name) for name in dict.fromkeys(names or ())),
        *(load_mcp_tools(mcp, _warn) if mcp else ()),
    ]


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)
