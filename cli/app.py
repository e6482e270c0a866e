"""The command's entry point. Commands import the library only when they run, so help is quick."""

import importlib
import io
import os
import sys

import typer

from glassloop.cli.status import Status, describe

app = typer.Typer(
    help="A tool-calling agent for LangGraph whose whole loop you can read, draw and rewire.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _name in ("demo", "new", "run", "chat", "view", "trace", "replay", "draw", "sweep", "threads"):
    _command = importlib.import_module(f"glassloop.cli.{_name}").command
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="glassloop")
    except KeyboardInterrupt:
        sys.exit(Status.INTERRUPTED)
    except Exception as error:
        if os.environ.get("GLASSLOOP_DEBUG"):
            raise
        print(f"error: {describe(error)}", file=sys.stderr)
        sys.exit(Status.ERROR)
