"""Run the bookshop demo on the best model that can be had, on the running or a private Ollama."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import ollama
from bootstrap.cache import cache_dir
from bootstrap.command import run_against
from bootstrap.console import SetupError, reason, run_script, say
from bootstrap.models import SMALL, TINY, ensure_model, has_model
from bootstrap.pull import pull
from bootstrap.server import OLLAMA_ERRORS, is_running, private_server

PREFERRED = "qwen3:4b"
DEFAULT_HOST = "http://127.0.0.1:11434"


@contextmanager
def any_server() -> Iterator[str]:
    """The Ollama that is running, else a private one for the length of the block."""
    host = os.environ.get("OLLAMA_HOST") or DEFAULT_HOST
    if is_running(host):
        say(f"Using the Ollama at {host}.")
        yield host
    else:
        say(f"No Ollama answers at {host}, so a private one runs until the demo ends.")
        with private_server() as private:
            yield private


def choose_model(host: str, *, retry: bool = False) -> str:
    """The name of the best model that the Ollama at `host` has or can get."""
    try:
        with ollama.Client(host, timeout=30) as client:
            if has_model(client, PREFERRED):
                return PREFERRED
            has_small, has_tiny = has_model(client, SMALL.name), has_model(client, TINY.name)
    except OLLAMA_ERRORS as error:
        raise SetupError(
            f"The Ollama at {host} cannot list its models ({reason(error)}). Restart it."
        ) from error

    # The tests import the tiny model too, so its presence alone does not mean that all else failed.
    settled_for_tiny = cache_dir() / "demo-settled-for-tiny"
    if not retry and (has_small or (has_tiny and settled_for_tiny.exists())):
        model = SMALL if has_small else TINY
        again = shlex.join([sys.executable, os.path.relpath(__file__), "--pull"])
        say(f"Using {model.name}, imported earlier. To get {PREFERRED} instead, run: {again}")
        return ensure_model(host, model)

    try:
        pull(host, PREFERRED)
    except OLLAMA_ERRORS as error:
        say(f"Could not pull {PREFERRED} ({reason(error)}). Using {SMALL.weights.name} instead.")
    else:
        return PREFERRED

    try:
        return ensure_model(host, SMALL)
    except SetupError as error:
        say(f"{error} Using {TINY.weights.name} on a one-tool question instead.")
    name = ensure_model(host, TINY)
    settled_for_tiny.touch()
    return name


def demo_command(model: str) -> list[str]:
    command = [sys.executable, "-m", "glassloop.cli", "demo", "--model", model]
    return [*command, "--one-tool"] if model == TINY.name else command


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pull", action="store_true", help=f"try to pull {PREFERRED} even if a fallback is there"
    )
    arguments = parser.parse_args()
    with any_server() as host:
        return run_against(host, demo_command(choose_model(host, retry=arguments.pull)))


if __name__ == "__main__":
    run_script(main)
