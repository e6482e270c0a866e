"""The agent's graph, and the one call that builds and compiles it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Never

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
from glassloop.nodes.approval import ApprovalNode, Approve
from glassloop.nodes.asking import ModelLike
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits
from glassloop.nodes.prompt import PromptLike
from glassloop.nodes.tool_errors import ErrorHandling
from glassloop.nodes.tools import ToolsNode
from glassloop.tools.convert import Tools, as_tools

if TYPE_CHECKING:
    from glassloop.graph.middleware.stack import Stack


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
    approve: Approve = (),
    tool_calling: ToolCalling = "auto",
    recover_calls: bool = True,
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
    **refused: Never,
) -> AgentGraph:
    """The agent's graph, uncompiled and ready to rewire. The arguments are `create_agent`'s."""
    _check(node_name, refused)
    stack = _middleware_stack(middleware)
    given = tools if isinstance(tools, ToolNode) else None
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
        name=name,
    )
    tool_node = ToolsNode(offered, limits=limits, handle_tool_errors=handle_tool_errors)
    runs_tools = bool(tool_node.tools_by_name or (stack and stack.tool_wrappers))
    schemas = schemas_for(state_schema, response_format, pre_model_hook)

    graph = AgentGraph(
        [*(stack.state_schemas if stack else ()), *schemas], context_schema, history=history
    )
    wire(graph, node_name, agent, tool_node if runs_tools else None)
    if given and type(given) is not ToolNode and runs_tools:
        graph.replace_node("tools", given)  # a subclass has behaviour of its own
    elif given:
        tool_node.adopt(given)
    if post_model_hook:
        graph.insert_after(node_name, "post_model_hook", post_model_hook)
    if stack:
        stack.attach(graph, node_name, agent, tool_node)
    if pre_model_hook:
        graph.insert_before(node_name, "pre_model_hook", pre_model_hook)
    if approve:
        approval = ApprovalNode(approve, tool_node)
        graph.insert_before("tools", "approve", approval)
    return graph


def create_agent(
    model: ModelLike,
    tools: Tools = None,
    *,
    system_prompt: PromptLike | None = None,
    limits: Limits | None = DEFAULT_LIMITS,
    handle_tool_errors: ErrorHandling = True,
    approve: Approve = (),
    tool_calling: ToolCalling = "auto",
    recover_calls: bool = True,
    history: History = "delta",
    node_name: str = "agent",
    middleware: Sequence[Any] = (),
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
    **refused: Never,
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
        approve: The names of tools that wait for a person, or a predicate on the call.
        tool_calling: "native", "json" (constrained decoding), or "auto" to ask Ollama.
        recover_calls: Whether calls that a model writes as text are run.
        history: "delta" stores each message once; "full" stores all in every checkpoint.
        node_name: The name of the node that calls the model.
        middleware: LangChain `AgentMiddleware`. It needs the `langchain` extra.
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
        approve=approve,
        tool_calling=tool_calling,
        recover_calls=recover_calls,
        history=history,
        node_name=node_name,
        middleware=middleware,
        response_format=response_format,
        state_schema=state_schema,
        context_schema=context_schema,
        name=name,
        prompt=prompt,
        pre_model_hook=pre_model_hook,
        post_model_hook=post_model_hook,
        **refused,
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


def _check(node_name: str, refused: dict[str, Any]) -> None:
    if node_name in ("tools", "guard", "approve", START, END):
        raise UsageError(f"node_name={node_name!r} is another node's name. Use 'agent' or 'model'.")
    for argument in refused:
        if argument in ("transformers", "version", "config_schema"):
            raise UsageError(
                f"{argument}= is deprecated upstream, and glassloop does not take it. "
                "docs/migrating.md says what to write instead."
            )
        raise TypeError(f"got an unexpected keyword argument {argument!r}")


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
