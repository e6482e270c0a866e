"""A list of middleware, as what it adds to an agent."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.tools import BaseTool
from langgraph.config import get_config

from glassloop.base.errors import UsageError
from glassloop.base.messages import NO_ID
from glassloop.base.upstream.middleware import traced_twins
from glassloop.base.upstream.pauses import answer_only_what_was_shown
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.middleware.hooks import add_hook_nodes, overriding
from glassloop.graph.middleware.model_calls import ModelCalls
from glassloop.models.reliable import Ask
from glassloop.nodes.tools.convert import Tools, as_tools


class Stack:
    """The first middleware is the outermost."""

    def __init__(self, middleware: Sequence[Any]) -> None:
        if not isinstance(middleware, Sequence) or not all(
            isinstance(item, AgentMiddleware) for item in middleware
        ):
            raise UsageError(
                f"middleware must be a list of AgentMiddleware instances, not {middleware!r}."
            )
        names = [item.name for item in middleware]
        if doubled := [name for name in names if names.count(name) > 1]:
            raise UsageError(
                f"Two middleware are named {doubled[0]!r}. Remove the duplicate, or give it a "
                "`name` of its own."
            )
        self._all = middleware
        self.state_schemas = [item.state_schema for item in middleware]

    def with_tools(self, tools: Tools) -> list[BaseTool | dict[str, Any]]:
        """The middleware's tools, then the user's. Of two with one name, the later is kept."""
        theirs = [tool for item in self._all for tool in as_tools(getattr(item, "tools", None))]
        every = [*theirs, *as_tools(tools)]
        return list({getattr(tool, "name", id(tool)): tool for tool in every}.values())

    def around_model(self, offered: Sequence[Any]) -> Callable[[Ask], Ask]:
        def around(ask: Ask) -> Ask:
            if wrappers := overriding(self._all, "wrap_model_call"):
                names = {tool.name for tool in offered if isinstance(tool, BaseTool)}
                ask = ModelCalls(wrappers, ask, None if self.around_tools() else names)
            return ask

        return around

    def around_tools(self) -> list[tuple[Any, Any]]:
        pairs = []
        for item in overriding(self._all, "wrap_tool_call"):
            pair: Any = traced_twins(item, "wrap_tool_call")
            if isinstance(item, HumanInTheLoopMiddleware) and item.interrupt_mode == "per_call":
                pair = tuple(_reviewing(wrapper, item) for wrapper in pair)
            pairs.append(pair)
        return pairs

    def add_nodes(self, graph: AgentGraph) -> None:
        add_hook_nodes(graph, self._all)
        graph.transformers += [factory for item in self._all for factory in item.transformers]


def _reviewing(wrapper: Any, reviewer: HumanInTheLoopMiddleware[Any, Any, Any]) -> Any:
    """A per-call reviewer's wrapper, which takes no answer to another question.

    It refuses a call that has no id, and an id of our making must not hide that.
    """

    def wrap(request: Any, handler: Any) -> Any:
        answer_only_what_was_shown(get_config())
        call = request.tool_call
        if call["id"].startswith(NO_ID) and call["name"] in reviewer.interrupt_on:
            return wrapper(
                request.override(tool_call={**call, "id": None}), lambda _: handler(request)
            )
        return wrapper(request, handler)

    return wrap
