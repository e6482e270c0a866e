"""Which server and model the demo gets, against a mock Ollama on loopback."""

import json
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import run_demo
from bootstrap.console import SetupError
from bootstrap.models import MEDIUM, SMALL, TINY, Model
from bootstrap.server import free_port, is_running

LAYER = {"status": "pulling", "digest": "sha256:1", "total": 2000, "completed": 2000}


class MockOllama(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"http://127.0.0.1:{self.server_port}"
        self.models: list[str] = []
        self.pulls = 0
        self.pull_replies: list[object] = [{"error": "no such\nhost"}]
        self.unavailable: list[Model] = []

    def ensure_model(self, host: str, model: Model) -> str:
        if model in self.unavailable:
            raise SetupError(f"Could not download {model.name}.")
        self.models.append(f"{model.name}:latest")
        return model.name


class Handler(BaseHTTPRequestHandler):
    server: MockOllama

    def do_GET(self) -> None:
        self.reply([{"models": [{"model": name} for name in self.server.models]}])

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.pulls += 1
        self.reply(self.server.pull_replies)

    def reply(self, lines: list[object]) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write("\n".join(map(json.dumps, lines)).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def mock(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[MockOllama]:
    with MockOllama() as server:
        monkeypatch.setenv("GLASSLOOP_CACHE", str(tmp_path))
        monkeypatch.setenv("OLLAMA_HOST", server.host)
        monkeypatch.setattr(run_demo, "ensure_model", server.ensure_model)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_preferred_model_is_pulled_with_a_progress_bar(
    mock: MockOllama, capsys: pytest.CaptureFixture[str]
) -> None:
    mock.models = [f"{TINY.name}:latest"]
    mock.pull_replies = [{"status": "pulling manifest"}, LAYER, {"status": "success"}]
    assert run_demo.choose_model(mock.host) == "qwen3:4b-instruct"
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("pulled", [["qwen3:4b"], ["qwen3:4b", "qwen3:4b-instruct"]])
def test_a_model_that_is_there_is_not_pulled(mock: MockOllama, pulled: list[str]) -> None:
    mock.models = [f"{SMALL.name}:latest", *pulled]
    assert run_demo.choose_model(mock.host) == pulled[-1]
    assert mock.pulls == 0


@pytest.mark.parametrize(
    ("replies", "cause"), [([{"error": "no such\nhost"}], "no such host"), ([LAYER], "ended early")]
)
def test_a_failed_pull_is_explained_in_a_line(
    mock: MockOllama, capsys: pytest.CaptureFixture[str], replies: list[object], cause: str
) -> None:
    mock.pull_replies = replies
    assert run_demo.choose_model(mock.host) == MEDIUM.name
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith("Could not pull qwen3:4b")
    assert cause in line


@pytest.mark.parametrize(
    ("unavailable", "expected"), [([], MEDIUM), ([MEDIUM], SMALL), ([MEDIUM, SMALL], TINY)]
)
def test_after_a_fallback_the_pull_is_retried_only_on_request(
    mock: MockOllama, capsys: pytest.CaptureFixture[str], unavailable: list[Model], expected: Model
) -> None:
    mock.unavailable = unavailable
    assert [run_demo.choose_model(mock.host) for _ in range(2)] == [expected.name] * 2
    assert mock.pulls == 1
    assert "--pull" in capsys.readouterr().err
    mock.pull_replies = [{"status": "success"}]
    assert run_demo.choose_model(mock.host, retry=True) == "qwen3:4b-instruct"


def test_no_model_at_all_is_a_setup_error(mock: MockOllama) -> None:
    mock.unavailable = [MEDIUM, SMALL, TINY]
    with pytest.raises(SetupError, match=TINY.name):
        run_demo.choose_model(mock.host)


def test_the_demo_runs_on_the_running_ollama_and_gives_its_status(
    mock: MockOllama,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    capfd: pytest.CaptureFixture[str],
) -> None:
    package = tmp_path / "glassloop"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "cli.py").write_text(
        "import os, sys; print(os.environ['OLLAMA_HOST'], *sys.argv[1:]); sys.exit(3)"
    )
    monkeypatch.chdir(package.parent)
    monkeypatch.setattr(sys, "argv", ["run_demo.py"])
    mock.unavailable = [MEDIUM, SMALL]
    assert run_demo.main() == 3
    printed = capfd.readouterr()
    assert printed.out == f"{mock.host} demo --model {TINY.name} --one-tool\n"
    assert f"Loading {TINY.name}" in printed.err


@pytest.mark.ollama
def test_with_none_running_a_private_ollama_is_started_and_stopped(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")
    with run_demo.any_server() as host:
        assert is_running(host)
    assert not is_running(host)
