"""`glassloop sweep`: what each limit does to a graph."""

import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.cli import options
from glassloop.cli.status import Status

_SCRIPTED, _QUESTIONS, _STORED = "the scripted sweep", "--questions", "--from-db"
_GOES_WITH = {
    **dict.fromkeys(["rounds", "scenario"], (_SCRIPTED,)),
    **dict.fromkeys(["model", "tools", "tool", "mcp", "system"], (_QUESTIONS,)),
    **dict.fromkeys(["agent", "budget"], (_QUESTIONS, _STORED)),
    **dict.fromkeys(["score", "repeats", "reuse_replies"], (_QUESTIONS,)),
    "graph": (_SCRIPTED, _QUESTIONS),
}


def command(
    context: typer.Context,
    recursion_limit: Annotated[
        str | None, Option(metavar="RANGE", help="Values to try: 4..12, 8 or 5,10,25.")
    ] = None,
    max_steps: Annotated[
        str | None, Option(metavar="RANGE", help="The same. With both, every pair is tried.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE.csv", help="Write a row for each run.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Save a plot: .png, .svg or .pdf.")
    ] = None,
    graph: Annotated[
        list[str] | None,
        Option(metavar="FILE.py:NAME", help="Your own function build(model, tools)."),
    ] = None,
    rounds: Annotated[int, Option(help="Tool rounds before the scripted model answers.")] = 3,
    scenario: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this: done, never_stops, repeats, parallel or nested."),
    ] = None,
    questions: Annotated[
        Path | None,
        Option(metavar="FILE", help="Ask a real model: one a line, or a CSV of question,expected."),
    ] = None,
    score: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="Your own score(answer, expected), from 0 to 1."),
    ] = None,
    repeats: Annotated[int, Option(help="Ask each question so often at each limit.")] = 1,
    model: options.Model = options.DEFAULT_MODEL,
    tools: options.ToolFiles = None,
    tool: options.ToolNames = None,
    mcp: options.McpConfig = None,
    system: options.System = None,
    from_db: Annotated[
        str | None, Option(metavar="FILE", help="Judge the turns stored here, with no model call.")
    ] = None,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="In a workflow, the agent that --max-steps is for.")
    ] = None,
    budget: Annotated[
        str | None,
        Option(metavar="AMOUNT=RANGE", help="Vary the shared Budget: max_total_tokens=2000,5000."),
    ] = None,
    reuse_replies: Annotated[
        bool, Option("--reuse-replies", help="Ask the model only what no other limit has asked.")
    ] = False,
) -> None:
    """Try a range of limits: who answers, who is stopped and who crashes.

    It plays scripted scenarios and needs no model, unless you give --questions or --from-db.
    """
    import glassloop
    from glassloop.cli.toolset import gather_tools
    from glassloop.diagrams.loading import own_tools, with_name
    from glassloop.experiments.plots import check_plot
    from glassloop.tools.loading import load_object

    if questions and from_db is not None:
        raise UsageError("--questions and --from-db are different sweeps. Give one of them.")
    _check_options(
        context, _STORED if from_db is not None else _QUESTIONS if questions else _SCRIPTED
    )
    if plot:
        check_plot(plot)
    run: Any
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # a user's prints stay out of the table
        graphs = {spec: load_object(with_name(spec)) for spec in graph or ()}
        if from_db is not None:
            run = partial(glassloop.sweep_stored, from_db, agent=agent, budget=budget)
        elif questions:
            toolset = stack.enter_context(gather_tools(tools, tool, mcp))
            run = partial(
                glassloop.sweep_questions,
                *(model, toolset or own_tools(next(iter(graphs.values()), None)), questions),
                system_prompt=system,
                build=graphs if len(graphs) > 1 else next(iter(graphs.values()), None),
                score=load_object(score) if score else None,
                repeats=repeats,
                agent=agent,
                budget=budget,
                reuse_replies=reuse_replies,
            )
        else:
            run = partial(glassloop.sweep, rounds=rounds, graphs=graphs, scenarios=scenario)
        run = partial(run, recursion_limit=recursion_limit, max_steps=max_steps, out=out)
        rows, finished = _with_progress_bar(run)

    for table in rows.tables() if rows else ():
        _print(table)
    if out and rows:
        print(f"Wrote the rows to {one_line(out)}.", file=sys.stderr)
    if not finished:
        print(f"Interrupted. Runs finished: {len(rows):,}.", file=sys.stderr)
        raise typer.Exit(Status.INTERRUPTED)
    for note in rows.notes():
        print(one_line(note, 400))
    if plot:
        rows.plot(plot)
        print(f"Wrote the plot to {one_line(plot)}.", file=sys.stderr)


def _check_options(context: typer.Context, kind: str) -> None:
    """Refuse an option that this kind of sweep would ignore."""
    for name, kinds in _GOES_WITH.items():
        if kind not in kinds and name in options.typed(context):
            raise UsageError(
                f"--{name.replace('_', '-')} goes with {' or '.join(kinds)}, not with {kind}."
            )


def _with_progress_bar(run: Any) -> tuple[Any, bool]:
    """The rows, and whether they are all: Ctrl-C keeps those that are finished."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    so_far = []
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Sweeping", total=None)

        def advance(rows: list[Any], total: int) -> None:
            nonlocal so_far
            so_far = rows
            bar.update(task, completed=len(rows), total=total)

        try:
            return run(progress=advance), True
        except KeyboardInterrupt:
            return so_far, False


def _print(table: Any) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(name, overflow="fold") for name in table.header)
    grid = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for line in table.body:
        grid.add_row(*(Text(one_line(cell)) for cell in line))
    console = Console(width=None if sys.stdout.isatty() else 200)
    console.print(Text(table.title, style="bold"), grid)
