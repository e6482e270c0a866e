"""Ready-made tools, and those of MCP servers (`mcp/`). Running a call is in `nodes/tools/`.

Each is imported on first use, so its dependencies load only then. The command line also takes
`catalog`, `loading` and the demo's `bookshop` from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glassloop.tools.arithmetic import calculator
    from glassloop.tools.clock import current_time
    from glassloop.tools.mcp.toolset import mcp_tools
    from glassloop.tools.reader import file_reader
    from glassloop.tools.sandbox import python_sandbox
    from glassloop.tools.search import web_search

__all__ = ["calculator", "current_time", "file_reader", "mcp_tools", "python_sandbox", "web_search"]

# No module is named after its export: once imported, it would take the export's place here.
_MODULES = {
    "calculator": "arithmetic",
    "current_time": "clock",
    "file_reader": "reader",
    "mcp_tools": "mcp.toolset",
    "python_sandbox": "sandbox",
    "web_search": "search",
}

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
