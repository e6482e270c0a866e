"""What we need of a builder beyond its public API."""

from collections.abc import Collection
from typing import Any

from langgraph.graph import StateGraph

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
