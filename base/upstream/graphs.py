"""What we need of a builder beyond its public API."""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import START, StateGraph

from glassloop.base.io import Io, Node
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.tasks import CompiledBase as CompiledBase

with private_names_of("langgraph"):
    from langgraph.graph._branch import BranchSpec

    _add_schema = StateGraph._add_schema

Branch = BranchSpec


class BranchWithoutState(BranchSpec):
    """For a router that reads its few keys itself. LangGraph would copy every channel for it."""

    def run(self, writer: Any, reader: Any = None) -> Any:
        return super().run(writer)


def with_last_writer(node: Any, writer: Node) -> Any:
    """A compiled node with one more writer. Its task runs them as one step, since each has a cost.

    Pictures and `update_state` still see them one by one.
    """
    node = node.copy({"writers": [*node.writers, writer]})
    if node.triggers != [START]:  # that node is only writers, and one alone would get no span
        node.node = node.copy({"writers": [_InTurn(node.flat_writers)]}).node
    return node


class _InTurn(Node):
    def __init__(self, writers: Sequence[Runnable[Any, Any]]) -> None:
        self._writers = writers

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        for writer in self._writers:
            input = await io.either(writer.invoke, writer.ainvoke, input, config)
        return input


class GraphBase(StateGraph[Any, Any, Any, Any]):
    """A `StateGraph` where some channels stay as they are, whatever a node's annotation says."""

    def __init__(self, *args: Any, fixed: Collection[str], **kwargs: Any) -> None:
        self._fixed = fixed
        super().__init__(*args, **kwargs)

    def register(self, schema: type[Any], /, allow_managed: bool = True) -> None:
        """Make a schema usable as the input of a node or a branch."""
        kept = {key: self.channels.pop(key) for key in self._fixed if key in self.channels}
        _add_schema(self, schema, allow_managed)
        self.channels.update(kept)
        for key in self.managed:
            self.channels.pop(key, None)

    _add_schema = register
