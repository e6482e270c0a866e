"""Run the bookshop demo on the best model that can be had, on the running or a private Ollama."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import ollama
from bootstrap.cache import cache_dir
from bootstrap.command import run_against
from bootstrap.console import SetupError, reason, run_script, say
from bootstrap.models import MEDIUM, SMALL, TINY, ensure_model, has_model, load
from bootstrap.pull import pull
from bootstrap.server import OLLAMA_ERRORS, is_running, private_server

from glassloop.cli.options import DEFAULT_MODEL, THINKING_TWIN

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
            for name in [DEFAULT_MODEL] if retry else [DEFAULT_MODEL, THINKING_TWIN]:
                if has_model(client, name):
                    return name
            imported = [model for model in (MEDIUM, SMALL, TINY) if has_model(client, model.name)]
    except OLLAMA_ERRORS as error:
        raise SetupError(
            f"The Ollama at {host} cannot list its models ({reason(error)}). Restart it."
        ) from error

    # The tests import the tiny model too, so its presence alone does not mean that all else failed.
    settled_for_tiny = cache_dir() / "demo-settled-for-tiny"
    if imported and not retry and (imported != [TINY] or settled_for_tiny.exists()):
        best = imported[0]
        again = shlex.join([sys.executable, os.path.relpath(__file__), "--pull"])
        say(f"Using {best.name}, imported earlier. To get {DEFAULT_MODEL} instead, run: {again}")
        return ensure_model(host, best)

    try:
        pull(host, DEFAULT_MODEL)
    except OLLAMA_ERRORS as error:
        say(f"Could not pull {DEFAULT_MODEL} ({reason(error)}). Using {MEDIUM.name} instead.")
    else:
        return DEFAULT_MODEL

    for model, smaller in pairwise((MEDIUM, SMALL, TINY)):
        try:
            return ensure_model(host, model)
        except SetupError as error:
            say(f"{error} Using {smaller.name} instead.")
    name = ensure_model(host, TINY)
    settled_for_tiny.touch()
    return name


def demo_command(model: str) -> list[str]:
    command = [sys.executable, "-m", "glassloop.cli", "demo", "--model", model]
    return [*command, "--one-tool"] if model == TINY.name else command


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pull",
        action="store_true",
        help=f"try to pull {DEFAULT_MODEL} even if a fallback is there",
    )
    arguments = parser.parse_args()
    with any_server() as host:
        model = choose_model(host, retry=arguments.pull)
        load(host, model)
        return run_against(host, demo_command(model))


if __name__ == "__main__":
    run_script(main)
