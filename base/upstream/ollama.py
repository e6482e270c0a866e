"""The private names of `ChatOllama` and of Ollama's client, for what they cannot send or read."""

import json
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx
from langchain_core.exceptions import IncompleteStreamError
from langchain_ollama import ChatOllama
from ollama import Image, ResponseError

from glassloop.base.io import Io
from glassloop.base.text import well_formed
from glassloop.base.upstream import private_names_of

READ_TIMEOUT = 600.0
"""Seconds of silence from Ollama. Loading a model and reading a long prompt on a CPU are slow."""
CONNECT_TIMEOUT = 10.0
TOKEN_REPEATS = 30
"""Ollama stops a model that writes one token more often than this in a row. Later versions send
an error, but 0.24 only ends the stream."""


def _http(model: ChatOllama) -> tuple[Any, Any]:
    """The sync and the async httpx client that the model would post through."""
    with private_names_of("langchain-ollama"):
        client, async_client = model._client, model._async_client
    with private_names_of("ollama"):
        return client._client, async_client._client


def ollama_address(model: ChatOllama) -> str:
    url = _http(model)[0].base_url
    return str(url.copy_with(username=None, password=None)).rstrip("/")


async def ollama_show(model: ChatOllama, io: Io) -> dict[str, Any]:
    """What the server knows about a model."""
    response = await _post(model, "/api/show", io)
    _check(response)
    shown: dict[str, Any] = response.json()
    return shown


async def ollama_unload(model: ChatOllama, io: Io) -> None:
    """Have the server load the model afresh. If it cannot, the next request says why."""
    with suppress(httpx.HTTPError):
        await _post(model, "/api/generate", io, keep_alive=0)


async def _post(model: ChatOllama, path: str, io: Io, **body: Any) -> httpx.Response:
    client, async_client = _http(model)
    request = _request(client, path, {"model": model.model, **body})
    response: httpx.Response = await io.either(client.request, async_client.request, **request)
    return response


def rewired(model: ChatOllama) -> ChatOllama:
    """A copy of the model whose requests and replies go through `_Wire`.

    `ChatOllama` drops the server's thinking unless `reasoning` is on, so the copy has it on,
    and the wire sends what the user chose.
    """
    copy: Any = model.model_copy(update={"reasoning": True})
    client, async_client = _http(model)
    copy._client = _Wire(client, model.reasoning)
    copy._async_client = _AsyncWire(async_client, model.reasoning)
    wired: ChatOllama = copy
    return wired


@dataclass
class _Wire:
    """Stands in for Ollama's client.

    That cannot send `truncate`, thins out tool schemas, and takes U+0085 for the end of a line.
    """

    http: Any
    think: bool | str | None

    def chat(self, **params: Any) -> Any:
        with self._stream(params) as response:
            if not response.is_success:
                response.read()
            parts = _Parts(response)
            for data in response.iter_bytes():
                yield from parts.add(data)
            yield from parts.end()

    def _stream(self, params: Mapping[str, Any]) -> Any:
        body = {**params, "think": self.think, "stream": True, "truncate": False, "shift": False}
        body["messages"] = list(_wire_messages(params["messages"]))
        body = {key: value for key, value in body.items() if value is not None}
        return self.http.stream(**_request(self.http, "/api/chat", body))


class _AsyncWire(_Wire):
    async def chat(self, **params: Any) -> Any:
        return self._parts(params)

    async def _parts(self, params: Mapping[str, Any]) -> AsyncIterator[dict[str, Any]]:
        async with self._stream(params) as response:
            if not response.is_success:
                await response.aread()
            parts = _Parts(response)
            async for data in response.aiter_bytes():
                for part in parts.add(data):
                    yield part
            for part in parts.end():
                yield part


def _request(http: httpx.Client, path: str, body: Mapping[str, Any]) -> dict[str, Any]:
    usual = httpx.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT)
    return {
        "method": "POST",
        "url": path,
        # A file's name or an argument that is not UTF-8 has lone surrogates, which cannot be sent.
        "json": well_formed(body),
        "timeout": usual if http.timeout.read is None else http.timeout,
        # A kept connection belongs to one event loop, and breaks the next `asyncio.run`.
        "headers": {"Connection": "close"},
    }


def _check(response: httpx.Response) -> None:
    if not response.is_success:
        raise ResponseError(response.text, response.status_code)


def _wire_messages(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The messages as the client would send them, and each result with the name of its tool."""
    names: dict[str | None, str] = {}
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        extras = {
            "images": [Image(value=image).model_dump() for image in message.get("images", ())],
            "tool_name": names.get(message.get("tool_call_id")),
        }
        whole = {**message, **extras}
        yield {key: value for key, value in whole.items() if value or key == "content"}


def _shielded(part: dict[str, Any]) -> dict[str, Any]:
    """`ChatOllama` parses each string in a dict of arguments, but takes JSON text as it is."""
    for call in part.get("message", {}).get("tool_calls") or ():
        arguments = call["function"].get("arguments") or {}
        if not isinstance(arguments, str):
            call["function"]["arguments"] = json.dumps(arguments)
    return part


class _Parts:
    """Reads a response's bytes as the parts of a reply, and tells how it ended."""

    def __init__(self, response: httpx.Response) -> None:
        _check(response)
        self._rest, self._is_done = b"", False
        self._tokens: deque[str] = deque(maxlen=TOKEN_REPEATS)

    def add(self, data: bytes) -> Iterator[dict[str, Any]]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in filter(bytes.strip, lines):
            part = json.loads(line.decode(errors="replace"))
            if error := part.get("error"):
                raise ResponseError(error, part.get("status", -1))
            message = part.get("message", {})
            self._is_done = bool(part.get("done"))
            self._tokens.append((message.get("content") or message.get("thinking") or "").strip())
            yield _shielded(part)

    def end(self) -> Iterator[dict[str, Any]]:
        yield from self.add(b"\n")
        if self._is_done:
            return
        if len(self._tokens) == TOKEN_REPEATS and len(set(self._tokens)) == 1:
            raise ResponseError("token repeat limit reached")
        raise IncompleteStreamError("the reply broke off")
