"""`glassloop draw`: a picture of a graph, and of a run through it."""

import os
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.cli import options


def command(
    graph: Annotated[
        str | None,
        Argument(
            metavar="[FILE.py:NAME]",
            help="A graph, or a function that builds one. Leave it out for the default agent.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="A .mmd, .dot, .svg, .png or .txt file."),
    ] = None,
    format: Annotated[
        str | None,
        Option(metavar="ENDING", help="What to print without --out.", show_default="txt"),
    ] = None,
    depth: Annotated[
        int | None, Option(metavar="N", help="Levels of subgraphs to open.", show_default="all")
    ] = None,
    horizontal: Annotated[bool, Option("--horizontal", help="From left to right.")] = False,
    thread: Annotated[
        str | None, Option("--thread", "-t", metavar="ID", help="Lay this thread's run over it.")
    ] = None,
    turn: Annotated[
        int | None, Option(metavar="N", help="1 is the first turn.", show_default="the latest")
    ] = None,
    db: options.Db = None,
    tools: options.ToolFiles = None,
    tool: options.ToolNames = None,
    mcp: options.McpConfig = None,
) -> None:
    """Draw any LangGraph graph, with no network and no model call."""
    from rich.console import Console

    from glassloop import draw, open_checkpointer
    from glassloop.cli.captured_output import captured
    from glassloop.cli.toolset import gather_tools
    from glassloop.diagrams.default_graphs import built, default_agent
    from glassloop.diagrams.export import choose_format
    from glassloop.tools.loading import load_object

    if choose_format(out, format) == "png" and not out and sys.stdout.isatty():
        raise UsageError("A PNG cannot be shown in a terminal. Write it with -o FILE.png.")
    inputs = [graph and graph.rpartition(":")[0], *(tools or ()), mcp, db or options.DEFAULT_DB]
    if out and any(_is_same_file(out.expanduser(), given) for given in inputs if given):
        raise UsageError(f"{out} is an input, and would be overwritten. Give --out another name.")
    with ExitStack() as stack:
        stack.enter_context(captured(Console(stderr=True)))  # what the user's file prints
        toolset = gather_tools(tools, tool, mcp)
        if graph:
            if (subject := built(load_object(graph), toolset)) is None:
                raise UsageError(
                    f"{graph} gives None. Name a graph, or a function that returns one."
                )
        else:
            subject = default_agent(toolset) if toolset or thread is None else None
        saver = None
        if thread is not None and (db or not getattr(subject, "checkpointer", None)):
            saver = stack.enter_context(open_checkpointer(db or options.DEFAULT_DB, create=False))
        with warnings.catch_warnings(record=True) as caught:
            drawn = draw(
                subject,
                out,
                format=format,
                depth=depth,
                horizontal=horizontal,
                thread=thread,
                turn=turn,
                checkpointer=saver,
            )
    for warning in caught:
        print(f"warning: {one_line(warning.message, 400)}", file=sys.stderr)
    if out:
        print(f"Wrote {one_line(drawn)}", file=sys.stderr)
    else:
        sys.stdout.buffer.write(drawn if isinstance(drawn, bytes) else drawn.encode())


def _is_same_file(out: Path, given: str | Path) -> bool:
    given = os.path.expanduser(given)
    return os.path.exists(out) and os.path.exists(given) and out.samefile(given)
