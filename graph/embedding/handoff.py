"""What `Command(graph=Command.PARENT)` means when it comes from an agent that is a tool."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.graph import END
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send

from glassloop.base.errors import UsageError
from glassloop.base.upstream.nesting import ParentTask, update_of
from glassloop.base.upstream.tasks import gotos_of


def hand_off(command: Command[Any], task: ParentTask, runtime: ToolRuntime[Any, Any]) -> Any:
    """The command for the calling agent's graph, or for a graph around it that has the node."""
    nodes = [route.node if isinstance(route, Send) else route for route in gotos_of(command)]
    if unknown := [node for node in nodes if node != END and not task.has_node(node)]:
        if task.has_outer_graph:
            return replace(command, graph=Command.PARENT)
        raise UsageError(f"Cannot hand off to {unknown[0]!r}: no graph around it has that node.")

    # The child's messages answer the child's calls. In the caller's thread they would be strays.
    said, writes = update_of(command)
    note = f"Handed off to {', '.join(nodes)}." if nodes else "Handed back."
    result = ToolMessage(said[-1].content if said else note, tool_call_id=runtime.tool_call_id)
    last: Command[Any] = Command(update={"messages": [result]}, goto=command.goto)
    return [*(Command(update={key: item}) for key, item in writes), last] if writes else last
