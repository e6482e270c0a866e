"""A graph with several tools nodes: which of them takes a call, so that it runs once."""

from collections.abc import Collection
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

from glassloop.base.failures import malformed, not_run
from glassloop.base.upstream.loops import inputs_now, loop_of, nodes_after, nodes_with_role


def own_share(calls: list[ToolCall], config: RunnableConfig) -> list[ToolCall]:
    """The calls that this task's node answers. The rest are for one beside it, or after it."""
    nodes = nodes_with_role(loop := loop_of(config), "tools")
    if len(nodes) < 2 or (this := config["metadata"]["langgraph_node"]) not in nodes:
        return calls
    inputs, later = inputs_now(config), nodes_after(loop, this)

    def is_own(call: ToolCall) -> bool:
        able = {name for name, node in nodes.items() if call["name"] in node.tools_by_name}
        given = {name for name, input in inputs if name in nodes and _holds(input, call)}
        # Of two that have the tool, the one with fewer tools was made for it.
        taker = min(given & able or given, key=lambda name: (len(nodes[name].tools_by_name), name))
        return taker == this and (this in able or able.isdisjoint(later))

    return list(filter(is_own, calls))


def no_such_tool(call: ToolCall, known: Collection[str], config: RunnableConfig) -> ToolMessage:
    nodes = nodes_with_role(loop_of(config), "tools").values()
    names = dict.fromkeys([*known, *(name for node in nodes for name in node.tools_by_name)])
    if call["name"] in names:
        why = "its tool cannot run together with the others. Make the call again, on its own"
        return not_run(call, why, "withheld")
    text = f"Error: {call['name']} is not a valid tool, try one of [{', '.join(names)}]."
    return malformed(call, text, "unknown_tool")


def _holds(input: Any, call: ToolCall) -> bool:
    """A node is given either a list of calls, or the state and so all of them."""
    return not isinstance(input, list) or any(sent["id"] == call["id"] for sent in input)
