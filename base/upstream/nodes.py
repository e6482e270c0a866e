"""Making nodes, and looking into those that LangGraph made."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._runnable import RunnableCallable, is_async_callable

from glassloop.base.io import ASYNC, SYNC, Io, run_now

Logic = Callable[[Any, RunnableConfig, Io], Awaitable[Any]]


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
