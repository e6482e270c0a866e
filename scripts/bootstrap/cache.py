"""The folder that holds all that is downloaded, and the locks that let processes share it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bootstrap.console import SetupError, reason, say


def cache_dir() -> Path:
    """$GLASSLOOP_CACHE, else $XDG_CACHE_HOME/glassloop, else ~/.cache/glassloop."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = Path(os.environ.get("GLASSLOOP_CACHE") or base / "glassloop").expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"Cannot make the cache folder ({reason(error)}). Set GLASSLOOP_CACHE to another one."
        ) from error
    if not os.access(folder, os.W_OK):
        raise SetupError(f"Cannot write to {folder}. Set GLASSLOOP_CACHE to another folder.")
    return folder


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Be the only process that is setting up `name`."""
    lock = FileLock(cache_dir() / "locks" / f"{name}.lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        say(f"Waiting for another process that is setting up {name}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
