"""The private names of LangGraph that it takes to run one graph inside a task of another."""

import copy
from collections.abc import Callable, Coroutine
from dataclasses import replace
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
from glassloop.base.upstream.loops import loop_of, unbound
from glassloop.base.upstream.nodes import twin_node
from glassloop.base.upstream.tasks import TRIGGER, channels_of, read_state, saver_of

with private_names_of("langgraph"):
    from langgraph._internal._constants import (
        CONFIG_KEY_CHECKPOINT_MAP,
        CONFIG_KEY_REPLAY_STATE,
        CONFIG_KEY_RESUMING,
        CONFIG_KEY_RUNTIME,
        CONFIG_KEY_SCRATCHPAD,
    )
    from langgraph.pregel._messages import StreamMessagesHandler, graph_namespace

    _ = Command._update_as_tuples, Pregel._own_checkpoint_config

Compiled = Pregel[Any, Any, Any, Any]

_LOOPS = "__glassloop_loops"  # LangGraph keeps keys that start with "__" out of checkpoints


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


def routes_of(command: Command[Any]) -> list[str | Send]:
    return [command.goto] if isinstance(command.goto, str | Send) else list(command.goto)


class ParentTask:
    """What a running task can find out about itself and its graph."""

    def __init__(self, config: RunnableConfig) -> None:
        self._config = config
        self._settings = config.get("configurable", {})
        self._metadata = config.get("metadata", {})
        self._channels = channels_of(config)
        self.in_graph = bool(self._channels)
        self.node: str = self._metadata.get("langgraph_node", "")
        self.path: str = self._settings.get("checkpoint_ns", "")
        """Names this task among all of its thread's, and stays the same when it is resumed."""
        self.is_stored = saver_of(config) is not None
        self._loops: tuple[Any, ...] = self._settings.get(_LOOPS, ())
        if loop := loop_of(config):
            self._loops += (loop,)

    @property
    def is_abandoned(self) -> bool:
        """Whether a run around this task has ended, or only waits for its tasks so that it can."""
        return any(map(is_ending, self._loops))

    @property
    def has_outer_graph(self) -> bool:
        return self.in_graph and bool(graph_namespace(self._metadata))

    def runs(self, graph: Compiled) -> bool:
        """Whether the graph itself is this task's node, and is not just called by that."""
        node = self._loops[-1].nodes.get(self.node) if self._loops else None
        return node is not None and unbound(node.bound) is graph

    def has_key(self, key: str) -> bool:
        return key in self._channels

    def has_node(self, node: str) -> bool:
        return TRIGGER + node in self._channels

    def read(self, key: str) -> dict[str, Any]:
        """The state, cut down to one key."""
        return read_state(self._config, [key], own_writes=False)

    def replaces(self, key: str) -> bool:
        """Whether this is a plain key, where a write takes the place of the value."""
        return isinstance(self._channels.get(key), LastValue)

    def reducer(self, key: str) -> Callable[[Any, Any], Any] | None:
        channel = self._channels.get(key)
        return channel.operator if isinstance(channel, BinaryOperatorAggregate) else None

    def try_out(self, command: Command[Any]) -> None:
        """Raise if a reducer would refuse the command's update, or the graph lacks its node."""
        nodes = [key.removeprefix(TRIGGER) for key in self._channels if key.startswith(TRIGGER)]
        for route in routes_of(command) if self.in_graph else ():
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
        handlers = getattr(self._config.get("callbacks"), "inheritable_handlers", ())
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

    async def settings_for(self, child: Compiled, io: Io) -> dict[str, Any]:
        """What a child's `configurable` needs beyond what it inherits."""
        settings = {_LOOPS: self._loops, **await self.place_in_memory(child, io)}
        runtime = self._settings.get(CONFIG_KEY_RUNTIME)
        if runtime and runtime.store is None:  # which would hide the child's own
            settings[CONFIG_KEY_RUNTIME] = runtime.override(store=child.store)
        return settings

    async def place_in_memory(self, child: Compiled, io: Io) -> dict[str, Any]:
        """What it takes for a child that remembers to go on from the right place.

        When a run resumes or a node is retried, LangGraph tells each child to ignore its input
        and go on from its latest checkpoint, even if that ends the turn of an earlier task. On a
        retry it also takes the child for a second one, with a history of its own.
        """
        settings, saver = self._settings, saver_of(self._config)
        if not (child.checkpointer is True and settings.get(CONFIG_KEY_RESUMING) and saver):
            return {}
        where = child._own_checkpoint_config(self._config)
        latest = await io.either(saver.get_tuple, saver.aget_tuple, where)
        parents = latest.metadata.get("parents", {}) if latest else {}
        here = settings[CONFIG_KEY_CHECKPOINT_MAP]
        is_forked = here.keys() == {""} and parents.get("") in await self._forked_from(saver, io)
        changes: dict[str, Any] = {
            CONFIG_KEY_RESUMING: is_forked or parents.items() <= here.items()
        }
        if replay := settings.get(CONFIG_KEY_REPLAY_STATE):
            if not is_forked:
                return {}
            replay._is_first_visit(where["configurable"]["checkpoint_ns"])  # for the later visits
            changes[CONFIG_KEY_REPLAY_STATE] = None
        if (info := settings[CONFIG_KEY_RUNTIME].execution_info) and info.node_attempt > 1:
            first = replace(settings[CONFIG_KEY_SCRATCHPAD], subgraph_counter=lambda: 0)
            changes[CONFIG_KEY_SCRATCHPAD] = first
        return changes

    async def _forked_from(self, saver: Any, io: Io) -> list[str]:
        """The checkpoints that this step's is a copy of, if each was then the thread's latest.

        A plain graph makes such a fork when it is resumed with `get_state(config).config`.
        """
        loop, found = self._loops[-1], list[str]()
        fork, metadata = loop.checkpoint_config, loop.checkpoint_metadata
        parent = loop.prev_checkpoint_config
        thread = {
            "configurable": {"thread_id": fork["configurable"]["thread_id"], "checkpoint_ns": ""}
        }
        while parent and metadata.get("source") == "fork":
            if io.is_async:
                before = [one async for one in saver.alist(thread, before=fork, limit=1)]
            else:
                before = list(saver.list(thread, before=fork, limit=1))
            if [one.checkpoint["id"] for one in before] != [
                parent["configurable"]["checkpoint_id"]
            ]:
                break
            found.append(before[0].checkpoint["id"])
            fork, _, metadata, parent, _ = before[0]
        return found
