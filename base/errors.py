"""Our exceptions. Each message names the cause and the fix."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class GlassloopError(Exception):
    """The base of every exception that glassloop raises."""


class UsageError(GlassloopError, ValueError):
    """An argument or an input is wrong."""


class ModelError(GlassloopError):
    """The model could not be reached, or could not take the request."""


class ToolTimeout(GlassloopError, TimeoutError):
    """The caller of a tool has stopped waiting."""


class MissingExtra(GlassloopError, ImportError):
    """A feature needs an optional dependency that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"This needs glassloop[{extra}], but {module} cannot be imported. "
            f'In your clone of glassloop, run: pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not one of the choices, and list them."""
    choices = list(choices)
    if value not in choices:
        raise UsageError(unknown(name, value, choices))


def unknown(name: str, value: object, choices: Sequence[object]) -> str:
    """What to say of a value that is not one of the choices."""
    nearest = difflib.get_close_matches(str(value), list(map(str, choices)), n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {name} {value!r}.{guess} Use one of: {', '.join(map(repr, choices))}."
