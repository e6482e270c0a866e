"""Loading a user's Python file, for its tools or for one named object."""

import importlib.util
import inspect
import symtable
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool

from glassloop.base.errors import UsageError
from glassloop.tools.convert import as_tools
from glassloop.tools.text_files import read_text


def load_tools(path: str | Path) -> list[BaseTool]:
    """The public functions and tools that the file itself defines, in its order."""
    module, source = _run_file(Path(path))
    symbols = symtable.symtable(source, str(path), "exec").get_symbols()
    own = {s.get_name() for s in symbols if s.is_assigned() and not s.get_name().startswith("_")}
    defined = {id(item): item for name, item in vars(module).items() if name in own}.values()
    tools = [item for item in defined if isinstance(item, BaseTool)]
    bodies = [getattr(tool, body, None) for tool in tools for body in ("func", "coroutine")]
    found = [
        item
        for item in defined
        if isinstance(item, BaseTool) or (_is_function_of(module, item) and item not in bodies)
    ]
    if not found:
        raise UsageError(f"{path} defines no tools. Add a function with a docstring.")
    try:
        return [tool for tool in as_tools(found) if isinstance(tool, BaseTool)]
    except UsageError as error:
        raise UsageError(f"{path}: {error} A name that starts with _ is left out.") from error


def load_object(spec: str) -> Any:
    """The object that `file.py:name` names."""
    path, _, name = spec.rpartition(":")
    if not path or not name.isidentifier():
        raise UsageError(f"{spec!r} names no object. Write it as file.py:name.")
    module, _ = _run_file(Path(path))
    if not hasattr(module, name):
        names = ", ".join(key for key in vars(module) if not key.startswith("_")) or "nothing"
        raise UsageError(f"{path} has no {name!r}. It has: {names}.")
    return getattr(module, name)


def _is_function_of(module: ModuleType, item: object) -> bool:
    function: Any = inspect.unwrap(item) if callable(item) else None
    return inspect.isfunction(function) and function.__module__ == module.__name__


def _run_file(path: Path) -> tuple[ModuleType, str]:
    """Run a file as a module of its own, with its folder importable as it would be for a script."""
    source = _source(path)
    name = f"_glassloop_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except SyntaxError as error:
        where = f"{error.filename or path}" + (f", line {error.lineno}" if error.lineno else "")
        raise UsageError(f"{where}: {error.msg}. Fix the file and try again.") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == module.__file__]
        raise UsageError(
            f"{path}{''.join(lines[-1:])} failed as it loaded: {type(error).__name__}: {error}"
        ) from error
    return module, source


def _source(path: Path) -> str:
    """The file as Python would read it, or else in whatever encoding it was saved."""
    try:
        declared = importlib.util.decode_source(path.read_bytes()) if path.is_file() else None
    except (SyntaxError, UnicodeDecodeError, OSError):
        declared = None
    return read_text(path) if declared is None or "\0" in declared else declared
