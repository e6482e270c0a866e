"""What runs within a node's task after its routers, so that it costs no node and no superstep."""

from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END
from langgraph.types import Command, Send

from glassloop.base.io import Io
from glassloop.base.upstream.graphs import CompiledBase
from glassloop.base.upstream.nodes import Node
from glassloop.base.upstream.tasks import read_state, reroute, routes_on, running_now, write_state
from glassloop.graph.route import Ends, follow
from glassloop.graph.shape import Shape
from glassloop.nodes.pairing import not_run, repair
from glassloop.nodes.state import TURN
from glassloop.nodes.turn import Turn

if TYPE_CHECKING:
    from glassloop.graph.agent_graph import AgentGraph


def add_endings(compiled: CompiledBase, builder: "AgentGraph", shape: Shape) -> None:
    graph = shape.graph
    in_loop = {
        node
        for node in graph.nodes
        if node == shape.guard
        or (shape.declared_exits(node) and shape.agent in shape.reach([node]))
    }
    for node in graph.nodes:
        if node in builder.fitted:
            compiled.run_after(node, _Goto(builder, shape, node))
        if node in builder.fitted or shape.fixed_exits(node) <= {END}:
            yields_to = set() if node in (shape.agent, shape.guard) else in_loop - {node}
            compiled.run_after(node, _Closer(yields_to, builder.merged.can_rewrite))


class _Goto(Node):
    """The edges of a node that we fitted in are ours, so its `Command(goto=...)` replaces them."""

    def __init__(self, builder: "AgentGraph", shape: Shape, node: str) -> None:
        super().__init__(name="goto")
        self._shape, self._ends = shape, Ends(builder, shape)
        as_built = Shape(builder)
        for destination in [*builder.nodes, END]:
            way_in = as_built.chain(builder.entry(destination), destination)
            if node in way_in[:-1]:  # it was inserted before there, and goes on by its own edge
                self._ends[destination] = way_in[way_in.index(node) + 1]

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        outputs = input if isinstance(input, list) else [input]
        gotos = [output.goto for output in outputs if isinstance(output, Command) and output.goto]
        if gotos:
            state = read_state(config, ["messages", TURN], own_writes=True)
            routes = [
                r for goto in gotos for r in ([goto] if isinstance(goto, str | Send) else goto)
            ]
            steps = [
                step for route in routes for step in follow(route, state, self._ends, self._shape)
            ]
            reroute(
                config, [step if isinstance(step, Send) else self._ends[step] for step in steps]
            )
        return input


class _Closer(Node):
    """If the run ends with this node, answers the open calls and states the `stop_reason`."""

    def __init__(self, yields_to: set[str], can_rewrite: bool) -> None:
        super().__init__(name="close_turn")
        self._yields_to, self._can_rewrite = yields_to, can_rewrite

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        if routes_on(config):
            return input
        if self._yields_to and running_now(config, self._yields_to):
            return input  # a side branch has ended, and the loop goes on beside it
        state = read_state(config, ["messages", "stop_reason", TURN], own_writes=True)
        turn = Turn.of(state)
        stand_in = turn.stand_in(lambda call: not_run(call, "the turn ended first"))
        _, repairs = repair(state.get("messages", []), stand_in, can_rewrite=self._can_rewrite)
        if repairs:
            write_state(config, {"messages": repairs})
        if not state.get("stop_reason"):
            write_state(config, {"stop_reason": turn.outcome or "done"})
        return input
