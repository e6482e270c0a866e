"""Reading a builder: which node has which role, and the ways between its nodes."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

from langgraph.graph import END, START, StateGraph

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.upstream.graphs import GraphBase
from glassloop.base.upstream.loops import unbound
from glassloop.nodes.run import Roles


class LoopGraph(GraphBase):
    """A builder that holds at most one loop. Each of the loop's nodes declares its `loop_role`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.nodes_with_managed_edges: set[str] = set()
        """The user's inserted or replaced nodes. A `goto` takes the place of their edges."""
        self.inserted_before: dict[str, str] = {}

    @classmethod
    def view_of(cls, builder: StateGraph[Any]) -> "LoopGraph":
        """Any builder, to be read with these methods."""
        view = cls.__new__(cls)
        vars(view).update({"inserted_before": {}, **vars(builder)})
        return view

    @property
    def roles(self) -> Roles:
        """Of several tools nodes, this names the first."""
        names = {role: self.with_role(role) for role in ("agent", "tools", "guard", "approval")}
        for role, found in names.items():
            if role != "tools" and len({id(self.node(name)) for name in found}) > 1:
                raise UsageError(
                    f"One graph holds one loop, but {found[:2]} are each its {role} "
                    "node. Compile each agent on its own, and add it to a parent graph."
                )
        return Roles(**{role: found[0] for role, found in names.items() if found})

    def with_role(self, role: str) -> list[str]:
        return [name for name in self.nodes if getattr(self.node(name), "loop_role", "") == role]

    def node(self, name: str | None) -> Any:
        """What a node runs, inside any `with_retry` or `with_config`."""
        return unbound(self.nodes[name].runnable) if name in self.nodes else None

    @property
    def has_output(self) -> bool:
        """Whether the agent has a `response_format`."""
        return bool((agent := self.node(self.roles.agent)) and agent.model_call.output)

    def ends_without_reply(self) -> dict[Hashable, str]:
        """Where `route_agent` can lead when the model was not called."""
        guard, agent = self.roles.guard, self.node(self.roles.agent)
        ends: dict[Hashable, str] = {"guard": self.entry(guard)} if guard else {}
        can_end = self.has_output or (agent and agent.direct)
        return ends | ({END: self.entry(END)} if can_end else {})

    def router(self) -> tuple[str, str] | None:
        """The node and the name of the branch that decides where a reply goes."""
        roles = self.roles
        onward = [roles.agent] if roles.agent else list(self.nodes)
        for node in onward:
            if self.branches.get(node):
                return node, next(iter(self.branches[node]))
            onward += sorted(self.fixed_exits(node) - {*onward, roles.tools, roles.guard, END})
        return None

    def entry(self, node: str) -> str:
        """Where a route to `node` starts: at the first node that was inserted before it."""
        while node in self.inserted_before:
            node = self.inserted_before[node]
        return node

    def fixed_exits(self, node: str) -> set[str]:
        joins = {end for starts, end in self.waiting_edges if node in starts}
        return joins | {end for start, end in self.edges if start == node}

    def declared_exits(self, node: str) -> set[str]:
        exits = self.fixed_exits(node)
        for branch in self.branches.get(node, {}).values():
            exits.update((branch.ends or {}).values())
        return exits | set(() if node == START else self.nodes[node].ends or ())

    def exits(self, node: str) -> set[str]:
        """Where a node can lead. One that does not say can lead anywhere."""
        branches = self.branches.get(node, {}).values()
        if not self.declared_exits(node) or any(branch.ends is None for branch in branches):
            return set(self.nodes)
        return self.declared_exits(node) - {END}

    def reach(self, starts: Iterable[str], stop_at: Collection[str | None] = ()) -> set[str]:
        """The starts and all that they lead to, without going past a node in `stop_at`."""
        found: set[str] = set()
        frontier = list(starts)
        while frontier:
            node = frontier.pop()
            if node not in found and node in self.nodes:
                found.add(node)
                frontier += () if node in stop_at else self.exits(node)
        return found

    def redirect(self, old: str, new: str, but_not_from: Collection[str] = ()) -> None:
        """Make the edges and routes that end at `old` end at `new`."""

        def moved(start: object, end: str) -> str:
            return new if end == old and start not in but_not_from else end

        self.edges = {(start, moved(start, end)) for start, end in self.edges}
        self.waiting_edges = {(starts, moved(starts, end)) for starts, end in self.waiting_edges}
        for start, branches in self.branches.items():
            for name, branch in branches.items():
                if branch.ends and old in branch.ends.values():
                    ends = {route: moved(start, end) for route, end in branch.ends.items()}
                    branches[name] = branch._replace(ends=ends)

    def put_before(self, node: str, name: str) -> None:
        """Make every way into `node` pass the node `name`."""
        self.redirect(node, name)
        self.inserted_before.setdefault(node, name)
        self.add_edge(name, node)

    def pass_exits(self, node: str, to: str) -> None:
        """Give `to` the exits of `node`, which then leads to it alone."""
        self.edges = {(to if start == node else start, end) for start, end in self.edges}
        self.waiting_edges = {
            (tuple(to if start == node else start for start in starts), end)
            for starts, end in self.waiting_edges
        }
        if node in self.branches:
            self.branches[to] = self.branches.pop(node)
        self.add_edge(node, to)


class Ends(dict[Hashable, str]):
    """From routes to nodes. A route that was not declared may be any node's name, or a role."""

    def __init__(self, graph: LoopGraph) -> None:
        super().__init__()
        self._graph, roles = graph, graph.roles
        self.roles = {"agent": roles.agent, "tools": roles.tools, "guard": roles.guard}

    def __missing__(self, route: Any) -> str:
        if route not in self._graph.nodes and route in self.roles:
            return self._graph.entry(self.roles[route] or END)
        check_choice("route", route, dict.fromkeys([*self, *self._graph.nodes, END]))
        return self._graph.entry(route)
