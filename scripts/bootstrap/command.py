"""Running a command against an Ollama."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from bootstrap.console import SetupError


def run_against(host: str, command: Sequence[str]) -> int:
    """Run `command` with OLLAMA_HOST set, and return its exit status as a shell would."""
    try:
        process = subprocess.Popen(command, env=os.environ | {"OLLAMA_HOST": host})
    except OSError as error:
        raise SetupError(f"Cannot run {command[0]} ({error.strerror}). Check its path.") from error
    try:
        status = process.wait()
    except KeyboardInterrupt:
        _allow_to_finish(process)  # The terminal sent the Ctrl-C to the command too.
        raise
    finally:
        process.terminate()
        _allow_to_finish(process)
        process.kill()
    return status if status >= 0 else 128 - status


def _allow_to_finish(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout=5)
