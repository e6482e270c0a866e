"""`glassloop chat`: a conversation in the terminal."""

import uuid
from contextlib import ExitStack
from dataclasses import replace

import typer

from glassloop.base.errors import UsageError
from glassloop.cli import options


def command(
    context: typer.Context,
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
) -> None:
    """Talk to an agent. Type during a turn to steer it; Ctrl-C ends it, and Ctrl-D the chat."""
    from rich.console import Console

    from glassloop import open_checkpointer
    from glassloop.cli.captured_output import captured
    from glassloop.cli.conversation import Conversation
    from glassloop.cli.recipe import Recipe
    from glassloop.cli.toolset import gather_tools
    from glassloop.threads.reading import awaiting_approval

    recipe = Recipe.from_options(context, model, max_steps, approve, graph)
    thread = thread or uuid.uuid4().hex[:8]
    with ExitStack() as stack:
        with captured(Console()):
            toolset = stack.enter_context(gather_tools(tools, tool, mcp))
        saver = stack.enter_context(open_checkpointer(db or options.DEFAULT_DB))
        waiting = [] if graph else awaiting_approval(saver, thread)
        if absent := set(waiting) - {known.name for known in toolset}:
            raise UsageError(
                f"Thread {thread!r} waits for your approval of {min(absent)}, a tool that this "
                "chat lacks. Give the --tools, --tool or --mcp that it had before."
            )
        recipe = replace(recipe, on_limit="ask", approve=[*recipe.approve, *waiting])
        with captured(Console()):
            agent = recipe.agent(toolset, system, saver)
        Conversation(agent, recipe.config(thread)).hold()
