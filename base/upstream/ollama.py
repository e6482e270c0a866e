"""The private names of `ChatOllama` and of Ollama's client, for what they cannot send or read."""

import json
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from langchain_core.exceptions import IncompleteStreamError
from langchain_ollama import ChatOllama
from ollama import Image, ResponseError

from glassloop.base.io import Io
from glassloop.base.text import well_formed

READ_TIMEOUT = 600.0
"""Seconds of silence from Ollama. Loading a model and reading a long prompt on a CPU are slow."""
CONNECT_TIMEOUT = 10.0
TOKEN_REPEATS = 30
"""Ollama stops a model that writes one token more often than this in a row. Later versions send
an error, but 0.24 only ends the stream."""


def ollama_address(model: ChatOllama) -> str:
    url = model._client._client.base_url
    return str(url.copy_with(username=None, password=None)).rstrip("/")


async def ollama_show(model: ChatOllama, io: Io) -> dict[str, Any]:
    """What the server knows about a model."""
    client = model._async_client if io.is_async else model._client
    answer = _post(client, "/api/show", {"model": model.model})
    shown: dict[str, Any] = await answer if io.is_async else answer
    return shown


def rewired(model: ChatOllama) -> ChatOllama:
    """A copy of the model whose requests and replies go through `_Wire`.

    `ChatOllama` drops the server's thinking unless `reasoning` is on, so the copy has it on,
    and the wire sends what the user chose.
    """
    copy: Any = model.model_copy(update={"reasoning": True})
    copy._client = _Wire(model._client, model.reasoning)
    copy._async_client = _AsyncWire(model._async_client, model.reasoning)
    wired: ChatOllama = copy
    return wired


@dataclass
class _Wire:
    """Stands in for Ollama's client, which cannot send `truncate` and thins out tool schemas."""

    client: Any
    think: bool | str | None

    def chat(self, **params: Any) -> Any:
        return self._parts(self._send(params))

    def _send(self, params: Mapping[str, Any]) -> Any:
        body = {**params, "think": self.think, "stream": True, "truncate": False, "shift": False}
        body["messages"] = list(_wire_messages(params["messages"]))
        body = {key: value for key, value in body.items() if value is not None}
        return _post(self.client, "/api/chat", body)

    def _parts(self, parts: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        tail = _Tail()
        for part in parts:
            yield _shielded(tail.add(part))
        tail.check()


class _AsyncWire(_Wire):
    async def chat(self, **params: Any) -> Any:
        return self._aparts(await self._send(params))

    async def _aparts(self, parts: AsyncIterator[dict[str, Any]]) -> AsyncIterator[dict[str, Any]]:
        tail = _Tail()
        async for part in parts:
            yield _shielded(tail.add(part))
        tail.check()


def _post(client: Any, path: str, body: Mapping[str, Any]) -> Any:
    timeout = client._client.timeout
    if timeout.read is None:
        timeout = httpx.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT)
    # A kept connection belongs to one event loop, and breaks the next `asyncio.run`.
    headers = {"Connection": "close"}
    stream = body.get("stream", False)
    # A file's name or an argument that is not UTF-8 has lone surrogates, which cannot be sent.
    return client._request(
        dict, "POST", path, json=well_formed(body), stream=stream, timeout=timeout, headers=headers
    )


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


class _Tail:
    """The last parts of a stream, which tell how it ended."""

    def __init__(self) -> None:
        self._is_done = False
        self._tokens: deque[str] = deque(maxlen=TOKEN_REPEATS)

    def add(self, part: dict[str, Any]) -> dict[str, Any]:
        message = part.get("message", {})
        self._is_done = bool(part.get("done"))
        self._tokens.append((message.get("content") or message.get("thinking") or "").strip())
        return part

    def check(self) -> None:
        if self._is_done:
            return
        if len(self._tokens) == TOKEN_REPEATS and len(set(self._tokens)) == 1:
            raise ResponseError("token repeat limit reached")
        raise IncompleteStreamError("the reply broke off")
