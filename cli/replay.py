"""`glassloop replay`: does today's graph take the course that a stored thread took?"""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line, printable
from glassloop.cli import options
from glassloop.cli.status import Status, describe

if TYPE_CHECKING:
    from glassloop.experiments.replay import Replay

DIFFERS = 3
"""The exit status."""


def command(
    context: typer.Context,
    thread: options.StoredThread = None,
    db: options.Db = None,
    graph: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="Your graph. A thread of this command needs none."),
    ] = None,
    turn: Annotated[
        int | None, Option(metavar="N", help="Only this turn; 1 is the first.", show_default="all")
    ] = None,
    checkpoint: options.Checkpoint = None,
    key: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also compare this key of the state.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Replay every thread, and sum up.")] = False,
    live_model: Annotated[
        bool, Option("--live-model", help="Ask the real model. The results stay the stored ones.")
    ] = False,
    live_tool: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Really run this tool, for a call with no stored result."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", "-m", help="The live model.", show_default="as stored")
    ] = None,
    tools: options.ToolFiles = None,
    tool: options.ToolNames = None,
    mcp: options.McpConfig = None,
    system: options.System = None,
    max_steps: Annotated[
        int | None, Option(min=1, help="Model calls in one turn.", show_default="as stored")
    ] = None,
) -> None:
    """Play a stored thread again, with no model and no tool, and name the first difference.

    Exit status: 0 the same, 1 error, 3 a difference.
    """
    from glassloop.cli.rebuilt import Changes
    from glassloop.cli.toolset import gather_tools
    from glassloop.experiments.replay import play
    from glassloop.experiments.replay.player import Live
    from glassloop.experiments.replay.stage import Stage
    from glassloop.threads.reading import latest_thread, thread_ids
    from glassloop.threads.stores.opening import open_checkpointer

    if every and (thread, turn, checkpoint) != (None, None, None):
        raise UsageError("--all replays every thread whole. Give no ID, --turn or --checkpoint.")
    required = options.given_to_graph(context) if graph else ()
    if model and not live_model:
        raise UsageError("A replay asks no model. Add --live-model to ask this one.")
    live = Live(live_model, live_tool or ())
    with open_checkpointer(db or options.DEFAULT_DB, create=False) as saver, ExitStack() as stack:
        with redirect_stdout(sys.stderr):  # what a user's code prints is no part of the report
            given = stack.enter_context(gather_tools(tools, tool, mcp))
            toolset = given if tools or tool or mcp else None
        if absent := not graph and set(live.tools) - {known.name for known in toolset or ()}:
            raise UsageError(f"Say where {min(absent)} is, with --tools, --tool or --mcp.")
        changes = Changes(model, toolset, system, max_steps, graph, required)

        def replayed(thread: str) -> "Replay":
            stage = Stage(saver, options.branch(thread, checkpoint), live, key or ())
            with redirect_stdout(sys.stderr):
                return play(stage, partial(changes.agent, stage), turn)

        latest = latest_thread(saver) if thread is None else thread
        if every:
            raise typer.Exit(_sum_up(thread_ids(saver), replayed))
        result = replayed(latest)
    print(printable(str(result)))
    if live_model and result.answer:
        print(f"The answer: {printable(result.answer)}")
    raise typer.Exit(0 if result.same else DIFFERS)


def _sum_up(threads: Sequence[str], replayed: Callable[[str], "Replay"]) -> int:
    """Print each thread that is not the same, and the counts. Give the exit status."""
    kinds, notes = Counter[str](), Counter[str]()
    same = refused = 0
    for thread in threads:
        try:
            result = replayed(thread)
        except Exception as error:  # such as another graph's thread, whose input does not fit
            refused += 1
            why = one_line(describe(error), 400)
            print(f"Thread {one_line(thread)} was not replayed. {why}", flush=True)
            continue
        if result.difference:
            kinds[result.difference.kind.replace("_", " ")] += 1
            print(printable(str(result)), flush=True)
        else:
            same += 1
            notes.update(result.notes)
    for note, count in notes.most_common():
        print(f"Of the threads that are the same, in {count:,}: {one_line(note, 400)}")
    how = f" ({', '.join(f'{kind} {n:,}' for kind, n in kinds.most_common())})" if kinds else ""
    print(
        f"Threads: {same:,} the same, {kinds.total():,} different{how}, {refused:,} not replayed."
    )
    return DIFFERS if kinds else Status.ERROR if refused else 0
