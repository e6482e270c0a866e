"""The agent's graph, and the one call that builds and compiles it."""

from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.graph import END, START
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import All, Checkpointer

from glassloop.base.errors import UsageError
from glassloop.graph.agent_graph import AgentGraph
from glassloop.graph.compiled import CompiledAgent
from glassloop.graph.routers import route_agent, route_guard
from glassloop.graph.schema import History, schemas_for
from glassloop.models.caller import ToolCalling
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.asking import ModelLike
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits
from glassloop.nodes.prompt import PromptLike
from glassloop.nodes.tool_errors import ErrorHandling
from glassloop.nodes.tools import ToolsNode
from glassloop.tools.convert import Tools, as_tools


def wire(graph: AgentGraph, name: str, agent: AgentNode, tools: ToolsNode | None) -> None:
    """The whole loop."""
    graph.add_node(name, agent)
    graph.add_edge(START, name)
    graph.add_conditional_edges(name, route_agent)  # to "tools", "guard" or END

    if tools:
        graph.add_node("tools", tools)
        graph.add_edge("tools", name)

    if agent.limits:
        graph.add_node("guard", GuardNode(agent))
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
    tool_calling: ToolCalling = "auto",
    recover_calls: bool = True,
    history: History = "delta",
    node_name: str = "agent",
    response_format: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    name: str | None = None,
    prompt: PromptLike | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
) -> AgentGraph:
    """The agent's graph, uncompiled and ready to rewire. The arguments are `create_agent`'s."""
    if node_name in ("tools", "guard", START, END):
        raise UsageError(f"node_name={node_name!r} is another node's name. Use 'agent' or 'model'.")
    tools = tools if isinstance(tools, ToolNode) else as_tools(tools)
    agent = AgentNode(
        model,
        tools,
        system_prompt=system_prompt,
        prompt=prompt,
        limits=limits,
        response_format=response_format,
        tool_calling=tool_calling,
        recover_calls=recover_calls,
        name=name,
    )
    tool_node = ToolsNode(tools, limits=limits, handle_tool_errors=handle_tool_errors)
    schemas = schemas_for(state_schema, response_format, pre_model_hook)

    graph = AgentGraph(schemas, context_schema, history=history)
    wire(graph, node_name, agent, tool_node if tool_node.tools_by_name else None)
    if isinstance(tools, ToolNode) and type(tools) is not ToolNode and tools.tools_by_name:
        graph.replace_node("tools", tools)  # a subclass has behaviour of its own
    if pre_model_hook:
        graph.insert_before(node_name, "pre_model_hook", pre_model_hook)
    if post_model_hook:
        graph.insert_after(node_name, "post_model_hook", post_model_hook)
    return graph


def create_agent(
    model: ModelLike,
    tools: Tools = None,
    *,
    system_prompt: PromptLike | None = None,
    limits: Limits | None = DEFAULT_LIMITS,
    handle_tool_errors: ErrorHandling = True,
    tool_calling: ToolCalling = "auto",
    recover_calls: bool = True,
    history: History = "delta",
    node_name: str = "agent",
    response_format: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: All | list[str] | None = None,
    interrupt_after: All | list[str] | None = None,
    debug: bool = False,
    name: str | None = None,
    cache: BaseCache[Any] | None = None,
    prompt: PromptLike | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
) -> CompiledAgent:
    """A tool-calling agent: `build_graph(...).compile(...)`.

    Args:
        model: A chat model, a name such as "qwen3:4b" or "openai:gpt-5", or a function of the
            state and the runtime that returns one.
        tools: Functions, `BaseTool`s and provider tool dicts, or a `ToolNode`.
        system_prompt: Goes before the thread: text, a message, a list of messages, or a
            function of the state.
        limits: Each turn's budget. None turns the guard and the tool timeout off.
        handle_tool_errors: Which exceptions from a tool's body go back to the model, and in
            what words: the forms that `ToolNode` takes.
        tool_calling: "native", "json" (constrained decoding), or "auto" to ask Ollama.
        recover_calls: Whether calls that a model writes as text are run.
        history: "delta" stores each message once; "full" stores all in every checkpoint.
        node_name: The name of the node that calls the model.
        response_format: The schema of `structured_response`: a pydantic model, a dataclass,
            a `TypedDict` or a JSON schema.
        state_schema: More keys for the state.
        name: The graph's name, which each reply carries too.
        prompt: As `system_prompt`, but a function returns the model's whole input.
        pre_model_hook: A node before each model call. It may return `llm_input_messages`.
        post_model_hook: A node after each reply.

    The other arguments are those of `StateGraph` and its `compile`.
    """
    graph = build_graph(
        model,
        tools,
        system_prompt=system_prompt,
        limits=limits,
        handle_tool_errors=handle_tool_errors,
        tool_calling=tool_calling,
        recover_calls=recover_calls,
        history=history,
        node_name=node_name,
        response_format=response_format,
        state_schema=state_schema,
        context_schema=context_schema,
        name=name,
        prompt=prompt,
        pre_model_hook=pre_model_hook,
        post_model_hook=post_model_hook,
    )
    return graph.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
        cache=cache,
    )
