"""`durable`: what happens around each run of a compiled graph, be it our agent or your own.

With a checkpointer, a run has a `Session`. It takes the thread's lock, and when new input follows
a crash, it keeps what the crashed turn had finished and answers its open calls. With no input,
`invoke(None, config)` goes on with the tasks that had not finished, and with the same counts.
"""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import cache, partial
from typing import Any, overload

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph, StateGraph
from langgraph.prebuilt import ToolCallTransformer
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from glassloop.base.deadline import RUNS_DEADLINE
from glassloop.base.errors import UsageError
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.messages import as_messages
from glassloop.base.meter import RUN, depth_of
from glassloop.base.stand_in import STAND_IN
from glassloop.base.upstream.pauses import forget_old_answer, is_resume
from glassloop.base.upstream.tasks import CompiledBase, full_config, is_default_limit, is_nested
from glassloop.graph.metering import meter_for, store_spending
from glassloop.graph.steering import add_steering, listener_for
from glassloop.nodes.run import Layout, Run

PARALLEL_CALLS = 64
"""Calls that a sync run makes at once. LangGraph's own default is the number of cores, plus 4."""

_EDIT = "__glassloop_edit"
"""In the config of an `update_state`."""

_IS_PREPARED = "_glassloop_is_prepared"
"""An argument that LangGraph's `ainvoke` hands on to `astream`."""

Configs = RunnableConfig | Sequence[RunnableConfig] | None


@overload
def durable(
    graph: CompiledStateGraph[Any, Any, Any, Any], *, steer: str | None = None
) -> "CompiledAgent": ...
@overload
def durable(graph: Pregel[Any, Any, Any, Any]) -> "Durable": ...
def durable(graph: Any, *, steer: str | None = None) -> Any:
    """The same compiled graph, with what `create_agent` has around each run.

    With a checkpointer, runs on one thread take turns, each step is stored before the next starts,
    and new input after a crash first answers the calls in `messages` that were left open.

    `steer` names the node that asks the model. Messages from `Threads.steer` go in before it.
    """
    check_compiled(graph)
    if isinstance(graph, Durable):
        return add_steering(graph.copy(), steer) if steer else graph
    wrapped: Any = object.__new__(_durable_class(graph.__class__))  # `compile` takes no class
    vars(wrapped).update(vars(graph))
    if not wrapped.is_agent_graph:
        store_spending(wrapped)
        add_steering(wrapped, steer)
    return wrapped


def check_compiled(graph: object) -> None:
    if isinstance(graph, StateGraph):
        raise UsageError("This graph is not compiled yet. Pass graph.compile().")
    if not isinstance(graph, Pregel):
        raise UsageError(
            f"Pass an agent from create_agent(...) or another compiled graph, not a "
            f"{type(graph).__name__}."
        )


class Durable(CompiledBase):
    """What `durable` adds to a graph's own class. Every run goes through `stream` or `astream`.

    It has no attributes of its own, because `copy` and `with_config` would drop them.
    """

    builder: Any = None

    @property
    def is_agent_graph(self) -> bool:
        """Whether an `AgentGraph` compiled it, and so starts and ends each turn."""
        return hasattr(self.builder, "layout")

    @property
    def layout(self) -> Layout:
        return getattr(self.builder, "layout", None) or Layout()

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        full = full_config(self, config)
        graph, input = self._to_run(input, full), self._as_input(input)
        given, session, listener = run_now(graph._prepare(input, config, full, kwargs, SYNC))
        chunks: Any = super(Durable, graph).stream(input, given, **kwargs)
        chunks = listener.during(chunks) if listener else chunks
        with _ending(given):
            yield from session.stream(chunks, given) if session else chunks

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        chunks: Any
        if kwargs.pop(_IS_PREPARED, False):
            chunks = super().astream(input, config, **kwargs)
        else:
            chunks = self._astream(input, config, kwargs, only_result=False)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    async def _astream(
        self, input: Any, config: RunnableConfig | None, kwargs: Any, *, only_result: bool
    ) -> AsyncIterator[Any]:
        full = full_config(self, config)
        graph, input = self._to_run(input, full), self._as_input(input)
        given, session, listener = await graph._prepare(input, config, full, kwargs, ASYNC)
        start = graph._result_alone if only_result else super(Durable, graph).astream
        chunks: Any = start(input, given, **kwargs)
        chunks = listener.aduring(chunks) if listener else chunks
        with _ending(given):
            chunks = session.astream(chunks, given) if session else chunks
            async with aclosing(chunks):
                async for chunk in chunks:
                    if not session or session.lets_out(chunk):
                        yield chunk
            for chunk in session.held_back if session else ():
                yield chunk

    async def _result_alone(self, input: Any, config: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """A stream of one chunk, since each has a cost on its way past the lock."""
        kwargs[_IS_PREPARED] = True
        yield await super().ainvoke(input, config, **kwargs)

    async def _ainvoke(self, input: Any, config: RunnableConfig | None, **kwargs: Any) -> Any:
        if type(self) is not CompiledAgent:  # a user's own `ainvoke` may change what is to be run
            return await super().ainvoke(input, config, **kwargs)
        [result] = [one async for one in self._astream(input, config, kwargs, only_result=True)]
        return result

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_now(self._invoke(input, config, kwargs, SYNC))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._invoke(input, config, kwargs, ASYNC)

    async def _invoke(self, input: Any, config: RunnableConfig | None, kwargs: Any, io: Io) -> Any:
        invoke = partial(io.either, super().invoke, self._ainvoke, config=config, **kwargs)
        if config and is_nested(config) and self.builder:
            from glassloop.graph.echoes import run_as_node

            return await run_as_node(self, input, config, invoke)
        return await invoke(input)

    def _to_run(self, input: Any, full: RunnableConfig) -> "Durable":
        """This graph, or the copy of it that a resume or a replay needs."""
        graph = self
        if self.is_agent_graph and is_resume(input, full):
            from glassloop.graph.rewiring.dropped_approval import with_idle_approval

            graph = with_idle_approval(graph)
        if is_nested(full) and (stand_in := STAND_IN.get()):
            graph = stand_in.graph(graph)
        return graph

    def _as_input(self, input: Any) -> Any:
        """Text and messages become a state. A state of a user's own graph is left as it is."""
        if "messages" in self.channels and isinstance(input, str | list | BaseMessage):
            if isinstance(input, str) and not input.strip():
                raise UsageError("The agent was given no messages: the question is empty.")
            return {"messages": _input_messages(input)}
        given = input.get("messages") if isinstance(input, Mapping) else None
        if self.is_agent_graph and isinstance(given, str | list | tuple | BaseMessage):
            return {**input, "messages": _input_messages(given)}
        return input

    async def _prepare(
        self, input: Any, config: RunnableConfig | None, full: RunnableConfig, options: Any, io: Io
    ) -> tuple[RunnableConfig, Any, Any]:
        """The config with the run's own parts in it; and its `Session` and `Listener`, if any."""
        settings, session = dict[str, Any](), None
        if self.checkpointer is True:
            from glassloop.base.upstream.memory import place_in_memory

            settings = await place_in_memory(self, full, io)
            full["configurable"] |= settings
        forget_old_answer(full)
        run = self._new_run(full)
        settings |= {RUN: run, RUNS_DEADLINE: run.deadline}
        if self._is_stored(full):
            from glassloop.threads.recovery.session import Session

            session = Session(self, input, full, options, run.deadline)
            settings |= session.settings
        listener, steering = listener_for(self, input, full, run)
        settings |= steering
        given = run.meter.counting({**(config or {}), "recursion_limit": self._limit_in(full)})
        if type(full["metadata"]) is not dict and "thread_id" in full["metadata"]:
            # LangGraph adds this itself, but to a `ChainMap`, which is slow in every task.
            given["metadata"] = {"thread_id": full["metadata"]["thread_id"]}
        if not (io.is_async or full.get("max_concurrency")):
            given["max_concurrency"] = PARALLEL_CALLS
        given["configurable"] = {**given.get("configurable", {}), **settings}
        return given, session, listener

    def _new_run(self, config: RunnableConfig) -> Run:
        depth = depth_of(config) + 1 if is_nested(config) else 1
        return Run(
            config,
            meter_for(self, config, depth),
            self.layout,
            is_compiled=self.is_agent_graph,
            is_durable=True,
            depth=depth,
        )

    def _is_stored(self, config: RunnableConfig) -> bool:
        """Whether the run has a checkpointer. It raises if that, or a thread_id, is missing."""
        if self.checkpointer_for(config) is not None:
            if config["configurable"].get("thread_id") is None:
                raise UsageError(
                    "A graph with a checkpointer needs a thread_id. Pass "
                    "config={'configurable': {'thread_id': '...'}}."
                )
            return True
        for spec in self.builder.nodes.values() if self.builder else ():
            if feature := getattr(spec.runnable, "needs_checkpointer", None):
                raise UsageError(
                    f"{feature} pauses the run, which needs a checkpointer. Pass "
                    "checkpointer=open_checkpointer('threads.db'), and a thread_id."
                )
        return False

    def bulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        lock, graph = self._editing(config)
        with lock:
            return super(Durable, graph).bulk_update_state(_for_edit(config), supersteps)

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        lock, graph = self._editing(config)
        async with lock:
            return await super(Durable, graph).abulk_update_state(_for_edit(config), supersteps)

    def _editing(self, config: RunnableConfig) -> tuple[Any, "Durable"]:
        from glassloop.threads.recovery.edit_saver import delivering_finished_calls
        from glassloop.threads.recovery.session import lock_for_edit

        return lock_for_edit(self, config), delivering_finished_calls(self)

    def get_state(self, config: RunnableConfig, **kwargs: Any) -> StateSnapshot:
        return run_now(self._get_state(config, kwargs, SYNC))

    async def aget_state(self, config: RunnableConfig, **kwargs: Any) -> StateSnapshot:
        return await self._get_state(config, kwargs, ASYNC)

    async def _get_state(self, config: RunnableConfig, kwargs: Any, io: Io) -> StateSnapshot:
        from glassloop.threads.history.checking import despite_pruning

        twins = super().get_state, super().aget_state
        return await despite_pruning(lambda: io.either(*twins, config, **kwargs))

    def relay_for_state(self, saver: Any, config: RunnableConfig) -> Any:
        from glassloop.threads.history.checking import HistoryCheckingSaver
        from glassloop.threads.recovery.edit_saver import EditSaver

        is_edit = _EDIT in config.get("configurable", {})
        return EditSaver(saver, self) if is_edit else HistoryCheckingSaver(saver)

    @property
    def stream_transformers(self) -> tuple[Any, ...]:
        """Only `stream_events(version="v3")` reads these, so only that imports LangChain's."""
        every: list[Any] = [ToolCallTransformer]
        with suppress(ImportError):
            from glassloop.base.upstream.middleware import SUBAGENT_TRANSFORMER

            every.append(SUBAGENT_TRANSFORMER)
        return tuple(
            {id(one): one for one in [*every, *vars(self)["stream_transformers"]]}.values()
        )

    @stream_transformers.setter
    def stream_transformers(self, given: tuple[Any, ...]) -> None:
        vars(self)["stream_transformers"] = given

    def _with_limit(self, config: Configs) -> Any:
        """Settle `recursion_limit` before LangChain can fill in its own default of 25."""
        if isinstance(config, Sequence):
            return [self._with_limit(one) for one in config]
        return {**(config or {}), "recursion_limit": self._limit_in(full_config(self, config))}

    def _limit_in(self, full: RunnableConfig) -> int:
        limit = full["recursion_limit"]
        return max(limit, self.layout.supersteps_for_turn) if is_default_limit(limit) else limit

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return super().batch(inputs, self._with_limit(config), **kwargs)

    async def abatch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return await super().abatch(inputs, self._with_limit(config), **kwargs)

    def batch_as_completed(
        self, inputs: Sequence[Any], config: Configs = None, **kwargs: Any
    ) -> Any:
        return super().batch_as_completed(inputs, self._with_limit(config), **kwargs)

    def abatch_as_completed(
        self, inputs: Sequence[Any], config: Configs = None, **kwargs: Any
    ) -> Any:
        return super().abatch_as_completed(inputs, self._with_limit(config), **kwargs)

    def astream_events(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return super().astream_events(input, self._with_limit(config), **kwargs)


class CompiledAgent(Durable, CompiledStateGraph[Any, Any, Any, Any]):
    """A durable `StateGraph`."""


@cache
def _durable_class(own: type) -> type:
    return CompiledAgent if own is CompiledStateGraph else type(own.__name__, (Durable, own), {})


def _for_edit(config: RunnableConfig) -> RunnableConfig:
    return {**config, "configurable": {**config.get("configurable", {}), _EDIT: True}}


@contextmanager
def _ending(config: RunnableConfig) -> Iterator[None]:
    run: Run = config["configurable"][RUN]
    try:
        yield
    except BaseException:
        if not run.deadline.is_given_up:  # the session may have granted it time
            run.deadline.give_up()  # so that no agent inside a tool outlives this run
        raise
    if run.errors:  # what the guard has left to be raised, now that the thread is stored
        raise run.errors[0]


def _input_messages(given: Any) -> list[BaseMessage]:
    try:
        return as_messages(given)
    except (NotImplementedError, ValueError, KeyError) as error:
        raise UsageError(
            f"The input's messages cannot be read: {str(error).splitlines()[0]} "
            "Give text, ('user', 'text') pairs, dicts with a role and content, or messages."
        ) from error
