"""`glassloop chat`: a conversation in the terminal."""

import uuid
from contextlib import ExitStack
from typing import Annotated

import typer

from glassloop.base.errors import UsageError
from glassloop.cli import options


def command(
    model: options.Model = options.DEFAULT_MODEL,
    tools: options.ToolFiles = None,
    tool: options.ToolNames = None,
    mcp: options.McpConfig = None,
    system: options.System = None,
    thread: options.Thread = None,
    db: options.Db = None,
    max_steps: options.MaxSteps = 25,
    approve: Annotated[
        list[str] | None,
        typer.Option("--approve", metavar="TOOL", help="Ask before this tool runs."),
    ] = None,
) -> None:
    """Talk to an agent. Ctrl-C ends the turn; Ctrl-D or /exit ends the chat."""
    from rich.console import Console

    from glassloop import open_checkpointer
    from glassloop.cli.captured_output import captured
    from glassloop.cli.conversation import Conversation
    from glassloop.cli.recipe import Recipe
    from glassloop.cli.toolset import gather_tools
    from glassloop.threads.reading import awaiting_approval

    thread = thread or uuid.uuid4().hex[:8]
    with ExitStack() as stack:
        with captured(Console()):
            toolset = stack.enter_context(gather_tools(tools, tool, mcp))
        saver = stack.enter_context(open_checkpointer(db or options.DEFAULT_DB))
        waiting = awaiting_approval(saver, thread)
        if absent := set(waiting) - {known.name for known in toolset}:
            raise UsageError(
                f"Thread {thread!r} waits for your approval of {min(absent)}, a tool that this "
                "chat lacks. Give the --tools, --tool or --mcp that it had before."
            )
        recipe = Recipe(model, max_steps, "ask", [*(approve or ()), *waiting])
        Conversation(recipe.agent(toolset, system, saver), recipe.config(thread)).hold()
