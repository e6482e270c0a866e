"""`glassloop run`: one question, one answer."""

import uuid
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from glassloop.base.errors import UsageError
from glassloop.base.spending import Spent
from glassloop.base.text import one_line, printable
from glassloop.cli import options
from glassloop.cli.status import Status


def command(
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
    from glassloop.cli.recipe import Recipe
    from glassloop.cli.toolset import gather_tools

    if question is None and not thread:
        raise UsageError('There is no question. Write: glassloop run "your question"')
    recipe, console = Recipe(model, max_steps), Console(stderr=True)
    if db and not thread:
        thread = uuid.uuid4().hex[:8]
        show(console, "thread", thread)
    with (
        captured(console),
        gather_tools(tools, tool, mcp) as toolset,
        open_checkpointer(db or options.DEFAULT_DB) if thread else nullcontext() as saver,
    ):
        agent, config = recipe.agent(toolset, system, saver), recipe.config(thread)
        if question is None and not agent.get_state(config).values:
            raise UsageError(f"There is no thread {thread!r} to finish. Give a question.")
        counted = Budget()  # with no amounts, it only counts
        result = asyncio.run(watch(agent, question, with_budget(config, counted), console))
    show_spent(console, counted.spent)
    for pause in result.get("__interrupt__", ()):
        show(console, "paused", one_line(pause.value))
    answer = final_answer(result)
    print(_as_json(result, answer, thread, counted.spent) if as_json else printable(answer))
    raise typer.Exit(Status.of(result.get("stop_reason")))


def _as_json(result: dict[str, Any], answer: str, thread: str | None, spent: Spent) -> str:
    import json

    turn = {
        "answer": answer,
        "stop_reason": result.get("stop_reason"),
        "step_count": result.get("step_count"),
        "total_tokens": spent.total_tokens,
        "cost": spent.cost if spent.total_tokens and not spent.unpriced else None,
        "thread": thread,
        "messages": [message.model_dump() for message in result["messages"]],
    }
    return json.dumps(turn, default=str)
