"""`glassloop draw`: a picture of a graph, and of a run through it."""

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.cli import options
from glassloop.cli.status import describe


def command(
    graph: Annotated[
        str | None,
        Argument(
            metavar="[GRAPH]",
            help="FILE.py:NAME or MODULE:NAME, for a graph or a function that builds one, or "
            "langgraph.json[:NAME]. Leave it out for the default agent.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="A .mmd, .dot, .svg, .png, .txt or .html."),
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
    checkpoint: options.Checkpoint = None,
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
    from glassloop.diagrams.default_graphs import default_agent
    from glassloop.diagrams.export import choose_format
    from glassloop.diagrams.loading import load_graph, several_in, split_spec

    ending = choose_format(out, format)
    if checkpoint and thread is None:
        raise UsageError("A checkpoint needs its thread. Give --thread too.")
    if ending == "png" and not out and sys.stdout.isatty():
        raise UsageError("A PNG cannot be shown in a terminal. Write it with -o FILE.png.")
    inputs = [graph and split_spec(graph)[0], *(tools or ()), mcp, db or options.DEFAULT_DB]
    if out and any(_is_same_file(out.expanduser(), given) for given in inputs if given):
        raise UsageError(f"{out} is an input, and would be overwritten. Give --out another name.")

    def draw_one(spec: str | None, path: Path | None) -> None:
        with ExitStack() as stack:
            stack.enter_context(captured(Console(stderr=True)))  # what the user's file prints
            toolset = stack.enter_context(gather_tools(tools, tool, mcp))
            if spec:
                subject = load_graph(spec, toolset)
            else:
                subject = default_agent(toolset) if toolset or thread is None else None
            saver = None
            if thread is not None and (db or not getattr(subject, "checkpointer", None)):
                stored = open_checkpointer(db or options.DEFAULT_DB, create=False)
                saver = stack.enter_context(stored)
            caught = stack.enter_context(warnings.catch_warnings(record=True))
            drawn = draw(
                subject,
                path,
                format=format,
                depth=depth,
                horizontal=horizontal,
                thread=None if thread is None else options.branch(thread, checkpoint),
                turn=turn,
                checkpointer=saver,
            )
        for warning in caught:
            print(f"warning: {one_line(warning.message, 400)}", file=sys.stderr)
        if path:
            print(f"Wrote {one_line(drawn)}", file=sys.stderr)
        else:
            sys.stdout.buffer.write(drawn if isinstance(drawn, bytes) else drawn.encode())
            sys.stdout.flush()

    if graph and thread is None and (out or ending == "txt") and (specs := several_in(graph)):
        _draw_each(specs, out, draw_one)
    else:
        draw_one(graph, out)


def _draw_each(
    specs: dict[str, str], out: Path | None, draw_one: Callable[[str, Path | None], None]
) -> None:
    """Draw a project's graphs, under a heading or in a file each. One that fails stops no other."""
    failed, words = [], Counter[str]()
    for number, (name, spec) in enumerate(specs.items()):
        word = re.sub(r"\W+", "_", name)
        words[word.lower()] += 1
        word += f"-{uses}" if (uses := words[word.lower()]) > 1 else ""
        if not out:
            print("\n" * bool(number) + f"# {one_line(name)}", flush=True)
        try:
            draw_one(spec, out and out.with_stem(f"{out.stem}-{word}"))
        except UsageError as error:
            print(f"error: {describe(error)}", file=sys.stderr)
            failed.append(name)
    if failed:
        raise UsageError(f"Of {len(specs)} graphs, these were not drawn: {', '.join(failed)}.")


def _is_same_file(out: Path, given: str | Path) -> bool:
    given = os.path.expanduser(given)
    return os.path.exists(out) and os.path.exists(given) and out.samefile(given)
