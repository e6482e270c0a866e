"""`glassloop run`: one question, one answer."""

import sys
import uuid
from contextlib import nullcontext, suppress
from functools import partial
from typing import Annotated, Any

import typer

from glassloop.base.errors import UsageError
from glassloop.base.spending import Spent
from glassloop.base.text import one_line, printable
from glassloop.cli import options
from glassloop.cli.status import Status


def command(
    context: typer.Context,
    question: Annotated[
        str | None, typer.Argument(help="Leave it out to finish the last turn of --thread.")
    ] = None,
    model: options.Model = options.DEFAULT_MODEL,
    tools: options.ToolFiles = None,
    tool: options.ToolNames = None,
    mcp: options.McpConfig = None,
    system: options.System = None,
    thread: options.Thread = None,
    db: options.Db = None,
    max_steps: options.MaxSteps = 25,
    approve: options.Approve = None,
    graph: options.Graph = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the turn as JSON.")] = False,
) -> None:
    """Answer one question: the answer on stdout, the live trace on stderr.

    Exit status: 0 answered, 1 error, 3 stopped at a limit or refused, 4 paused.
    """
    import asyncio

    from rich.console import Console

    from glassloop import Budget, final_answer, open_checkpointer
    from glassloop.cli.captured_output import captured
    from glassloop.cli.live import show, show_spent, watch, with_budget
    from glassloop.cli.pauses import Person
    from glassloop.cli.recipe import Recipe
    from glassloop.cli.toolset import gather_tools

    recipe = Recipe.from_options(context, model, max_steps, approve, graph)
    if question is None and not thread:
        raise UsageError('There is no question. Write: glassloop run "your question"')
    console = Console(stderr=True)
    if (db or approve or graph) and not thread:  # a pause needs a stored thread
        thread = uuid.uuid4().hex[:8]
        show(console, "thread", thread)
    with (
        captured(console),
        gather_tools(tools, tool, mcp) as toolset,
        open_checkpointer(db or options.DEFAULT_DB) if thread else nullcontext() as saver,
    ):
        agent = recipe.agent(toolset, system, saver)
        counted = Budget()  # with no amounts, it only counts
        config = with_budget(recipe.config(thread), counted)
        if question is None and not agent.get_state(config).values:
            raise UsageError(f"There is no thread {thread!r} to finish. Give a question.")
        person = Person(partial(_ask, console), console)
        with asyncio.Runner() as runner, suppress(EOFError):  # with no answer, it stays paused
            result = runner.run(watch(agent, question, config, console))
            while (approve or graph) and (pauses := result.get("__interrupt__")):
                result = runner.run(watch(agent, person.answer(pauses), config, console))
    show_spent(console, counted.spent)
    for pause in result.get("__interrupt__", ()):
        show(console, "paused", one_line(pause.value))
    answer = final_answer(result)
    print(_as_json(result, answer, thread, counted.spent) if as_json else printable(answer))
    is_paused = "__interrupt__" in result
    raise typer.Exit(Status.PAUSED if is_paused else Status.of(result.get("stop_reason")))


def _ask(console: Any, prompt: str) -> str:
    print(prompt, end="", file=console.file, flush=True)
    try:
        return input()
    finally:
        print(end="" if sys.stdin.isatty() else "\n", file=console.file)


def _as_json(result: dict[str, Any], answer: str, thread: str | None, spent: Spent) -> str:
    import json

    turn = {
        "answer": answer,
        "stop_reason": result.get("stop_reason"),
        "step_count": result.get("step_count"),
        "total_tokens": spent.total_tokens,
        "cost": spent.total_cost,
        "thread": thread,
        "messages": [message.model_dump() for message in result["messages"]],
    }
    return json.dumps(turn, default=str)
