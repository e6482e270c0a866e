"""Models that write fixed words, on a real Ollama: its templates and parsers run for real.

    def test_a_call(fixed):
        sent = fixed.play(
            fixed.model('<tool_call>{"name": "ping", "arguments": {}}</tool_call>'),
            fixed.model("It is ", "up."),
        )
        create_agent("any", [ping]).invoke("Go.")
        assert "pong" in fixed.prompt(sent[1])

Each piece is one token, so it is one part of the stream. The models take turns, a request each,
and the last one goes on. Their tokenizer counts a token for each byte of a prompt.
"""

import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import gguf
import httpx
import numpy as np
import ollama
import pytest
from local_ollama import private_server

TAGGED = """\
{{- range .Tools }}Tool: {{ json . }}
{{ end }}
{{- range .Messages }}[{{ .Role }}] {{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", \
"arguments": {{ json .Function.Arguments }}}</tool_call>{{ end }}{{ end }}
{{ end }}[assistant] """
"""Calls are JSON between `<tool_call>` tags."""

_WITH_THINKING = TAGGED.replace(
    "{{ .Content }}", "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
)
ALWAYS_THINKS = _WITH_THINKING + "<think>"
MAY_THINK = _WITH_THINKING + "{{ if .Think }}<think>{{ end }}"
NO_TOOLS = "{{ range .Messages }}[{{ .Role }}] {{ .Content }}\n{{ end }}[assistant] "

_WIDTH = 32
_numbers = count()


def _write_weights(path: Path, pieces: Sequence[str], *, endless: bool) -> None:
    """A network with no layer to speak of: each token's embedding points at the next token."""
    spelling = gguf.vocab.bytes_to_unicode()
    said = ["".join(spelling[byte] for byte in piece.encode()) for piece in pieces]
    tokens = [*spelling.values(), "<end>", *said]
    assert len(set(tokens)) == len(tokens), "The pieces must differ, and have two bytes or more."
    end = len(spelling)
    place = np.eye(_WIDTH, dtype=np.float32)
    embeddings = place[[0] * (end + 1) + list(range(1, len(said) + 1))]
    output = np.zeros_like(embeddings)
    output[end + 1 :] = 10 * place[: len(said)]
    output[end + 1 if endless else end] += 10 * place[len(said)]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(65_536)
    writer.add_block_count(1)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t == "<end>" else 1 for t in tokens])
    writer.add_token_merges(["\u0100 \u0101"])  # One is required. No text has these bytes.
    writer.add_bos_token_id(end)
    writer.add_eos_token_id(end)
    writer.add_tensor("token_embd.weight", embeddings)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros_like(place))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass
class FixedModels:
    host: str
    folder: Path
    cast: Sequence[str] = ()
    sent: list[dict] = field(default_factory=list)

    def model(self, *pieces: str, template=TAGGED, endless=False, **modelfile) -> str:
        """Make a model. `modelfile` may name one of Ollama's built-in `parser`s and `renderer`s."""
        name = f"fixed-{next(_numbers)}"
        _write_weights(path := self.folder / f"{name}.gguf", pieces, endless=endless)
        with ollama.Client(self.host) as client:
            files = {path.name: client.create_blob(path)}
        parameters = {"num_thread": 1, "repeat_penalty": 1}
        body = {"model": name, "files": files, "template": template, "parameters": parameters}
        self._post("/api/create", {**body, **modelfile, "stream": False}).raise_for_status()
        return name

    def play(self, *models: str) -> list[dict]:
        """Have these models answer, whichever is asked for. Gives the requests as they come."""
        self.cast, self.sent = models, []
        return self.sent

    def prompt(self, request: dict) -> str:
        """What the template made of a request."""
        shown = self._post("/api/chat", {**request, "stream": False, "_debug_render_only": True})
        return shown.json()["_debug_info"]["rendered_template"]

    def relay(self, path: str, body: dict) -> httpx.Response:
        body["model"] = self.cast[min(len(self.sent), len(self.cast) - 1)]
        if path in ("/api/chat", "/v1/chat/completions"):
            self.sent.append(body)
        return self._post(path, body)

    def _post(self, path: str, body: dict) -> httpx.Response:
        return httpx.post(self.host + path, json=body, timeout=300)


class _Relay(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.models.relay(self.path, body)
        self.send_response(answer.status_code)
        self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
        self.end_headers()
        self.wfile.write(answer.content)

    def log_message(self, *_) -> None:
        pass


@pytest.fixture(scope="module")
def stage(tmp_path_factory) -> Iterator[ThreadingHTTPServer]:
    """An Ollama with no models yet, and the relay before it."""
    folder = tmp_path_factory.mktemp("fixed-models")
    with private_server(folder) as host, ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as relay:
        relay.models = FixedModels(host, folder)
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def fixed(stage, monkeypatch, _no_outside_settings) -> FixedModels:
    monkeypatch.setenv("OLLAMA_HOST", f"http://127.0.0.1:{stage.server_port}")
    return stage.models
