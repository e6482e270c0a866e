"""Run a command with OLLAMA_HOST pointing at a private Ollama that has the given models.

python scripts/local_ollama.py --model medium --model small -- python my_benchmark.py
"""

import argparse

from bootstrap.command import run_against
from bootstrap.console import SetupError, run_script
from bootstrap.models import MEDIUM, MODELS, SMALL, SMALL_NATIVE, TINY, ensure_model
from bootstrap.server import private_server

__all__ = [
    "MEDIUM",
    "SMALL",
    "SMALL_NATIVE",
    "TINY",
    "SetupError",
    "ensure_model",
    "private_server",
]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        action="extend",
        nargs="+",
        choices=MODELS,
        default=[],
        help="models to import first, unless they are cached",
    )
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="what to run, after --")
    arguments = parser.parse_args()
    with private_server() as host:
        for key in arguments.model:
            ensure_model(host, MODELS[key])
        return run_against(host, arguments.command)


if __name__ == "__main__":
    run_script(main)
