"""What we need of a builder and of a compiled graph beyond their public API."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_DURABILITY,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph._branch import BranchSpec
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._write import ChannelWrite, ChannelWriteEntry

from glassloop.base.upstream.nodes import Node, function_of

Branch = BranchSpec


def delta_channel(reducer: Callable[[Any, Sequence[Any]], Any], every: int) -> object:
    """A list channel that is stored as its writes, with a whole copy after `every` updates."""
    return DeltaChannel(reducer, list, snapshot_frequency=every)


class GraphBase(StateGraph[Any, Any, Any, Any]):
    """A `StateGraph` where some channels stay as they are, whatever a node's annotation says."""

    def __init__(self, *args: Any, fixed: Collection[str], **kwargs: Any) -> None:
        self._fixed = fixed
        super().__init__(*args, **kwargs)

    def _add_schema(self, schema: type[Any], /, allow_managed: bool = True) -> None:
        kept = {key: self.channels.pop(key) for key in self._fixed if key in self.channels}
        super()._add_schema(schema, allow_managed)
        self.channels.update(kept)
        for key in self.managed:
            self.channels.pop(key, None)

    def register(self, schema: type[Any]) -> None:
        """Make a schema usable as the input of a node or a branch."""
        self._add_schema(schema)


class CompiledBase(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph that saves each superstep before the next, unless told otherwise."""

    def checkpointer_for(self, config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
        """The graph's own checkpointer, or the one that it inherits in this run."""
        return self._resolve_checkpointer(config)

    def _defaults(self, config: RunnableConfig, **kwargs: Any) -> Any:
        # Set here and not through `durability=`, which nested graphs inherit: "sync" crashes
        # any graph that has no checkpointer.
        *defaults, durability = super()._defaults(config, **kwargs)
        chosen = kwargs.get("durability") or CONFIG_KEY_DURABILITY in config["configurable"]
        if self.checkpointer_for(config) is None:
            return (*defaults, "async")
        return (*defaults, durability if chosen else "sync")

    def write_at_start(self, update: Mapping[str, Any]) -> None:
        """Write these values whenever the graph takes new input."""
        entries = tuple(ChannelWriteEntry(key, value) for key, value in update.items())
        self.nodes[START].writers.insert(0, ChannelWrite(entries))

    def route_on_output(self, node: str, route: Runnable[Any, Any]) -> None:
        """Give a router of the node its output, which spares LangGraph building a new state."""
        for writer in self.nodes[node].writers:
            branch = getattr(function_of(writer), "__self__", None)
            if isinstance(branch, BranchSpec) and branch.path is route:
                cast(RunnableCallable, writer).kwargs["reader"] = None

    def run_after(self, node: str, writer: Node) -> None:
        """Run a writer within a node's task, after the node's routers."""
        self.nodes[node] = self.nodes[node].copy({"writers": [*self.nodes[node].writers, writer]})
