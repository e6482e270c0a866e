"""`glassloop chat`: a conversation in the terminal."""

import uuid
from typing import Annotated

import typer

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
    from glassloop import Limits, build_graph, open_checkpointer
    from glassloop.cli.conversation import Conversation
    from glassloop.cli.toolset import gather_tools

    graph = build_graph(
        model,
        gather_tools(tools, tool, mcp),
        system_prompt=system,
        limits=Limits(max_steps=max_steps, on_limit="ask"),
        approve=approve or (),
    )
    with open_checkpointer(db or options.DEFAULT_DB) as saver:
        Conversation(graph.compile(saver), thread or uuid.uuid4().hex[:8]).hold()
