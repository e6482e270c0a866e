"""Closing a turn at whichever node turns out to be its last."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END

from glassloop.base.io import Io
from glassloop.base.upstream.graphs import CompiledBase
from glassloop.base.upstream.nodes import Node
from glassloop.base.upstream.tasks import read_state, routes_on, running_now, write_state
from glassloop.graph.shape import Shape
from glassloop.nodes.pairing import not_run, repair
from glassloop.nodes.state import TURN
from glassloop.nodes.turn import Turn


def close_turns(compiled: CompiledBase, shape: Shape) -> None:
    """Have each node that can end a run answer the open calls and state the `stop_reason`.

    This is done within that node's task, so it costs no node and no superstep.
    """
    graph: Any = shape.graph
    can_rewrite = graph.merged.can_rewrite
    in_loop = {
        node
        for node in graph.nodes
        if node == shape.guard
        or (shape.declared_exits(node) and shape.agent in shape.reach([node]))
    }
    for node in graph.nodes:
        if shape.fixed_exits(node) <= {END}:
            is_main = node in (shape.agent, shape.guard)
            compiled.run_after(node, _Closer(set() if is_main else in_loop - {node}, can_rewrite))


class _Closer(Node):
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
