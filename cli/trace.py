"""`glassloop trace`: a stored turn as a timeline."""

from typing import Annotated

import typer

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.cli import options

_STYLES = {"call": "cyan", "result": "green", "error": "red", "crash": "red", "route": "dim"}
_STYLES |= dict.fromkeys(
    ("stop", "note", "edit", "asks", "paused", "pending", "not run", "unknown"), "yellow"
)


def command(
    thread: Annotated[str, typer.Argument(metavar="ID", help="The thread.")],
    db: options.Db = None,
    turn: Annotated[
        int | None,
        typer.Option(metavar="N", help="1 is the first turn.", show_default="the latest"),
    ] = None,
    checkpoint: options.Checkpoint = None,
    every: Annotated[bool, typer.Option("--all", help="Show every turn.")] = False,
) -> None:
    """Show a stored turn: its decisions, results, errors, tokens and time."""
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console
    from rich.text import Text

    from glassloop import open_checkpointer
    from glassloop.diagrams.timeline import summary, timeline
    from glassloop.threads.reading import branch_named, choose_turn, read_turns

    if every and turn is not None:
        raise UsageError("Give --turn or --all, not both.")
    with open_checkpointer(db or options.DEFAULT_DB, create=False) as saver:
        turns = read_turns(saver, *branch_named(saver, options.branch(thread, checkpoint)))
    chosen = choose_turn(turns, turn)
    console = Console(soft_wrap=True)
    for index in range(len(turns)) if every else [chosen]:
        title = f"Thread {one_line(thread)}, turn {index + 1} of {len(turns)}"
        when = f", {turns[index].started.astimezone():%Y-%m-%d %H:%M:%S}"
        console.print(Text.assemble("\n" if every and index else "", (title, "bold"), when))
        entries = timeline(turns[index])
        width = max((cell_len(entry.node) for entry in entries), default=0)
        for entry in entries:
            line = Text.assemble(
                (f"{entry.at:7.2f}s  ", "dim"),
                f"{set_cell_size(entry.node, width)}  ",
                (f"{entry.kind:<8}", _STYLES.get(entry.kind, "bold")),
                entry.text,
                (f"  ({entry.cost})" if entry.cost else "", "dim"),
            )
            console.print(line)
        console.print(Text("\n".join(summary(turns[index]))))
