"""From an `AgentGraph` to a `CompiledAgent`."""

from typing import TYPE_CHECKING, Any

from langgraph.graph import StateGraph

from glassloop.base.errors import check_choice
from glassloop.graph.ending import add_endings
from glassloop.graph.protect import protected, spare_state_reads
from glassloop.graph.runner import CompiledAgent
from glassloop.graph.shape import Shape
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.model_call import MODEL_INPUT
from glassloop.nodes.run import Layout, Roles
from glassloop.nodes.state import TURN

if TYPE_CHECKING:
    from glassloop.graph.agent_graph import AgentGraph


def compile_agent(builder: "AgentGraph", *args: Any, **options: Any) -> CompiledAgent:
    graph: Any = protected(builder)
    shape = Shape(graph)
    node: AgentNode | None = shape.node(shape.agent)
    name = node.asker.name if node else None
    options["name"] = options.get("name") or name
    options["transformers"] = [*graph.transformers, *(options.get("transformers") or ())]
    for pause in ("interrupt_before", "interrupt_after"):
        for given in () if options.get(pause) == "*" else options.get(pause) or ():
            check_choice(f"node in {pause}", given, graph.nodes)
    graph.layout = _layout(builder, shape, node)

    graph.state_schema = graph.merged.state  # the user's own may lack our keys
    plain = StateGraph.compile(graph, *args, **options)
    graph.state_schema = builder.state_schema
    agent = CompiledAgent.__new__(CompiledAgent)  # `compile` has no way to choose its class
    vars(agent).update(vars(plain))

    agent.stream_channels = [key for key in graph.channels if key != TURN]
    if name:  # where streams and traces look for it
        agent.config = {"metadata": {"lc_agent_name": name}}
    agent.write_at_start(_fresh_turn(builder, node))
    spare_state_reads(agent, shape)
    add_endings(agent, builder, shape)
    return agent


def _fresh_turn(graph: "AgentGraph", node: AgentNode | None) -> dict[str, Any]:
    fresh: dict[str, Any] = {"step_count": 0, "stop_reason": None, TURN: {}, MODEL_INPUT: None}
    if node and node.asker.output:
        fresh["structured_response"] = None
    return {key: item for key, item in fresh.items() if key in graph.channels}


def _layout(graph: "AgentGraph", shape: Shape, node: AgentNode | None) -> Layout:
    for_model, for_tools = shape.supersteps()
    steps = (node.limits.max_steps or 0) if node and node.limits else 0
    for_turn = (steps + 1) * len(graph.nodes) + for_tools
    roles = Roles(shape.agent, shape.tools, shape.guard, shape.approval)
    return Layout(
        for_model, for_tools, for_turn, graph.merged.can_rewrite, graph.state_schema, roles
    )
