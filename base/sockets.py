"""Ending a request that another thread waits for. It cannot be cancelled, but its socket can."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar


class HangUp(BaseException):
    """Raised in a call that nobody waits for, which closes the provider's stream.

    It is no `Exception`, so that neither LangChain nor a client swallows or retries it.
    """


class Sockets:
    """Those that the requests of one model call are using. `upstream/clients.py` reports them."""

    def __init__(self) -> None:
        self._in_use: dict[object, socket.socket] = {}
        self._is_shut, self._lock = False, threading.RLock()

    def add(self, request: object, used: socket.socket | None) -> None:
        """A request is about to be sent. With no socket of its own, it can only be refused."""
        with self._lock:
            if self._is_shut:
                raise HangUp
            if used:
                self._in_use[request] = used

    def remove(self, request: object) -> None:
        """The request's socket goes back to its pool, for anyone to use."""
        with self._lock:
            self._in_use.pop(request, None)

    def shut(self) -> None:
        with self._lock:
            self._is_shut = True
            for used in [*self._in_use.values()]:
                with suppress(OSError):
                    used.shutdown(socket.SHUT_RDWR)


SOCKETS: ContextVar[Sockets | None] = ContextVar("glassloop_sockets", default=None)


@contextmanager
def shutting_sockets() -> Iterator[None]:
    """At the block's end, end the requests of the model call inside it, and refuse later ones."""
    token = SOCKETS.set(sockets := Sockets())
    try:
        yield
    finally:
        SOCKETS.reset(token)
        sockets.shut()
