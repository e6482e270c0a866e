"""`glassloop threads`: look after stored conversations."""

import json
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.cli import options

if TYPE_CHECKING:
    from glassloop import Threads
    from glassloop.threads.reading import ThreadInfo

command = typer.Typer(
    help="List, show, steer, stop, export, copy, delete and prune threads.", no_args_is_help=True
)

Id = Annotated[str, typer.Argument(metavar="ID", help="The thread.")]


def _open(db: str | None) -> "Threads":
    from glassloop import Threads

    return Threads(db or options.DEFAULT_DB)


@command.command("list")
def list_(
    db: options.Db = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help="Only so many of the latest.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False,
) -> None:
    """The threads, the most recently used first."""
    with _open(db) as threads:
        (_print_json if as_json else _print_table)(islice(threads, limit))


def _print_json(threads: Iterator["ThreadInfo"]) -> None:
    print(end="[")
    for index, thread in enumerate(threads):
        fields = {**vars(thread), "updated": thread.updated.isoformat()}
        print(", " if index else "", json.dumps(fields), sep="", end="")
    print("]")


def _print_table(threads: Iterator["ThreadInfo"]) -> None:
    """The first rows set the widths, so that the others can be printed as they are read."""
    from rich.cells import cell_len

    rows = map(_row, threads)
    first = [("ID", "UPDATED", "STATUS", "MESSAGES", "FIRST QUESTION"), *islice(rows, 200)]
    if not first[1:]:
        print("There are no threads yet.", file=sys.stderr)
        return
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, rows):
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())


def _row(thread: "ThreadInfo") -> tuple[str, ...]:
    when = f"{thread.updated.astimezone():%Y-%m-%d %H:%M}"
    status = one_line(thread.stop_reason or thread.status)
    return one_line(thread.id), when, status, str(thread.message_count), thread.title


@command.command()
def show(thread: Id, db: options.Db = None) -> None:
    """A thread's questions, calls, results and answers, a line for each."""
    with _open(db) as threads:
        print(threads.show(thread))


@command.command()
def steer(
    thread: Id,
    text: Annotated[str, typer.Argument(help="What the agent reads before its next step.")],
    db: options.Db = None,
) -> None:
    """Add a message to a turn that is running or paused, in any process."""
    with _open(db) as threads:
        if not threads.steer(thread, text):
            raise UsageError(
                f"No turn is under way on thread {thread!r}, so nothing was stored. Send the "
                "message as a new turn, with glassloop run --thread."
            )
    print(f"Steered {one_line(thread)}.")


@command.command()
def stop(thread: Id, db: options.Db = None) -> None:
    """End a running turn, in any process. The thread keeps what was done and said."""
    with _open(db) as threads:
        if not threads.stop(thread):
            raise UsageError(f"No turn is running on thread {thread!r}, so none was stopped.")
    print(f"Stopped {one_line(thread)}.")


@command.command()
def export(
    thread: Id,
    db: options.Db = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A new file, in place of stdout."),
    ] = None,
) -> None:
    """A thread's messages in full, as JSON."""
    with _open(db) as threads:
        text = json.dumps(threads.export(thread), indent=2)
    if output is None:
        print(text)
        return
    try:
        with output.open("x", encoding="utf-8") as file:
            print(text, file=file)
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}. Name a new file.") from error


@command.command()
def copy(
    thread: Id,
    new: Annotated[str, typer.Argument(metavar="NEW_ID", help="An id that is not in use.")],
    db: options.Db = None,
) -> None:
    """Copy a thread with all its steps, to go on from it and leave the original as it is."""
    with _open(db) as threads:
        threads.copy(thread, new)
    print(f"Copied {one_line(thread)} to {one_line(new)}.")


@command.command()
def delete(
    thread: Annotated[list[str], typer.Argument(metavar="ID...", help="The threads.")],
    db: options.Db = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
) -> None:
    """Delete threads for good."""
    names = ", ".join(map(one_line, thread))
    with _open(db) as threads:
        if sys.stdin.isatty() and not yes:
            typer.confirm(f"Delete {names} for good?", abort=True, err=True)
        threads.delete(*thread)
    print(f"Deleted {names}.")


@command.command()
def prune(
    thread: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Leave out for all threads.")
    ] = None,
    db: options.Db = None,
    graph: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="The threads' graph, if it has a DeltaChannel of its own."
        ),
    ] = None,
) -> None:
    """Drop old checkpoints. Each conversation stays whole; time travel to before now ends."""
    from glassloop import Threads, open_checkpointer

    with open_checkpointer(db or options.DEFAULT_DB, create=False) as saver:
        dropped = Threads(_graph_on(saver, graph) if graph else saver).prune(*thread or ())
    print(f"Dropped {dropped} old checkpoint{'' if dropped == 1 else 's'}.")


def _graph_on(saver: object, spec: str) -> object:
    from langgraph.graph import StateGraph
    from langgraph.pregel import Pregel

    from glassloop.diagrams.loading import load_graph

    graph = load_graph(spec)
    graph = graph.compile() if isinstance(graph, StateGraph) else graph
    if not isinstance(graph, Pregel):
        raise UsageError(f"{spec} is no graph. Name one, or a function that returns one.")
    return graph.copy({"checkpointer": saver})
