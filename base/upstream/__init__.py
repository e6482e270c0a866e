"""Every private or beta name of LangGraph that we use, behind a name of ours.

tests/base/test_upstream.py fails by name when one of them changes.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial, wraps
from typing import Annotated, Any, TypeVar, cast

from langchain_core.messages import ToolCall
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT as LANGCHAINS_LIMIT
from langchain_core.tools import BaseTool
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_READ,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    TASKS,
)
from langgraph._internal._runnable import RunnableCallable, is_async_callable
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp, _mark_invalid_resume, is_invalid_resume
from langgraph.graph import START, StateGraph
from langgraph.graph._branch import BranchSpec
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import (
    ToolCallRequest,
    ToolInvocationError,
    _configs_for_tool_calls,
    _default_handle_tool_errors,
    _infer_handled_types,
)
from langgraph.pregel._write import ChannelWrite, ChannelWriteEntry
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import AfterValidator, ValidationError

from glassloop.base.io import ASYNC, SYNC, Io, run_now

T = TypeVar("T")

Branch = BranchSpec
InvalidArguments = ToolInvocationError
Logic = Callable[[Any, RunnableConfig, Io], Awaitable[Any]]

_TRIGGER = "branch:to:"


class Node(RunnableCallable):
    """A node, router or writer from one piece of shared logic. It adds no span to a trace."""

    def __init__(self, logic: Logic | None = None, *, name: str | None = None) -> None:
        self._logic = logic
        RunnableCallable.__init__(self, self._sync, self._async, name=name, trace=False)

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        """What the node does: the given logic, unless a subclass has its own."""
        assert self._logic is not None
        return await self._logic(input, config, io)

    def _sync(self, input: Any, config: RunnableConfig) -> Any:
        return run_now(self.run(input, config, SYNC))

    async def _async(self, input: Any, config: RunnableConfig) -> Any:
        return await self.run(input, config, ASYNC)


def twin_node(sync: Any, async_: Any) -> Runnable[Any, Any]:
    """A node from a user's pair of functions, either of which may be None."""
    return RunnableCallable(sync, async_, trace=False)


def as_runnable(function: Any) -> Runnable[Any, Any]:
    """A sync or async function of the state, which like a node may ask for `config` or `store`."""
    if isinstance(function, Runnable):
        return function

    @wraps(function)
    def waited_for(*args: Any, **kwargs: Any) -> Any:
        return run_now(SYNC.call(partial(function, *args, **kwargs)))

    twin = function if is_async_callable(function) else None
    return RunnableCallable(waited_for if twin else function, twin, trace=False, recurse=False)


def function_of(runnable: Runnable[Any, Any]) -> object:
    """The function that LangGraph wrapped to make a node or a router, if it did."""
    return runnable.func or runnable.afunc if isinstance(runnable, RunnableCallable) else None


def is_async_only(runnable: Runnable[Any, Any]) -> bool:
    return isinstance(runnable, RunnableCallable) and runnable.func is None


def is_sync_only(runnable: Runnable[Any, Any]) -> bool:
    """Whether this is a plain function, which LangGraph sends to a thread pool in async runs."""
    return isinstance(runnable, RunnableCallable) and isinstance(runnable.afunc, partial)


def delta_channel(reducer: Callable[[Any, Sequence[Any]], Any], every: int) -> object:
    """A list channel that is stored as its writes, with a whole copy after `every` updates."""
    return DeltaChannel(reducer, list, snapshot_frequency=every)


def is_control_flow(error: BaseException) -> bool:
    """Whether an exception is LangGraph's way to pause or hand off, and must not be caught."""
    return isinstance(error, GraphBubbleUp) or is_invalid_resume(error)


# What a running task can see and do


def ask_person(question: Any, read: Callable[[Any], T], *, is_answer: bool) -> T:
    """Pause for an answer. One that `read` refuses is not stored, so the pause stays as it was."""
    schema: Any = Annotated[Any, AfterValidator(read)]
    try:
        answer: T = interrupt(question, response_schema=schema)
    except ValidationError as invalid:
        if not is_answer:  # LangGraph has kept the answer that an earlier run refused
            return ask_person(question, read, is_answer=False)
        refusal = invalid.errors()[0]["ctx"]["error"]
        _mark_invalid_resume(refusal)
        raise refusal from None
    return answer


def read_state(config: RunnableConfig, keys: Sequence[str], *, own_writes: bool) -> dict[str, Any]:
    """Some keys of the state, whatever the task's input schema is. Empty outside a graph."""
    read = config.get("configurable", {}).get(CONFIG_KEY_READ)
    return read(list(keys), own_writes) if read else {}


def write_state(config: RunnableConfig, update: Mapping[str, Any]) -> None:
    config["configurable"][CONFIG_KEY_SEND](list(update.items()))


def routes_on(config: RunnableConfig) -> bool:
    """Whether this task has so far chosen any node to run next."""
    task = config["configurable"][CONFIG_KEY_READ].args[3]
    return any(channel == TASKS or channel.startswith(_TRIGGER) for channel, _ in task.writes)


def running_now(config: RunnableConfig, nodes: Collection[str]) -> set[str]:
    """Those of the nodes that run in this superstep."""
    found = read_state(config, [TASKS, *(_TRIGGER + node for node in nodes)], own_writes=False)
    sent = {send.node for send in found.pop(TASKS, ())}
    return {node for node in nodes if node in sent or _TRIGGER + node in found}


# A run's config


def full_config(graph: Any, config: RunnableConfig | None) -> RunnableConfig:
    """The config that a run of the graph gets: the surrounding run's, the graph's, the given."""
    full = ensure_config(graph.config, config)
    # A task's config leaves a default limit out, and each tool or chain on the way down fills in
    # LangChain's 25. That shows: the surrounding graph has more supersteps left than that.
    around, limit = full["configurable"].get(CONFIG_KEY_SCRATCHPAD), full["recursion_limit"]
    if limit == LANGCHAINS_LIMIT and around and around.stop - around.step > limit + 1:
        full["recursion_limit"] = DEFAULT_RECURSION_LIMIT
    return full


def is_nested(config: RunnableConfig) -> bool:
    return CONFIG_KEY_TASK_ID in config.get("configurable", {})


def is_default_limit(recursion_limit: int) -> bool:
    """Whether LangGraph filled this limit in, because the user gave none."""
    return isinstance(recursion_limit, type(DEFAULT_RECURSION_LIMIT))


# Graphs


class GraphBase(StateGraph[Any, Any, Any, Any]):
    """A `StateGraph` where some channels stay as they are, whatever a node's annotation says."""

    def __init__(self, *args: Any, fixed: Collection[str], **kwargs: Any) -> None:
        self._fixed = fixed
        super().__init__(*args, **kwargs)

    def _add_schema(self, schema: type[Any], /, allow_managed: bool = True) -> None:
        kept = {key: self.channels.pop(key) for key in self._fixed if key in self.channels}
        super()._add_schema(schema, allow_managed)
        self.channels.update(kept)
        for key in self.managed:
            self.channels.pop(key, None)

    def register(self, schema: type[Any]) -> None:
        """Make a schema usable as the input of a node or a branch."""
        self._add_schema(schema)


class CompiledBase(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph that saves each superstep before the next, unless told otherwise."""

    def checkpointer_for(self, config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
        """The graph's own checkpointer, or the one that it inherits in this run."""
        return self._resolve_checkpointer(config)

    def _defaults(self, config: RunnableConfig, **kwargs: Any) -> Any:
        # Set here and not through `durability=`, which nested graphs inherit: "sync" crashes
        # any graph that has no checkpointer.
        *defaults, durability = super()._defaults(config, **kwargs)
        chosen = kwargs.get("durability") or CONFIG_KEY_DURABILITY in config["configurable"]
        if self.checkpointer_for(config) is None:
            return (*defaults, "async")
        return (*defaults, durability if chosen else "sync")

    def write_at_start(self, update: Mapping[str, Any]) -> None:
        """Write these values whenever the graph takes new input."""
        entries = tuple(ChannelWriteEntry(key, value) for key, value in update.items())
        self.nodes[START].writers.insert(0, ChannelWrite(entries))

    def route_on_output(self, node: str, route: Runnable[Any, Any]) -> None:
        """Give a router of the node its output, which spares LangGraph building a new state."""
        for writer in self.nodes[node].writers:
            branch = getattr(function_of(writer), "__self__", None)
            if isinstance(branch, BranchSpec) and branch.path is route:
                cast(RunnableCallable, writer).kwargs["reader"] = None

    def run_after(self, node: str, writer: Node) -> None:
        """Run a writer within a node's task, after the node's routers."""
        self.nodes[node] = self.nodes[node].copy({"writers": [*self.nodes[node].writers, writer]})


# The tool node


class ToolNodeBase(Node, ToolNode):
    """A `ToolNode` taken apart, so that `run` decides what happens around each call."""

    def __init__(self, tools: Sequence[BaseTool], on_invalid: Callable[..., str]) -> None:
        ToolNode.__init__(self, tools, handle_tool_errors=on_invalid)
        Node.__init__(self, name="tools")

    def requests(
        self, input: Any, calls: list[ToolCall], config: RunnableConfig, runtime: Runtime[Any]
    ) -> list[ToolCallRequest]:
        state = self._extract_state(input, config)
        config = {"recursion_limit": DEFAULT_RECURSION_LIMIT, **config}  # or tools would get 25
        requests = []
        for call, call_config in zip(calls, _configs_for_tool_calls(config, calls), strict=True):
            tool_runtime: ToolRuntime[Any, Any] = ToolRuntime(
                state=state,
                context=runtime.context,
                config=call_config,
                stream_writer=runtime.stream_writer,
                tool_call_id=call["id"],
                store=runtime.store,
                tools=list(self.tools_by_name.values()),
                execution_info=runtime.execution_info,
                server_info=runtime.server_info,
            )
            tool = self.tools_by_name.get(call["name"])
            requests.append(ToolCallRequest(call, tool, state, tool_runtime))
        return requests

    def execute(self, request: ToolCallRequest) -> Any:
        return self._execute_tool_sync(request, "tool_calls", request.runtime.config)

    async def aexecute(self, request: ToolCallRequest) -> Any:
        return await self._execute_tool_async(request, "tool_calls", request.runtime.config)

    def combine(self, outputs: list[Any]) -> Any:
        return self._combine_tool_outputs(outputs, "tool_calls")


def tool_node_settings(node: ToolNode) -> tuple[Any, Any, Any]:
    """What a user gave a `ToolNode`: its error handling (or None), and its two wrappers."""
    handling = node._handle_tool_errors
    given = None if handling is _default_handle_tool_errors else handling
    return given, node._wrap_tool_call, node._awrap_tool_call


def handled_types(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    """The exceptions that an error handler takes, by its annotation."""
    return _infer_handled_types(handler)


def has_async_body(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    kind = cast(Any, type(tool))
    return kind._arun is not BaseTool._arun or kind.ainvoke is not BaseTool.ainvoke
