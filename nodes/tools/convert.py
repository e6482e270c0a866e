"""Turning what the user gave as `tools` into tools."""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.tools import BaseTool, tool
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from glassloop.base.errors import UsageError
from glassloop.nodes.tools.reserved import with_every_argument

ToolLike = BaseTool | Callable[..., Any] | dict[str, Any]
Tools = Sequence[ToolLike] | ToolNode | None

IS_AGENT = "glassloop_agent"
"""Set in the `metadata` of a tool that is an agent, with limits of its own."""

KEEPS_BUDGET = "glassloop_keeps_budget"
"""Set there too if the agent is one of ours, and so ends its turn when a `Budget` says so."""

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments):[ \t]*\n((?:[ \t]+.*\n?|\n(?=[ \t]))+)", re.M)
_ARG = re.compile(r"^(\w+)(?: *\(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.M)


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
    made = item if isinstance(item, BaseTool) else _from_function(item)
    home = getattr(getattr(made, "coroutine", None), "__globals__", {}).get("__name__")
    if home == "langchain_mcp_adapters.tools":
        from glassloop.nodes.tools.mcp_adapters import for_any_call

        return for_any_call(made)
    return with_every_argument(made)


def _from_function(function: object) -> BaseTool:
    name = getattr(function, "__name__", "<lambda>")
    if not callable(function) or name == "<lambda>":
        raise UsageError(
            f"{function!r} cannot be a tool. Give a function made with def, or a BaseTool."
        )
    docstring = inspect.getdoc(function)
    if not docstring:
        raise UsageError(
            f"The function {name} has no docstring. Add one that says what it does: "
            "that is all a model knows about a tool."
        )
    description, arguments = _split_docstring(docstring)
    made = tool(name, description=description or docstring)(function)
    if arguments and isinstance(made.args_schema, type) and issubclass(made.args_schema, BaseModel):
        for key, field in made.args_schema.model_fields.items():
            field.description = field.description or arguments.get(key)
        made.args_schema.model_rebuild(force=True)
    return made


def _split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The text outside an `Args:` section, and what that section says of each argument."""
    section = _ARGS_SECTION.search(docstring)
    entries = _ARG.findall(textwrap.dedent(section[1])) if section else []
    if not section or not entries:
        return docstring, {}
    rest = f"{docstring[: section.start()].strip()}\n\n{docstring[section.end() :].strip()}"
    return rest.strip(), {name: " ".join(text.split()) for name, text in entries}
