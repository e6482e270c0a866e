"""Ending a request that another thread waits for. It cannot be cancelled, but its socket can."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_opened: ContextVar[list[socket.socket]] = ContextVar("glassloop_sockets")


def note_socket(event: str, info: Mapping[str, Any]) -> None:
    """The `trace` extension of a sync httpx request that has its connection to itself."""
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        _opened.get([]).append(info["return_value"].get_extra_info("socket"))


@contextmanager
def shutting_sockets() -> Iterator[None]:
    """At the block's end, shut those that were noted inside it and are still open."""
    token = _opened.set(opened := list[socket.socket]())
    try:
        yield
    finally:
        _opened.reset(token)
        for one in opened:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
