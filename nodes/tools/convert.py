"""Turning what the user gave as `tools` into tools."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from glassloop.base.errors import UsageError
from glassloop.base.functions import function_tool
from glassloop.nodes.tools.mcp_adapters import adapted
from glassloop.nodes.tools.reserved import with_every_argument

ToolLike = BaseTool | Callable[..., Any] | dict[str, Any]
Tools = Sequence[ToolLike] | ToolNode | None

IS_AGENT = "glassloop_agent"
"""Set in the `metadata` of a tool that is an agent, with limits of its own."""

KEEPS_BUDGET = "glassloop_keeps_budget"
"""Set there too if the agent is one of ours, and so ends its turn when a `Budget` says so."""


def as_tools(tools: Tools) -> list[BaseTool | dict[str, Any]]:
    """Functions become tools. Dicts, which describe a provider's own tools, stay as they are."""
    if isinstance(tools, ToolNode):
        tools = list(tools.tools_by_name.values())
    if isinstance(tools, str | dict | BaseTool) or not isinstance(tools, Iterable | None):
        raise UsageError("tools must be a list. For a single tool, write tools=[my_tool].")
    made = [item if isinstance(item, dict) else _as_tool(item) for item in tools or ()]
    for name, uses in Counter(item.name for item in made if not isinstance(item, dict)).items():
        if uses > 1:
            raise UsageError(f"Two tools are named {name!r}. Rename one of them, or leave it out.")
    return made


def _as_tool(item: object) -> BaseTool:
    made = item if isinstance(item, BaseTool) else function_tool(item)
    return adapted(made) or with_every_argument(made)
