"""The ready-made tools by name, for the command line."""

from collections.abc import Callable
from pathlib import Path

from langchain_core.tools import BaseTool

from glassloop import tools
from glassloop.base.errors import UsageError

_MAKERS: dict[str, Callable[[], BaseTool]] = {
    "calculator": lambda: tools.calculator,
    "current_time": lambda: tools.current_time,
    "web_search": lambda: tools.web_search,
    "read_file": lambda: tools.file_reader(Path.cwd()),
    "python": lambda: tools.python_sandbox(),
    "read_file:hidden": lambda: tools.file_reader(Path.cwd(), hidden=True),
}


def ready_made(name: str) -> BaseTool:
    """Return the tool that a model knows as `name`. `read_file` reads the working directory."""
    if name not in _MAKERS:
        raise UsageError(f"There is no ready-made tool {name!r}. Use one of: {', '.join(_MAKERS)}.")
    return _MAKERS[name]()
