"""Ending a request that another thread waits for. It cannot be cancelled, but its socket can."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from glassloop.base.upstream.models import traced_socket


class HangUp(BaseException):
    """Raised in a call that nobody waits for, which closes the provider's stream.

    It is no `Exception`, so that neither LangChain nor a client swallows or retries it.
    """


class _Requests:
    """Those of one `shutting_sockets` block. A socket is theirs until its response is closed."""

    def __init__(self) -> None:
        self._sockets: set[socket.socket] = set()
        self._is_shut, self._lock = False, threading.RLock()

    def trace(self, event: str, _: Any) -> None:
        """httpx's `trace` extension. An HTTP/2 socket carries others' requests, and is left."""
        with self._lock:
            if self._is_shut and event.endswith("send_request_headers.started"):
                raise HangUp  # The client is trying again.
            if event == "http11.send_request_headers.started":
                self._sockets |= traced_socket()
            elif event == "http11.response_closed.started":
                self._sockets -= traced_socket()

    def shut(self) -> None:
        with self._lock:
            self._is_shut = True
            for one in [*self._sockets]:
                with suppress(OSError):
                    one.shutdown(socket.SHUT_RDWR)


_requests: ContextVar[_Requests] = ContextVar("glassloop_requests")


def watch(client: Any) -> None:
    """Let `shutting_sockets` end the requests of a sync httpx client. Others stay as they are."""
    if _follow not in (hooks := client.event_hooks["request"]):
        hooks.append(_follow)


def _follow(request: Any) -> None:
    if requests := _requests.get(None):
        request.extensions.setdefault("trace", requests.trace)


@contextmanager
def shutting_sockets(unless: Callable[[], object]) -> Iterator[None]:
    """At the block's end, end the requests that were begun inside it, and refuse later ones."""
    token = _requests.set(requests := _Requests())
    try:
        yield
    finally:
        _requests.reset(token)
        if not unless():
            requests.shut()
