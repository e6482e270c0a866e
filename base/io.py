"""One piece of logic for `invoke` and `ainvoke` alike.

Shared logic is an `async def` that does all of its waiting through an `Io`. With `ASYNC` it is
an ordinary coroutine. With `SYNC` every wait is a blocking call, so the coroutine never
suspends and `run_now` takes it to its end with no event loop.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from glassloop.base.shared_loop import in_shared_loop
from glassloop.base.workers import in_thread

T = TypeVar("T")


@dataclass(frozen=True)
class Io:
    """The ways to wait, in the style of the run: blocking or async."""

    is_async: bool

    async def either(
        self, sync: Callable[..., T], async_: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any
    ) -> T:
        """Call the one of two twin functions that fits the run."""
        return await async_(*args, **kwargs) if self.is_async else sync(*args, **kwargs)

    async def invoke(
        self, runnable: Runnable[Any, T], input: Any, config: RunnableConfig | None = None
    ) -> T:
        return await self.either(runnable.invoke, runnable.ainvoke, input, config)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a user's function, which may be sync or async whatever the run is."""
        result = function(*args)
        if not inspect.iscoroutine(result):
            return result
        if self.is_async:
            return await result
        job = in_shared_loop(result)
        try:
            return job.result()
        finally:
            job.cancel()  # after Ctrl-C

    async def blocking(self, function: Callable[..., T], *args: Any) -> T:
        """Call a blocking function without holding up the event loop."""
        if self.is_async:
            return await asyncio.wrap_future(in_thread(function, *args))
        return function(*args)

    async def sleep(self, seconds: float) -> None:
        await self.either(time.sleep, asyncio.sleep, seconds)


SYNC = Io(is_async=False)
ASYNC = Io(is_async=True)


def run_now(logic: Coroutine[Any, Any, T]) -> T:
    """Run shared logic that was given `SYNC`."""
    try:
        logic.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    logic.close()
    raise RuntimeError("Shared logic awaited something other than its Io in a sync run.")


class Node(Runnable[Any, Any]):
    """A node or a router from one piece of shared logic. It adds no span to a trace."""

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        raise NotImplementedError

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return run_now(self.run(input, config or ensure_config(), SYNC))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return await self.run(input, config or ensure_config(), ASYNC)


Handler = Callable[[Any, Io], Awaitable[Any]]


def wrapped(inner: Handler, wrapper: Any, async_wrapper: Any) -> Handler:
    """Put `wrapper(request, handler)`, or its async twin, around a step of shared logic."""

    def handler(request: Any) -> Any:
        return run_now(cast(Coroutine[Any, Any, Any], inner(request, SYNC)))

    async def step(request: Any, io: Io) -> Any:
        if async_wrapper and (io.is_async or not wrapper):
            return await io.call(async_wrapper, request, lambda changed: inner(changed, ASYNC))
        return await io.blocking(wrapper, request, handler)

    return step
