"""The compiled agent: what happens around each run of the graph."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.upstream.storage import StoredGraph
from glassloop.base.upstream.tasks import full_config, is_default_limit, is_nested
from glassloop.nodes.history import as_messages
from glassloop.nodes.run import RUN, Run
from glassloop.threads.history import Checked
from glassloop.threads.session import Session, lock_for_edit

PARALLEL_CALLS = 64
"""Calls that a sync run makes at once. LangGraph's own default is the number of cores, plus 4."""

Configs = RunnableConfig | Sequence[RunnableConfig] | None


class CompiledAgent(StoredGraph):
    """A `CompiledStateGraph` that also takes a bare string. Every way to run it ends in `stream`.

    It keeps what it knows on its builder, because `copy` and `with_config` drop other attributes.
    """

    builder: Any

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        input = _as_input(input)
        with self._run(input, config, kwargs, max_concurrency=PARALLEL_CALLS) as (config, session):
            chunks: Any = super().stream(input, config, **kwargs)
            with session, closing(chunks):
                yield from filter(session.lets_out, chunks)
            yield from session.held_back

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        input = _as_input(input)
        with self._run(input, config, kwargs) as (config, session):
            chunks: Any = super().astream(input, config, **kwargs)
            async with session, aclosing(chunks):
                async for chunk in chunks:
                    if session.lets_out(chunk):
                        yield chunk
            for chunk in session.held_back:
                yield chunk

    def bulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        with lock_for_edit(self, config):
            return super().bulk_update_state(config, supersteps)

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        async with lock_for_edit(self, config):
            return await super().abulk_update_state(config, supersteps)

    def relay_for_state(self, saver: Any) -> Checked:
        return Checked(saver)

    @contextmanager
    def _run(
        self, input: Any, config: RunnableConfig | None, options: dict[str, Any], **defaults: Any
    ) -> Iterator[tuple[RunnableConfig, Session]]:
        """Check the config, add the run's parts to it, and raise afterwards what the guard left."""
        full = full_config(self, config)
        self._check_storage(full)
        is_answer = Run.of(full).is_answer if is_nested(full) else isinstance(input, Command)
        run = Run(self.builder.layout, started=time.time(), is_answer=is_answer, errors=[])
        session = Session(self, input, full, options)
        given: Any = {key: item for key, item in defaults.items() if not full.get(key)}
        given |= self._with_limit(config)
        given["configurable"] = {**given.get("configurable", {}), **session.settings, RUN: run}
        try:
            yield given, session
        finally:
            run.deadline.give_up()  # so that no agent inside a tool outlives this run
        if run.errors:
            raise run.errors[0]

    def _check_storage(self, config: RunnableConfig) -> None:
        if self.checkpointer_for(config) is not None:
            if config["configurable"].get("thread_id") is None:
                raise UsageError(
                    "An agent with a checkpointer needs a thread_id. Pass "
                    "config={'configurable': {'thread_id': '...'}}."
                )
            return
        for spec in self.builder.nodes.values():
            if feature := getattr(spec.runnable, "needs_checkpointer", None):
                raise UsageError(
                    f"{feature} pauses the run, which needs a checkpointer. Pass "
                    "checkpointer=open_checkpointer('threads.db'), and a thread_id."
                )

    def _with_limit(self, config: Configs) -> Any:
        """Settle `recursion_limit` before LangChain can fill in its own default of 25."""
        if isinstance(config, Sequence):
            return [self._with_limit(one) for one in config]
        limit = full_config(self, config)["recursion_limit"]
        if is_default_limit(limit):
            limit = max(limit, self.builder.layout.supersteps_for_turn)
        return {**(config or {}), "recursion_limit": limit}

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


def _as_input(input: Any) -> Any:
    """Text and messages become a state. `None` and a `Command`, which resume, pass through."""
    if isinstance(input, str) and not input.strip():
        raise UsageError("The agent was given no messages: the question is empty.")
    if isinstance(input, str | list | BaseMessage):
        input = {"messages": input}
    if not isinstance(input, Mapping) or not isinstance(
        input.get("messages"), str | list | tuple | BaseMessage
    ):
        return input
    try:
        return {**input, "messages": as_messages(input["messages"])}
    except (NotImplementedError, ValueError, KeyError) as error:
        raise UsageError(
            f"The input's messages cannot be read: {str(error).splitlines()[0]} "
            "Give text, ('user', 'text') pairs, dicts with a role and content, or messages."
        ) from error
