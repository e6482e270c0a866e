"""`AgentGraph`: a `StateGraph` that can be rewired, and that compiles with every protection."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from langgraph.graph import END, START
from langgraph.prebuilt import ToolCallTransformer

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.upstream.graphs import GraphBase
from glassloop.graph.compile import compile_agent
from glassloop.graph.protect import ROUTER
from glassloop.graph.route import Shortcut
from glassloop.graph.runner import CompiledAgent
from glassloop.graph.schema import OURS, History, merge_schemas
from glassloop.graph.shape import Shape
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.replaced import replaced_agent, replaced_tools
from glassloop.nodes.state import AgentState, has_attributes


class AgentGraph(GraphBase):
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
        self.shortcuts: dict[str, Shortcut] = {}
        self.transformers: list[Any] = [ToolCallTransformer]
        self.fitted: set[str] = set()
        """The user's nodes whose edges are of our making."""
        self._inserted_before: dict[str, str] = {}

    def insert_before(self, node: str, name: str, fn: Any) -> Self:
        """Run `fn` as the node `name` on every way into `node`, which may be `END`."""
        check_choice("node", node, [*self.nodes, END])
        shape = Shape(self)
        if node == shape.tools and shape.approval:  # a person approves the calls as they will run
            node = shape.approval
        self._add_new(name, fn)
        self.redirect(node, name)
        self._inserted_before.setdefault(node, name)
        return self.add_edge(name, node)

    def insert_after(self, node: str, name: str, fn: Any) -> Self:
        """Run `fn` as the node `name` after `node` (or `START`), taking over its exits."""
        check_choice("node", node, [START, *self.nodes])
        if node != START and self.nodes[node].ends:
            raise UsageError(
                f"{node!r} routes itself with Command(goto=...), so nothing can follow it. "
                "Use insert_before on the nodes that it goes to."
            )
        self._add_new(name, fn)
        self.edges = {(name if start == node else start, end) for start, end in self.edges}
        self.waiting_edges = {
            (tuple(name if start == node else start for start in starts), end)
            for starts, end in self.waiting_edges
        }
        if node in self.branches:
            self.branches[name] = self.branches.pop(node)
        return self.add_edge(node, name)

    def replace_node(self, name: str, fn: Any) -> Self:
        """Run `fn` in place of a node. The agent's limits and the tools' timeouts still hold."""
        check_choice("node", name, self.nodes)
        shape = Shape(self)
        if name == shape.guard and not isinstance(fn, GuardNode):
            raise UsageError(
                "The guard keeps the thread valid at a limit, so it cannot be replaced. Choose "
                'Limits(on_limit=...), or use insert_after("guard", ...).'
            )
        nodes, self.nodes = self.nodes, {}
        try:
            spec = self.add_node(name, fn).nodes[name]
        finally:
            self.nodes = nodes
        old: Any = nodes[name].runnable
        new: Any = spec.runnable
        if name == shape.agent:
            new = replaced_agent(old, new, spec.input_schema)
            self.fitted.add(name)
            if shape.guard:
                nodes[shape.guard] = replace(nodes[shape.guard], runnable=GuardNode(new))
        elif name == shape.tools:
            new = replaced_tools(old, new, spec.input_schema)
        nodes[name] = replace(spec, runnable=new)
        return self

    def replace_router(
        self,
        fn: Callable[..., Any],
        destinations: Sequence[str] | Mapping[Hashable, str] | None = None,
    ) -> Self:
        """Let `fn(state)` choose where a reply goes. A limit still goes to the guard first.

        The picture shows the `destinations`, or else those of a `Literal` return type, or else
        "tools", `END` and each node that nothing leads to.
        """
        source = next((node for node, found in self.branches.items() if ROUTER in found), None)
        if source is None:
            raise UsageError("This graph has no router yet. Add one with add_conditional_edges.")
        path_map = dict(destinations) if isinstance(destinations, Mapping) else destinations
        others, self.branches[source] = self.branches[source], {}
        try:
            self.add_conditional_edges(
                source, fn, list(path_map) if isinstance(path_map, Sequence) else path_map
            )
            (others[ROUTER],) = self.branches[source].values()
        finally:
            self.branches[source] = others
        if ends := others[ROUTER].ends:
            entries = {route: self.entry(end) for route, end in ends.items()}
            others[ROUTER] = others[ROUTER]._replace(ends=entries)
        return self

    def redirect(self, old: str, new: str, but_not_from: Collection[str] = ()) -> None:
        """Make the edges and routes that end at `old` end at `new`."""

        def moved(start: object, end: str) -> str:
            return new if end == old and start not in but_not_from else end

        self.edges = {(start, moved(start, end)) for start, end in self.edges}
        self.waiting_edges = {(starts, moved(starts, end)) for starts, end in self.waiting_edges}
        for start, branches in self.branches.items():
            for name, branch in branches.items():
                if branch.ends and old in branch.ends.values():
                    ends = copy.copy(branch.ends)
                    ends.update({route: moved(start, end) for route, end in ends.items()})
                    branches[name] = branch._replace(ends=ends)

    def entry(self, node: str) -> str:
        """Where a route to `node` starts: at the first node that was inserted before it."""
        while node in self._inserted_before:
            node = self._inserted_before[node]
        return node

    def compile(self, *args: Any, **kwargs: Any) -> CompiledAgent:
        """As `StateGraph.compile`, and with a fresh budget and a valid ending for each turn."""
        return compile_agent(self, *args, **kwargs)

    def _add_new(self, name: str, fn: Any) -> None:
        if name in self.nodes or name in (START, END):
            taken = ", ".join(map(repr, self.nodes))
            raise UsageError(f"The name {name!r} is in use. Choose one that is not among: {taken}.")
        if not isinstance(name, str) or not (callable(fn) or hasattr(fn, "invoke")):
            raise UsageError("Give the existing node's name, the new node's name, and a function.")
        self.add_node(name, fn)
        self.fitted.add(name)
