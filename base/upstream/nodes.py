"""Making nodes of a user's functions, and looking into those that LangGraph made."""

import inspect
from functools import partial, wraps
from typing import Any

from langchain_core.runnables import Runnable

from glassloop.base.io import SYNC, run_now
from glassloop.base.upstream import private_names_of

with private_names_of("langgraph"):
    from langgraph._internal._runnable import RunnableCallable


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

    is_async = any(map(inspect.iscoroutinefunction, (function, function.__call__)))
    twins = (waited_for, function) if is_async else (function, None)
    return RunnableCallable(*twins, trace=False, recurse=False)


def function_of(runnable: Runnable[Any, Any]) -> object:
    """The function that LangGraph wrapped to make a node or a router, if it did."""
    return runnable.func or runnable.afunc if isinstance(runnable, RunnableCallable) else None


def is_async_only(runnable: Runnable[Any, Any]) -> bool:
    return isinstance(runnable, RunnableCallable) and runnable.func is None


def is_sync_only(runnable: Runnable[Any, Any]) -> bool:
    """Whether this is a plain function, which LangGraph sends to a thread pool in async runs."""
    return isinstance(runnable, RunnableCallable) and isinstance(runnable.afunc, partial)
