"""An Ollama server that lives no longer than the process that started it."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import ollama

from bootstrap.cache import cache_dir
from bootstrap.console import SetupError, last_line, reason
from bootstrap.install import ollama_program

START_SECONDS = 60
OLLAMA_ERRORS = (ollama.ResponseError, httpx.HTTPError, OSError, ValueError)
"""What the Ollama client raises when a server refuses, is gone, or is not an Ollama."""


@contextmanager
def private_server(models: Path | None = None) -> Iterator[str]:
    """Run Ollama on a free loopback port, and give its URL.

    Its models are in the folder `models`, by default in the cache, never in the user's Ollama.
    """
    program = ollama_program()
    host = f"http://127.0.0.1:{free_port()}"
    environment = os.environ | {
        "HOME": str(cache_dir()),  # Ollama writes a key pair into ~/.ollama.
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(models or cache_dir() / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",  # Pruning at start would delete what another server is importing.
    }
    with tempfile.TemporaryFile() as log, _process_group() as group:
        try:
            server = subprocess.Popen(
                [program, "serve"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=group,
            )
        except OSError as error:
            raise _cannot_start(program, reason(error)) from error
        try:
            if not _comes_up(server, host):
                log.seek(0)
                raise _cannot_start(program, last_line(log.read().decode(errors="replace")))
            yield host
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(timeout=3)
            server.kill()
            server.wait()


def is_running(host: str) -> bool:
    """Whether an Ollama answers at `host`, given in any form that OLLAMA_HOST takes."""
    try:
        with ollama.Client(host, timeout=5) as client:
            client.ps()
    except (*OLLAMA_ERRORS, httpx.InvalidURL):
        return False
    return True


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def _process_group() -> Iterator[int]:
    """A process group that is killed when the block ends or this process dies, however it dies.

    Its leader waits on a pipe from this process. Unlike a signal handler, that also covers
    SIGKILL, works from any thread, and leaves the caller's own handlers alone.
    """
    watch = ["/bin/sh", "-c", "read line; kill -s KILL 0"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


def _comes_up(server: subprocess.Popen[bytes], host: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if is_running(host):
            return True
        time.sleep(0.1)
    return False


def _cannot_start(program: Path, cause: str) -> SetupError:
    fix = f"Delete {program.parent.parent}" if cache_dir() in program.parents else "Reinstall it"
    return SetupError(f"{program} did not start ({cause}). {fix} and try again.")
