"""Loading a user's Python code, for its tools or for one named object."""

import importlib.util
import inspect
import os
import symtable
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text
from glassloop.nodes.tools.convert import as_tools

_PROJECT_FILES = ("pyproject.toml", "langgraph.json")
_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))

_folders: dict[str, bool] = {}
"""Those that the files loaded so far import from, and whether each was added to the path."""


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
    """The object that `file.py:name` or `module:name` names. The name may have dots."""
    where, _, name = spec.rpartition(":")
    if not where or not _is_dotted(name):
        raise UsageError(f"{spec!r} names no object. Write it as file.py:name or module:name.")
    if _is_dotted(where) and not where.endswith(".py") and not Path(where).is_file():
        add_to_path(Path.cwd(), Path.cwd() / "src")
        with explained(where):
            found = importlib.import_module(where)
    else:
        found, _ = _run_file(Path(where).expanduser())
    for part in name.split("."):
        if not hasattr(found, part):
            names = ", ".join(key for key in dir(found) if not key.startswith("_")) or "nothing"
            raise UsageError(f"{where} has no {name!r}. It has: {names}.")
        found = getattr(found, part)
    return found


def add_to_path(first: Path, *last: Path) -> None:
    """Make folders importable. Only the first can hide what is installed."""
    if str(first) not in sys.path:
        sys.path.insert(0, str(first))
    sys.path += [str(folder) for folder in dict.fromkeys(last) if str(folder) not in sys.path]


@contextmanager
def explained(what: str | Path) -> Iterator[None]:
    """Report a failure of the user's code with its place, and with what is missing."""
    try:
        yield
    except SyntaxError as error:
        where = f"{error.filename or what}" + (f", line {error.lineno}" if error.lineno else "")
        raise UsageError(
            f"{where}: {error.msg}. Fix the file and try again. If it is written for a Python "
            f"newer than {sys.version_info.major}.{sys.version_info.minor}, run glassloop in that."
        ) from error
    except (Exception, SystemExit) as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        own = [(f.f_code.co_filename, line) for f, line in frames if not is_library(f.f_globals)]
        place = "".join(f" ({file}, line {line})" for file, line in own[-1:])
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and error.name:
            package, dot, _ = error.name.partition(".")
            fix = f"the version of {package} that has it" if dot else f"what provides {package}"
            cause += f". Install {fix} beside glassloop, in {sys.prefix}."
        elif isinstance(error, KeyError) and frames[-1][0].f_globals is vars(os):
            cause = f"the environment variable {error.args[0]} is not set. Set it and try again."
        raise UsageError(f"{what} failed as it loaded{place}: {cause}") from error


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals are those of Python, glassloop or an installed package."""
    file = str(namespace.get("__file__"))
    package = str(namespace.get("__name__")).partition(".")[0]
    return package == "glassloop" or file.startswith(_INSTALLED) or "site-packages" in file


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _is_function_of(module: ModuleType, item: object) -> bool:
    function: Any = inspect.unwrap(item) if callable(item) else None
    return inspect.isfunction(function) and function.__module__ == module.__name__


def _run_file(path: Path) -> tuple[ModuleType, str]:
    """Run a file as a module of its own, which can import its neighbours and its package."""
    source = _source(path)
    name = f"_glassloop_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    folder = path.resolve().parent
    roots = _roots(folder)
    _import_from([*roots, folder])
    package = next((folder.relative_to(root).parts for root in roots if root != folder), ())
    module.__spec__ = ModuleSpec(".".join([*package, name]), None)  # for relative imports
    with explained(path):
        exec(compile(source, module.__file__, "exec"), vars(module))
    return module, source


def _import_from(folders: list[Path]) -> None:
    """Let a file's folders come before those of earlier files, which may use the same names."""
    earlier = [folder for folder in sys.path if _folders.get(folder)]
    sys.path[:] = [folder for folder in sys.path if folder not in earlier]
    for folder in map(str, folders):
        _folders[folder] = folder not in sys.path
    add_to_path(*folders)
    sys.path += [folder for folder in earlier if folder not in sys.path]
    hidden = {
        name.partition(".")[0] for name, one in [*sys.modules.items()] if _is_hidden(name, one)
    }
    for name in [name for name in sys.modules if name.partition(".")[0] in hidden]:
        del sys.modules[name]


def _is_hidden(name: str, module: object) -> bool:
    """Whether a module came from an earlier file's folder, and would now come from another."""
    names = vars(module) if type(module) is ModuleType else {}
    if not names.get("__file__") or is_library(names):
        return False
    above = Path(names["__file__"]).parents[name.count(".") + ("__path__" in names) :]
    if not above or (home := str(above[0])) not in _folders:
        return False
    homes = (
        folder for folder in sys.path if PathFinder.find_spec(name.partition(".")[0], [folder])
    )
    return os.path.abspath(next(homes, home)) != home


def _roots(folder: Path) -> list[Path]:
    """Where imports start: outside the folder's package, then in `src` and the project's folder."""
    above = [folder, *folder.parents]
    roots = [next((one for one in above if not (one / "__init__.py").exists()), folder)]
    for one in above:
        if one == Path.cwd() or any((one / name).exists() for name in _PROJECT_FILES):
            return [*roots, one]
        if one.name == "src":
            roots.append(one)
    return roots


def _source(path: Path) -> str:
    """The file as Python would read it, or else in whatever encoding it was saved."""
    try:
        declared = importlib.util.decode_source(path.read_bytes()) if path.is_file() else None
    except (SyntaxError, UnicodeDecodeError, OSError):
        declared = None
    return read_text(path) if declared is None or "\0" in declared else declared
