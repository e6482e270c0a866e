"""Stepping in around all that a node's task runs: its function, and then its edges and routers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from langchain_core.runnables import Runnable

from glassloop.base.upstream import private_names_of

with private_names_of("langgraph"):
    from langgraph.pregel._read import PregelNode

Wrapper = Callable[[Runnable[Any, Any]], Runnable[Any, Any]]


class WrappedNode(PregelNode):
    """Pictures and `update_state` read its parts, and so see the node as it was."""

    def __init__(self, plain: PregelNode, wrapper: Wrapper) -> None:
        vars(self).update(vars(plain.copy({})))
        self._plain, self._wrapper = plain, wrapper

    def copy(self, update: dict[str, Any]) -> PregelNode:
        return WrappedNode(self._plain.copy(update), self._wrapper)

    @cached_property
    def node(self) -> Any:
        return self._plain.node and self._wrapper(self._plain.node)
