"""What a node's task runs: a sequence of its function and its writers, in one span of a trace.

That span, and the copy of the config for each step, are a large part of what a round costs.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextvars import copy_context
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from glassloop.base.counter import UsageCallback
from glassloop.base.io import Io, Node


def with_last_writer(node: Any, writer: Node) -> Any:
    """A compiled node with one more writer. Pictures and `update_state` see its parts as ever."""
    node = node.copy({"writers": [*node.writers, writer]})
    if isinstance(node.bound, Node):
        node.node = _TracedIfHeard(node.node)
    return node


class _OneStep(Node):
    def __init__(self, parts: Sequence[Runnable[Any, Any]]) -> None:
        self._parts = parts

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        for part in self._parts:
            input = await part.ainvoke(input, config) if io.is_async else part.invoke(input, config)
        return input


class _TracedIfHeard(Node):
    """For a node of ours. It has no span in a run whose only callback is the meter's."""

    def __init__(self, sequence: Any) -> None:
        self._traced, self._step = sequence, _OneStep(sequence.steps)
        sequence.steps = [self._step]  # it is this node's alone, and a trace shows no steps

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        handlers = getattr(config.get("callbacks"), "handlers", ())
        if set(map(type, handlers)) != {UsageCallback}:
            return await io.invoke(self._traced, input, config)
        config, context = config.copy(), copy_context()
        config.pop("run_name", None)  # it names the span, and would go to a model or a tool
        context.run(var_child_runnable_config.set, config)
        if io.is_async:
            return await asyncio.create_task(self._step.run(input, config, io), context=context)
        return context.run(self._step.invoke, input, config)

    def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        chunks: AsyncIterator[Any] = self._traced.astream(*args, **kwargs)
        return chunks
