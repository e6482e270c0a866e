"""Keeping what a user's code prints out of the answer, and from steering the terminal."""

import codecs
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from queue import Empty, SimpleQueue

from rich.console import Console

from glassloop.base.text import printable

_STDOUT, _STDERR = 1, 2
_PROMPT_PAUSE = 0.5
"""Seconds of silence after which a line that has no end is shown."""
_LAST_WORDS = 2
"""Seconds to wait for the output's end, which a process that a tool left running holds open."""


@contextmanager
def captured(console: Console) -> Iterator[None]:
    """Show all that this process and its children print on the console, as printable text.

    Inside the block, only the console and its `file` reach the screen directly.
    """
    screen = console.file
    source, sink = os.pipe()
    relay = threading.Thread(target=_relay, args=(source, console), daemon=True)
    _flush()
    with ExitStack() as stack:
        direct = open(os.dup(screen.fileno()), "w", encoding=console.encoding, errors="replace")  # noqa: SIM115
        console.file = stack.enter_context(direct)
        stack.callback(setattr, console, "file", screen)
        relay.start()
        stack.callback(relay.join, _LAST_WORDS)
        stack.callback(os.close, sink)
        for descriptor in (_STDOUT, _STDERR):
            stack.enter_context(_redirected(descriptor, sink))
        stack.callback(_flush)
        stack.enter_context(redirect_stdout(sys.stderr))  # which does not hold lines back
        yield


@contextmanager
def _redirected(descriptor: int, to: int) -> Iterator[None]:
    original = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


def _read(source: int, pieces: SimpleQueue[str | None]) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with open(source, "rb", buffering=0) as pipe:
        while data := pipe.read(2**16):
            pieces.put(decoder.decode(data))
    pieces.put(None)


def _relay(source: int, console: Console) -> None:
    """Print whole lines, since the spinner would draw over half of one. A prompt counts as one."""
    pieces, rest = SimpleQueue[str | None](), ""
    threading.Thread(target=_read, args=(source, pieces), daemon=True).start()
    piece: str | None = ""
    while piece is not None:
        try:
            piece = pieces.get(timeout=_PROMPT_PAUSE if rest else None)
        except Empty:
            piece = "\n"
        lines, newline, rest = (rest + (piece or "")).rpartition("\n")
        if newline:
            console.out(printable(lines + newline), end="", highlight=False)
    if rest:
        console.out(printable(rest), highlight=False)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
