"""A loopback server that speaks Ollama's protocol and plays scripted replies.

    with FakeOllama([calls(("add", {"a": 1, "b": 2})), "It is 3."]) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        ...
        assert server.chats[0]["tools"]

A reply is text, a `Reply`, or a function from the request's body to one of those. Text is
streamed three characters at a time, in HTTP chunks that split lines and UTF-8 characters.
"""

import json
import select
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Body = dict[str, Any]


@dataclass
class Reply:
    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    thinking: str = ""
    done_reason: str = "stop"
    status: int = 200
    error: str | None = None
    """The body of an error status; under status 200, an error in the middle of the stream."""
    ending: str = "done"
    """Or "drop" (the connection breaks), "early" (no last part) or "hang"."""
    usage: tuple[int, int] = (10, 5)


def calls(*pairs: tuple[str, Any]) -> Reply:
    """Native tool calls."""
    return Reply(calls=pairs)


def listed(*pairs: tuple[str, Any]) -> str:
    """Calls as a model lists them in JSON mode."""
    return json.dumps([{"name": name, "arguments": arguments} for name, arguments in pairs])


@dataclass
class FakeOllama:
    replies: Iterable[str | Reply | Callable[[Body], str | Reply]] = ()
    capabilities: Sequence[str] = ("completion", "tools")
    context_length: int = 8192
    models: Sequence[str] | None = None
    """The models that are pulled. None is all of them."""
    shown: Body = field(default_factory=dict)
    """More fields for the answer of /api/show."""
    chars_per_token: float = 4
    token_size: int = 3
    chats: list[Body] = field(default_factory=list)
    """The body of each request to /api/chat."""
    shows: int = 0

    def __enter__(self) -> Self:
        self._script = iter(self.replies)
        self._closing, self.client_has_left = threading.Event(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def show(self) -> Body:
        self.shows += 1
        info = {"general.architecture": "llama", "llama.context_length": self.context_length}
        return {"capabilities": list(self.capabilities), "model_info": info, **self.shown}

    def chat(self, body: Body) -> Reply:
        self.chats.append(body)
        if body.get("tools") and "tools" not in self.capabilities:
            return Reply(status=400, error=f"{body['model']} does not support tools")
        size = sum(len(message.get("content", "")) for message in body["messages"])
        window = min(body.get("options", {}).get("num_ctx", 4096), self.context_length)
        if size / self.chars_per_token > window and body.get("truncate") is False:
            return Reply(status=400, error="the input length exceeds the context length")
        reply = next(self._script, Reply(status=500, error="the script has no more replies"))
        reply = reply(body) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    def parts(self, reply: Reply, model: str) -> Iterator[Body]:
        def part(**message: Any) -> Body:
            message = {"role": "assistant", "content": "", **message}
            return {"model": model, "message": message, "done": False}

        for key, text in (("thinking", reply.thinking), ("content", reply.text)):
            for at in range(0, len(text), self.token_size):
                yield part(**{key: text[at : at + self.token_size]})
        for name, arguments in reply.calls:
            yield part(tool_calls=[{"function": {"name": name, "arguments": arguments}}])
        if reply.error:
            yield {"error": reply.error}
        elif reply.ending == "done":
            counts = dict(zip(("prompt_eval_count", "eval_count"), reply.usage, strict=True))
            yield {**part(), "done": True, "done_reason": reply.done_reason, **counts}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        names = self.server.fake.models or ()
        self._json(200, {"version": "0.24.0", "models": [{"model": n, "name": n} for n in names]})

    def do_POST(self) -> None:
        fake = self.server.fake
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if fake.models is not None and body["model"] not in fake.models:
            self._json(404, {"error": f"model '{body['model']}' not found"})
        elif self.path == "/api/show":
            self._json(200, fake.show())
        elif (reply := fake.chat(body)).status != 200:
            self._json(reply.status, {"error": reply.error or "server busy, please try again"})
        else:
            with suppress(ConnectionError):
                self._stream(fake, reply, body["model"])

    def _json(self, status: int, body: Body) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, fake: FakeOllama, reply: Reply, model: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        lines = (json.dumps(part, ensure_ascii=False) + "\n" for part in fake.parts(reply, model))
        data = "".join(lines).encode()
        for at in range(0, len(data), 37):
            chunk = data[at : at + 37]
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        while reply.ending == "hang" and not fake._closing.wait(0.05):
            if select.select([self.connection], [], [], 0)[0]:  # only its end is left to read
                fake.client_has_left.set()
                break
        if reply.ending in ("drop", "hang"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
