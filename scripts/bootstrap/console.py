"""What the scripts tell a person: notes on stderr, and failures as one line."""

import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tqdm import tqdm  # type: ignore[import-untyped]


class SetupError(Exception):
    """A failure whose message names the cause and the fix."""


class Bar(tqdm):  # type: ignore[misc]
    """Progress in bytes, on stderr. A log gets it too, every ten seconds."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        pace = 0.2 if sys.stderr.isatty() else 10
        super().__init__(*args, **{"unit": "B", "unit_scale": True, **settings}, mininterval=pace)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def last_line(text: str) -> str:
    """The end of a log, which is where a program says why it failed."""
    lines = text.strip().splitlines()
    return lines[-1].strip() if lines else "no output"


def reason(error: BaseException) -> str:
    """An exception's message, on one line."""
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


def run_script(main: Callable[[], int]) -> NoReturn:
    """Exit with the status of `main`, cleaning up on Ctrl-C and SIGTERM alike."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
