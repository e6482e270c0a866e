"""How a command ends: its exit status, and an error as one line."""

from enum import IntEnum

from glassloop.base.errors import GlassloopError
from glassloop.base.text import one_line
from glassloop.threads.errors import UnknownThread


class Status(IntEnum):
    ANSWERED = 0
    ERROR = 1
    # 2 is a wrong command line
    STOPPED = 3
    """The turn ended without a full answer: at a limit, refused, or on unusable output."""
    PAUSED = 4
    INTERRUPTED = 130

    @classmethod
    def of(cls, stop_reason: str | None) -> "Status":
        """A graph of the user's own may state none."""
        return cls.ANSWERED if stop_reason in (None, "done", "return_direct") else cls.STOPPED


def describe(error: Exception) -> str:
    if isinstance(error, UnknownThread):
        return one_line(f"{error} {error.__notes__[0]}", 1000)
    if isinstance(error, GlassloopError):
        return one_line(error, 1000)
    return f"{one_line(f'{type(error).__name__}: {error}', 1000)} (GLASSLOOP_DEBUG=1 shows where)"
