"""`glassloop new`: the whole loop, as a file of your own."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line


def command(file: Annotated[Path, typer.Argument(help="A new file, such as agent.py.")]) -> None:
    """Write an agent's whole loop as one file, for you to read and change."""
    if file.suffix != ".py":
        raise UsageError(f"{file} is no Python file. End its name in .py, as in agent.py.")
    if file.stem == "glassloop":
        raise UsageError("A file named glassloop.py would import itself. Choose another name.")
    source = files("glassloop").joinpath("by_hand.py").read_bytes()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as new:
            new.write(source)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}. Name a new file.") from error
    name = one_line(shlex.quote(str(file)), 1000)
    print(f"Wrote {name}. Read it from the top, then try:")
    print(f'  python {name} "What is 17 times 23?"')
    print(f"  glassloop chat --graph {name}")
