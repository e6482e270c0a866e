"""`create_agent`: the drop-in for LangChain's and LangGraph's prebuilt agents."""

from collections.abc import Sequence
from typing import Any, Literal

from langgraph.cache.base import BaseCache
from langgraph.store.base import BaseStore
from langgraph.types import All, Checkpointer

from glassloop.base.limits import DEFAULT_LIMITS, Limits
from glassloop.graph.builder import build_graph
from glassloop.graph.runner import CompiledAgent
from glassloop.graph.schema import History
from glassloop.models.reliable import ToolCalling
from glassloop.nodes.approval import Approve
from glassloop.nodes.model_call import ModelLike
from glassloop.nodes.prompt import PromptLike
from glassloop.nodes.tools.convert import Tools
from glassloop.nodes.tools.errors import ErrorHandling


def create_agent(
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
    transformers: Sequence[Any] | None = None,
    version: Literal["v1", "v2"] = "v2",
    config_schema: type[Any] | None = None,
) -> CompiledAgent:
    """A tool-calling agent: `build_graph(...).compile(...)`.

    Args:
        model: A chat model, a name such as "qwen3:4b-instruct" or "openai:gpt-5", or a function
            of the state and the runtime that returns one.
        tools: Functions, `BaseTool`s and provider tool dicts, or a `ToolNode`.
        system_prompt: Goes before the thread: text, a message, a list of messages, or a
            function of the state.
        limits: Each turn's budget. None turns the guard and the tool timeout off.
        handle_tool_errors: Which exceptions from a tool's body go back to the model, and in
            what words: the forms that `ToolNode` takes.
        approve: The names of tools that wait for a person, or a predicate on the call.
        tool_calling: "native", "json" (constrained decoding), or "auto" to ask Ollama.
        recover_calls: Whether calls that a model writes as text are run. By default
            they are, except with a provider's own API.
        record: Whether to store what each model call was sent.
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
        version: As in `create_react_agent`. Under either, each call is a task of its own.
        config_schema: The older name of `context_schema`.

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
        record=record,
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
        transformers=transformers,
        version=version,
        config_schema=config_schema,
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
