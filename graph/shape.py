"""Reading a graph's shape: which node has which role, and how many supersteps a step can take."""

from collections.abc import Collection, Iterable
from typing import Any

from langgraph.graph import END, START, StateGraph

from glassloop.base.errors import UsageError
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.approval import ApprovalNode
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.replaced import ReplacedTools
from glassloop.nodes.tools import ToolsNode

Graph = StateGraph[Any, Any, Any, Any]


class Shape:
    """A builder's nodes by role (None where it has no such node), and the ways between them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.agent = self._find(AgentNode, "agent")
        self.tools = self._find((ToolsNode, ReplacedTools), "tools")
        self.guard = self._find(GuardNode, "guard")
        self.approval = self._find(ApprovalNode, "approval")
        self.roles = {self.agent, self.tools, self.guard, self.approval}

    def node(self, name: str | None) -> Any:
        return self.graph.nodes[name].runnable if name else None

    def fixed_exits(self, node: str) -> set[str]:
        joins = {end for starts, end in self.graph.waiting_edges if node in starts}
        return joins | {end for start, end in self.graph.edges if start == node}

    def declared_exits(self, node: str) -> set[str]:
        exits = self.fixed_exits(node)
        for branch in self.graph.branches.get(node, {}).values():
            exits.update((branch.ends or {}).values())
        return exits | set(() if node == START else self.graph.nodes[node].ends or ())

    def exits(self, node: str) -> set[str]:
        """Where a node can lead. One that does not say can lead anywhere."""
        branches = self.graph.branches.get(node, {}).values()
        if not self.declared_exits(node) or any(branch.ends is None for branch in branches):
            return set(self.graph.nodes)
        return self.declared_exits(node) - {END}

    def chain(self, start: str, end: str) -> list[str]:
        """The nodes from `start` toward `end`, for as long as one plain edge leads on."""
        nodes = [start]
        while nodes[-1] != end and len(exits := self.fixed_exits(nodes[-1]) - {*nodes}) == 1:
            nodes += exits
        return nodes

    def reach(self, starts: Iterable[str], stop_at: Collection[str | None] = ()) -> set[str]:
        """The starts and all that they lead to, without going past a node in `stop_at`."""
        found: set[str] = set()
        frontier = list(starts)
        while frontier:
            node = frontier.pop()
            if node not in found and node in self.graph.nodes:
                found.add(node)
                frontier += () if node in stop_at else self.exits(node)
        return found

    def supersteps(self) -> tuple[int, int]:
        """What the agent needs left to call the model, and to start a round of tools.

        From either point every way on must be able to get to the guard and from there to the
        end. The plain loop needs 2 (agent, guard) and 4 (agent, tools, agent, guard); each
        added node on the way needs one more.
        """
        if not (self.agent and self.guard):
            return 0, 0
        ours = {self.agent, self.tools, self.guard}
        onward = self.exits(self.agent)
        without_tools = self.reach(onward, stop_at=ours)
        with_tools = self.reach(onward, stop_at={self.agent, self.guard})
        ending = self.reach(self._ways_to_end(self.guard), stop_at=ours) - ours
        twice = {node for node in ending & with_tools if self.agent in self.reach([node])}
        if twice:  # a way back from there passes the agent, which ends the run
            twice |= {self.agent}
        for_model = 2 + len((without_tools | ending) - ours) + (self.agent in without_tools)
        return for_model + len(twice), 4 + len((with_tools | ending) - ours) + len(twice)

    def _ways_to_end(self, guard: str) -> set[str]:
        """The guard's exits, less the way back: a resumed run starts its count anew."""
        branches = self.graph.branches.get(guard, {}).values()
        return self.exits(guard) - {(branch.ends or {}).get("agent") for branch in branches}

    def _find(self, kind: type | tuple[type, ...], role: str) -> str | None:
        names = [name for name, spec in self.graph.nodes.items() if isinstance(spec.runnable, kind)]
        if len(names) > 1:
            raise UsageError(
                f"One graph holds one loop, but {names} are each its {role} node. Compile each "
                "agent on its own, and add it to a parent graph."
            )
        return names[0] if names else None
