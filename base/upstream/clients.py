"""The private names of httpx and botocore that tell which socket a model's request is using."""

import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial, wraps
from itertools import islice
from typing import Any

from langchain_core.language_models import BaseChatModel

from glassloop.base.sockets import SOCKETS
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.twins import with_methods

with private_names_of("langchain-core"):
    _ = BaseChatModel._stream


class _Sending(threading.local):
    sockets: Any = None
    """Those of the call whose model this thread is running. A callback has the call's context, and
    may use the same client, so a context variable could not tell the model's requests from its."""


_sending = _Sending()


def reporting_sockets(model: Any) -> Any:
    """A twin of the model, whose requests end with the `shutting_sockets` block around this."""
    if not ((sockets := SOCKETS.get()) and isinstance(model, BaseChatModel)):
        return model

    def send(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer, _sending.sockets = _sending.sockets, sockets
        try:
            return method(*args, **kwargs)
        finally:
            _sending.sockets = outer

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks = send(model._stream, *args, **kwargs)
        yield from send(list, islice(chunks, 1))  # The request is sent for the first chunk.
        yield from chunks

    generate = wraps(model._generate)(partial(send, model._generate))
    can_stream = model.__class__._stream is not BaseChatModel._stream  # as LangChain tells it
    return with_methods(model, _generate=generate, **({"_stream": stream} if can_stream else {}))


def hook_client(model: Any) -> bool:
    """Have the model's sync HTTP client report its sockets. False if it has none that we know."""
    httpx = tuple(sys.modules[name].Client for name in ("httpx", "httpx2") if name in sys.modules)
    botocore = getattr(sys.modules.get("botocore.httpsession"), "URLLib3Session", ())
    names = ("client", "_client", "_api_client", "_httpx_client", "_endpoint", "http_session")
    holders = [model]
    for _ in range(3):  # from the chat model, through its provider's SDK
        holders = [inner for one in holders for name in names if (inner := getattr(one, name, 0))]
        for one in holders:
            if isinstance(one, (httpx, botocore)):
                (_hook_httpx if isinstance(one, httpx) else _hook_botocore)(one)
                return True
    return False


def _hook_httpx(client: Any) -> None:
    hooks = client.event_hooks["request"]
    if not any(getattr(hook, "func", None) is _trace_request for hook in hooks):
        hooks.append(partial(_trace_request, client))


def _trace_request(client: Any, request: Any) -> None:
    if not (sockets := _sending.sockets):
        return

    def trace(event: str, _: Any) -> None:
        if event == "http11.send_request_headers.started":
            pool = _unwrap(client._transport_for_url(request.url), "_pool")
            for one in [*getattr(pool, "_requests", ())]:
                if one.request.extensions.get("trace") is trace:
                    stream = _unwrap(one.connection, "_network_stream")
                    sockets.add(request, stream and stream.get_extra_info("socket"))
        elif event == "http11.response_closed.started":
            sockets.remove(request)

    sockets.add(request, None)  # An HTTP/2 socket carries others' requests, and is never added.
    request.extensions.setdefault("trace", trace)


def _unwrap(handler: Any, name: str) -> Any:
    """An attribute of a transport or a connection, or of the one that it wraps."""
    while handler and not hasattr(handler, name):
        parts = getattr(handler, "__dict__", {}).values()
        handler = next((part for part in parts if hasattr(part, "handle_request")), None)
    return getattr(handler, name, None)


def _hook_botocore(session: Any) -> None:
    kinds = session._pool_classes_by_scheme
    if not issubclass(kinds["https"], _ReportingPool):
        for scheme, kind in kinds.items():
            kinds[scheme] = type(kind.__name__, (_ReportingPool, kind), {})
        session.close()  # which drops the pools that it has. Requests under way go on.


class _ReportingPool:
    """Mixed into urllib3's connection pool."""

    def _validate_conn(self, conn: Any) -> None:
        super()._validate_conn(conn)  # type: ignore[misc]
        conn.reported_to = _sending.sockets
        if conn.reported_to:
            if conn.sock is None:  # Only HTTPS has connected by now.
                conn.connect()
            conn.reported_to.add(conn, conn.sock)

    def _put_conn(self, conn: Any) -> None:
        if sockets := getattr(conn, "reported_to", None):
            sockets.remove(conn)
        super()._put_conn(conn)  # type: ignore[misc]
