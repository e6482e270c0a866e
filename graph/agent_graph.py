"""`AgentGraph`: a `StateGraph` with methods to rewire its loop."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from langgraph.graph import END, START

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.limits_in_config import AGENT_NAMES
from glassloop.graph.compile import compile_agent
from glassloop.graph.rewiring.replacing import replacement
from glassloop.graph.roles import LoopGraph
from glassloop.graph.runner import CompiledAgent
from glassloop.graph.schema import OURS, History, merge_schemas
from glassloop.nodes.state import AgentState, has_attributes


class AgentGraph(LoopGraph):
    """A `StateGraph` over `AgentState` and the keys of `state_schema`.

    `state_schema` may be a list of schemas, of which later ones win.
    """

    def __init__(
        self,
        state_schema: Any = AgentState,
        context_schema: type[Any] | None = None,
        *,
        history: History = "delta",
    ) -> None:
        given = list(state_schema) if isinstance(state_schema, list | tuple) else [state_schema]
        self.merged = merge_schemas(given, history)
        super().__init__(
            self.merged.state,
            context_schema,
            input_schema=self.merged.input,
            output_schema=self.merged.output,
            fixed=tuple(OURS),
        )
        if given and has_attributes(given[-1]):  # the user's nodes get an object, as they expect
            self.state_schema = given[-1]
            self.register(self.state_schema)
        self.transformers: list[Any] = []

    def insert_before(self, node: str, name: str, fn: Any) -> Self:
        """Run `fn` as the node `name` on every way into `node`, which may be `END`."""
        check_choice("node", node, [*self.nodes, END])
        if node == self.roles.tools:  # a person approves the calls as they will run
            node = self.roles.approval or node
        self._add_new(name, fn)
        self.put_before(node, name)
        return self

    def insert_after(self, node: str, name: str, fn: Any) -> Self:
        """Run `fn` as the node `name` after `node` (or `START`), taking over its exits."""
        check_choice("node", node, [START, *self.nodes])
        if node != START and isinstance(ends := self.nodes[node].ends, tuple) and ends:
            raise UsageError(
                f"{node!r} routes itself with Command(goto=...), so nothing can follow it. "
                "Use insert_before on the nodes that it goes to."
            )
        self._add_new(name, fn)
        self.pass_exits(node, name)
        return self

    def replace_node(self, name: str, fn: Any) -> Self:
        """Run `fn` in place of a node. The limits, the timeouts and the valid thread stay."""
        check_choice("node", name, self.nodes)
        nodes, self.nodes = self.nodes, {}
        try:
            spec: Any = self.add_node(name, fn).nodes[name]
            new = self.node(name)
        finally:
            self.nodes = nodes
        roles, old = self.roles, self.node(name)
        if name in (roles.agent, *self.with_role("tools"), roles.guard):
            self.nodes_with_managed_edges.add(name)
            spec.runnable = replacement(old, new, spec.runnable, spec.input_schema)
        nodes[name] = spec
        if name == roles.agent and roles.guard:
            guard = self.node(roles.guard).of(self.node(name))
            nodes[roles.guard] = replace(nodes[roles.guard], runnable=guard)
        return self

    def replace_router(
        self,
        fn: Callable[..., Any],
        destinations: Sequence[str] | Mapping[Hashable, str] | None = None,
    ) -> Self:
        """Let `fn(state)` choose where the run goes after each visit to the agent.

        The picture shows the `destinations`, or else those of a `Literal` return type, or else
        "tools", `END` and each node that nothing leads to.
        """
        if not (main := self.router()):
            raise UsageError("This graph has no router yet. Add one with add_conditional_edges.")
        source, old = main
        path_map = dict(destinations) if isinstance(destinations, Mapping) else destinations
        before, self.branches[source] = self.branches[source], {}
        try:
            self.add_conditional_edges(
                source, fn, list(path_map) if isinstance(path_map, Sequence) else path_map
            )
            (new,) = self.branches[source].values()
        finally:
            self.branches[source] = before
        ends = new.ends and {route: self.entry(end) for route, end in new.ends.items()}
        before[old] = new._replace(ends=ends)
        return self

    def compile(self, *args: Any, **kwargs: Any) -> CompiledAgent:
        """As `StateGraph.compile`, with the passes of `compile.py`."""
        kwargs["transformers"] = [*self.transformers, *(kwargs.get("transformers") or ())]
        AGENT_NAMES.update(filter(None, [kwargs.get("name")]))
        return compile_agent(self, self.merged, *args, **kwargs)

    def _add_new(self, name: str, fn: Any) -> None:
        if name in self.nodes or name in (START, END):
            taken = ", ".join(map(repr, self.nodes))
            raise UsageError(f"The name {name!r} is in use. Choose one that is not among: {taken}.")
        if not isinstance(name, str) or not (callable(fn) or hasattr(fn, "invoke")):
            raise UsageError("Give the existing node's name, the new node's name, and a function.")
        self.add_node(name, fn)
        self.nodes_with_managed_edges.add(name)
