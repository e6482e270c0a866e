"""The private server and the model import, on a real Ollama and the 135M model."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import local_ollama
import ollama
import pytest
from bootstrap import weights
from bootstrap.models import Model
from bootstrap.server import is_running
from local_ollama import SMALL_NATIVE, TINY, SetupError, ensure_model, private_server

pytestmark = pytest.mark.ollama

OPTIONS = {"temperature": 0, "num_thread": 1, "num_predict": 200}


@pytest.fixture(scope="module")
def host() -> Iterator[str]:
    with private_server() as url:
        ensure_model(url, TINY)
        yield url


def offline(*args: object, **kwargs: object) -> None:
    raise OSError("no network")


def script(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, local_ollama.__file__, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def live_processes() -> dict[int, int]:
    """Each live process's id, with its parent's."""
    columns = ["-o", "pid=", "-o", "ppid=", "-o", "stat="]
    rows = map(str.split, subprocess.check_output(["ps", "-A", *columns], text=True).splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def children(parents: set[int]) -> set[int]:
    return {pid for pid, parent in live_processes().items() if parent in parents}


def test_the_tiny_model_answers_and_stops(host: str) -> None:
    question = {"role": "user", "content": "What is the capital of France? Answer briefly."}
    reply = ollama.Client(host).chat(TINY.name, [question], options=OPTIONS)
    assert "Paris" in (reply.message.content or "")
    assert reply.done_reason == "stop"


def test_text_is_split_into_the_tokens_that_the_model_was_trained_on(host: str) -> None:
    """Hugging Face's tokenizer for the model makes 27 of this, and Ollama's default rule 31."""
    text = '[{"name": "get_order", "arguments": {"order_id": "A-1001"}}]'
    options = {**OPTIONS, "num_predict": 1}
    reply = ollama.Client(host).generate(TINY.name, text, raw=True, options=options)
    assert reply.prompt_eval_count == 27


def test_known_weights_are_reused_and_the_tool_template_gives_native_tools(
    host: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    client = ollama.Client(host)
    plain = replace(TINY, name=f"template-test-{os.getpid()}")
    try:
        assert "tools" not in (client.show(ensure_model(host, plain)).capabilities or [])
        native = replace(plain, template_file=SMALL_NATIVE.template_file)
        assert "tools" in (client.show(ensure_model(host, native)).capabilities or [])
    finally:
        client.delete(plain.name)


def test_an_import_shows_its_progress_and_its_quantized_model_works(
    host: str, capsys: pytest.CaptureFixture[str]
) -> None:
    model = Model(f"import-test-{os.getpid()}", replace(TINY.weights, quantization="Q8_0"))
    client = ollama.Client(host)
    ensure_model(host, model)
    try:
        question = {"role": "user", "content": "What is the capital of France? Answer briefly."}
        assert "Paris" in (
            client.chat(model.name, [question], options=OPTIONS).message.content or ""
        )
    finally:
        client.delete(model.name)
    shown = capsys.readouterr().err
    assert "model.safetensors: 100%" in shown
    assert "Converting: 100%" in shown


def test_a_failed_download_names_the_fix_and_leaves_nothing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("GLASSLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    download = tmp_path / "imports" / TINY.weights.name / "download"
    download.mkdir(parents=True)
    failure = pytest.raises(SetupError, match=r"no network.*huggingface\.co")
    with failure, weights.converted(TINY.weights):
        pass
    assert list((tmp_path / "imports").iterdir()) == []


def test_the_command_gets_the_server_and_gives_its_status() -> None:
    result = script("--model", "tiny", "--", "sh", "-c", "echo $OLLAMA_HOST; exit 7")
    assert result.returncode == 7
    assert result.stdout.startswith("http://127.0.0.1:")
    assert not is_running(result.stdout.strip())


def test_a_broken_ollama_is_one_line(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    program = tmp_path / "ollama"
    program.write_text("#!/bin/sh\necho missing library; exit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    result = script("--", "true")
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        f"error: {program} did not start (missing library). Reinstall it and try again."
    ]


OWNER = """
import signal, time, ollama, local_ollama

signal.signal(signal.SIGINT, signal.default_int_handler)
with local_ollama.private_server() as host:
    ollama.Client(host).generate(local_ollama.TINY.name)
    print("loaded", flush=True)
    time.sleep(60)
"""


@pytest.mark.usefixtures("host")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_server_and_its_runner_end_with_their_owner(ending: signal.Signals) -> None:
    folder = Path(local_ollama.__file__).parent
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=folder, stdout=subprocess.PIPE) as run:
        assert run.stdout
        run.stdout.readline()
        started = children({run.pid})
        runners = children(started)
        run.send_signal(ending)
    assert runners
    deadline = time.monotonic() + 10
    while (left := (started | runners) & live_processes().keys()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left
