"""The agent's graph. Start reading here."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from langgraph.graph import END, START
from langgraph.prebuilt import ToolNode

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.limits import DEFAULT_LIMITS, Limits
from glassloop.base.upstream.tasks import GLOBAL_TRACE_POLICY
from glassloop.base.upstream.tool_node import settings_of
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.rewiring.own_routers import UnlessEnded
from glassloop.graph.routing import route_agent, route_guard
from glassloop.graph.schema import History, schemas_for
from glassloop.models.reliable import ToolCalling
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.approval import ApprovalNode, Approve
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.model_call import ModelLike
from glassloop.nodes.prompt import PromptLike
from glassloop.nodes.tools.convert import Tools, as_tools
from glassloop.nodes.tools.errors import ErrorHandling
from glassloop.nodes.tools.node import ToolsNode

if TYPE_CHECKING:
    from glassloop.graph.middleware.stack import Stack


def wire(graph: AgentGraph, name: str, agent: AgentNode, tools: ToolsNode | None) -> None:
    """The whole loop. A step is one reply and all its calls; the agent checks limits before each.

    Compiling adds two things that are not nodes, both in routing.py. `Start` resets the counts when
    new input comes. `Exit` ends each node's task: it makes each tool call a task of its own, and
    when the turn is over it answers any open call and sets `stop_reason`.

    It also makes the graph `durable`. After a crash, `invoke(None)` runs only the calls that had
    not ended. New input keeps the finished results too, and closes the other calls: as "not run"
    at a pause, or else as "outcome unknown".
    """
    graph.add_node(name, agent)
    graph.add_edge(START, name)
    # To "tools", to "guard" at a limit, to END, or to itself for an invalid structured result.
    graph.add_conditional_edges(name, route_agent)

    if tools:
        graph.add_node("tools", tools)
        graph.add_edge("tools", name)

    if agent.limits:
        graph.add_node("guard", GuardNode(agent))  # by default, it asks once more, for an answer
        if agent.limits.on_limit == "ask":
            graph.add_conditional_edges("guard", route_guard)  # to the agent or END
        else:
            graph.add_edge("guard", END)


def build_graph(
    model: ModelLike,
    tools: Tools = None,
    *,
    system_prompt: PromptLike | None = None,
    limits: Limits | None = DEFAULT_LIMITS,
    handle_tool_errors: ErrorHandling = True,
    approve: Approve = (),
    tool_calling: ToolCalling = "auto",
    recover_calls: bool | None = None,
    record: bool = False,
    history: History = "delta",
    node_name: str = "agent",
    middleware: Sequence[Any] = (),
    response_format: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    name: str | None = None,
    prompt: PromptLike | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    transformers: Sequence[Any] | None = None,
    version: Literal["v1", "v2"] = "v2",
    config_schema: type[Any] | None = None,
) -> AgentGraph:
    """The agent's graph, uncompiled and ready to rewire. See `create_agent` for the arguments."""
    if node_name in ("tools", "guard", "approve", START, END):
        raise UsageError(f"node_name={node_name!r} is another node's name. Use 'agent' or 'model'.")
    check_choice("version", version, ["v1", "v2"])
    stack = _middleware_stack(middleware)
    offered = stack.with_tools(tools) if stack else as_tools(tools)
    agent = AgentNode(
        model,
        offered,
        system_prompt=system_prompt,
        prompt=prompt,
        limits=limits,
        response_format=_from_strategy(response_format),
        tool_calling=tool_calling,
        recover_calls=recover_calls,
        record=record,
        name=name,
        around=stack.around_model(offered) if stack else None,
    )
    wrappers = stack.around_tools() if stack else []
    if type(tools) is ToolNode:  # of which we take the tools, the error handling and the wrappers
        handle_tool_errors, wrappers = settings_of(tools, handle_tool_errors, wrappers)
    tool_node = ToolsNode(
        offered, limits=limits, handle_tool_errors=handle_tool_errors, around=wrappers
    )
    if limits and not wrappers:  # a wrapper may run tools that nobody else knows
        limits.check_names(tool_node.tools_by_name)

    schemas = schemas_for(state_schema, response_format, pre_model_hook)
    schemas = [*(stack.state_schemas if stack else ()), *schemas]
    graph = AgentGraph(schemas, context_schema or config_schema, history=history)
    wire(graph, node_name, agent, tool_node if tool_node.tools_by_name or wrappers else None)
    graph.nodes[node_name].trace_policy = GLOBAL_TRACE_POLICY
    if isinstance(tools, ToolNode) and type(tools) is not ToolNode and graph.roles.tools:
        graph.replace_node("tools", tools)  # a subclass runs as it is, inside our checks
    if post_model_hook:
        graph.insert_after(node_name, "post_model_hook", post_model_hook)
    if stack:
        stack.add_nodes(graph)
    if pre_model_hook:
        graph.insert_before(node_name, "pre_model_hook", pre_model_hook)
        if agent.direct or agent.model_call.output:
            hook: Any = graph.nodes["pre_model_hook"]
            hook.runnable = UnlessEnded(agent, hook.runnable)
    if approve:  # one pause for a reply, before any of its calls runs
        graph.insert_before("tools", "approve", ApprovalNode(approve, offered))
    graph.transformers += transformers or ()
    return graph


def _middleware_stack(middleware: Sequence[Any]) -> "Stack | None":
    if not middleware:
        return None
    from glassloop.graph.middleware.stack import Stack

    return Stack(middleware)


def _from_strategy(response_format: Any) -> Any:
    if not type(response_format).__module__.startswith("langchain."):
        return response_format
    from glassloop.graph.middleware.strategies import as_output

    return as_output(response_format)
