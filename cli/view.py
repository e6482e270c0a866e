"""`glassloop view`: a stored thread as one page."""

import re
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Option

from glassloop.cli import draw, options


def command(
    thread: options.StoredThread = None,
    db: options.Db = None,
    graph: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="The graph that ran, to show all of it, as in draw."),
    ] = None,
    turn: Annotated[
        int | None, Option(metavar="N", help="Only this turn. 1 is the first.", show_default="all")
    ] = None,
    checkpoint: options.Checkpoint = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="The page.", show_default="glassloop-ID.html"),
    ] = None,
    open_it: Annotated[
        bool, Option("--open/--no-open", help="At a terminal, open the page in a browser.")
    ] = True,
) -> None:
    """Write a stored thread as one HTML page, to step through in a browser."""
    from glassloop import open_checkpointer
    from glassloop.threads.reading import latest_thread

    if thread is None:
        db = db or options.DEFAULT_DB
        with open_checkpointer(db, create=False) as saver:
            thread = latest_thread(saver)
    name = re.sub(r"[^\w-]+", "_", thread)[:50]
    out = out or Path(f"glassloop-{name}.html")
    draw.command(graph, out, format="html", thread=thread, turn=turn, checkpoint=checkpoint, db=db)
    if open_it and sys.stdout.isatty():
        webbrowser.open(out.expanduser().resolve().as_uri())
