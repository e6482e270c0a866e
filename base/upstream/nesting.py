"""The private names of LangGraph that it takes to run one graph inside a task of another."""

import copy
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.checkpoint.serde.types import TASKS
from langgraph.graph import END
from langgraph.pregel import Pregel
from langgraph.types import Command, Send

from glassloop.base.errors import check_choice
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.messages import as_messages
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.endings import is_ending
from glassloop.base.upstream.loops import loop_of, unbound, up_to_root
from glassloop.base.upstream.nodes import twin_node
from glassloop.base.upstream.tasks import TRIGGER, channels_of, gotos_of, read_state

with private_names_of("langgraph"):
    from langgraph._internal._constants import CONFIG_KEY_RUNTIME
    from langgraph.pregel._messages import StreamMessagesHandler, graph_namespace

    _ = Command._update_as_tuples

Compiled = Pregel[Any, Any, Any, Any]


def node_around(
    child: Compiled, logic: Callable[[Compiled, Any, RunnableConfig, Io], Coroutine[Any, Any, Any]]
) -> Runnable[Any, Any]:
    """A node that LangGraph knows to hold a subgraph, because its function closes over one."""

    def run(input: Any, config: RunnableConfig) -> Any:
        return run_now(logic(child, input, config, SYNC))

    async def arun(input: Any, config: RunnableConfig) -> Any:
        return await logic(child, input, config, ASYNC)

    node = twin_node(run, arun)
    node.name = child.name
    return node


def update_of(command: Command[Any]) -> tuple[list[BaseMessage], list[tuple[str, Any]]]:
    """A command's messages, and its other writes, of which several may be to one key."""
    writes = command._update_as_tuples()
    said = [m for key, item in writes if key == "messages" for m in as_messages(item)]
    return said, [(key, item) for key, item in writes if key != "messages"]


class ParentTask:
    """What a running task can find out about itself and its graph."""

    def __init__(self, config: RunnableConfig) -> None:
        self.config = config
        self._settings = config.get("configurable", {})
        self._metadata = config.get("metadata", {})
        self._channels = channels_of(config)
        self.in_graph = bool(self._channels)
        self.node: str = self._metadata.get("langgraph_node", "")
        self.path: str = self._settings.get("checkpoint_ns", "")
        """Names this task among all of its thread's, and stays the same when it is resumed."""
        self._loop = loop_of(config)

    @property
    def is_abandoned(self) -> bool:
        """Whether a run around this task has ended, or only waits for its tasks so that it can."""
        return bool(self._loop) and any(map(is_ending, up_to_root(self._loop)))

    @property
    def has_outer_graph(self) -> bool:
        return self.in_graph and bool(graph_namespace(self._metadata))

    def runs(self, graph: Compiled) -> bool:
        """Whether the graph itself is this task's node, and is not just called by that."""
        node = self._loop.nodes.get(self.node) if self._loop else None
        return node is not None and unbound(node.bound) is graph

    def has_key(self, key: str) -> bool:
        return key in self._channels

    def has_node(self, node: str) -> bool:
        return TRIGGER + node in self._channels

    def read(self, key: str) -> dict[str, Any]:
        """The state, cut down to one key."""
        return read_state(self.config, [key], own_writes=False)

    def replaces(self, key: str) -> bool:
        """Whether this is a plain key, where a write takes the place of the value."""
        return isinstance(self._channels.get(key), LastValue)

    def reducer(self, key: str) -> Callable[[Any, Any], Any] | None:
        channel = self._channels.get(key)
        return channel.operator if isinstance(channel, BinaryOperatorAggregate) else None

    def try_out(self, command: Command[Any]) -> None:
        """Raise if a reducer would refuse the command's update, or the graph lacks its node."""
        nodes = [key.removeprefix(TRIGGER) for key in self._channels if key.startswith(TRIGGER)]
        for route in gotos_of(command) if self.in_graph else ():
            node = route.node if isinstance(route, Send) else route
            check_choice("node", node, [*nodes, END, "agent"])
        for key, item in command._update_as_tuples():
            if (channel := self._channels.get(key)) and channel.is_available():
                trial = channel.copy()
                trial.value = copy.copy(channel.get())  # a reducer may change it in place
                trial.update([copy.copy(item)])

    def sends_to_this_node(self) -> int:
        """How many `Send`s run this task's node in this superstep."""
        return sum(send.node == self.node for send in self.read(TASKS).get(TASKS, ()))

    def relays(self) -> list[BaseCallbackHandler]:
        """Callbacks that stream a child's messages as this task's own.

        There is one for each `stream_mode="messages"` that hears this task but no subgraph.
        """
        handlers = getattr(self.config.get("callbacks"), "inheritable_handlers", ())
        streams = [h for h in handlers if isinstance(h, StreamMessagesHandler) and not h.subgraphs]
        if not (streams and self.in_graph):
            return []
        here = graph_namespace(self._metadata)
        return [self._relay(stream, here) for stream in streams if here in ((), stream.parent_ns)]

    def _relay(self, handler: StreamMessagesHandler, here: tuple[str, ...]) -> BaseCallbackHandler:
        place = {key: self._metadata[key] for key in ("langgraph_node", "langgraph_step")}

        def emit(chunk: Any) -> None:
            _, mode, (message, metadata) = chunk
            handler.stream((here, mode, (message, {**metadata, **place})))

        relay = type(handler)(emit, subgraphs=True)
        relay.seen = handler.seen  # so that the task's update does not send a message again
        return relay

    def settings_for(self, child: Compiled) -> dict[str, Any]:
        """What a child's `configurable` needs beyond what it inherits."""
        runtime = self._settings.get(CONFIG_KEY_RUNTIME)
        if runtime and runtime.store is None:  # which would hide the child's own
            return {CONFIG_KEY_RUNTIME: runtime.override(store=child.store)}
        return {}
