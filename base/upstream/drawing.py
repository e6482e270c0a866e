"""What a picture needs to know of a compiled graph, beyond LangGraph's documented API.

tests/diagrams/test_true_pictures.py fails when one of these changes.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel

from glassloop.base.upstream import private_names_of

with private_names_of("langgraph"):
    from langgraph.func import _TaskFunction

Compiled = Pregel[Any, Any, Any, Any]
TaskFunction = _TaskFunction
"""What `@task` makes of a function."""


def unwrapped(runnable: Any) -> Any:
    """What `with_retry`, `with_config` or `bind` was called on."""
    while isinstance(runnable, RunnableBindingBase):
        runnable = runnable.bound
    return runnable


def body_of(runnable: Any) -> Any:
    """The function behind a node, a router or a tool, if there is one."""
    found = (getattr(unwrapped(runnable), name, None) for name in ("func", "afunc", "coroutine"))
    return next(filter(None, found), None)


def tools_of(runnable: Any) -> Mapping[str, Any] | None:
    """The tools of a tool node, by name."""
    tools = getattr(unwrapped(runnable), "tools_by_name", None)
    return tools if isinstance(tools, Mapping) else None
