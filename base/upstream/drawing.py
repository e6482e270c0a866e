"""What a picture needs to know of a compiled graph, beyond LangGraph's public names.

tests/diagrams/test_true_pictures.py fails when one of them changes.
"""

from typing import Any

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel
from langgraph.pregel._utils import get_function_nonlocals

from glassloop.base.upstream.nodes import function_of

Compiled = Pregel[Any, Any, Any, Any]


def unwrapped(runnable: Any) -> Any:
    """What `with_retry`, `with_config` or `bind` was called on."""
    while isinstance(runnable, RunnableBindingBase):
        runnable = runnable.bound
    return runnable


def body_of(runnable: Any) -> Any:
    """The function behind a node, a router or a tool, if there is one."""
    runnable = unwrapped(runnable)
    found = (getattr(runnable, name, None) for name in ("func", "afunc", "coroutine"))
    return function_of(runnable) or next(filter(None, found), None)


def subgraph_of(graph: Compiled, node: str) -> Compiled | None:
    """The local graph that a node runs. LangGraph's own search skips `checkpointer=False`."""
    runnable = unwrapped(graph.nodes[node].bound)
    candidates = [runnable, *graph.nodes[node].subgraphs, *getattr(runnable, "deps", ())]
    if body := body_of(runnable):
        candidates += (getattr(used, "__self__", used) for used in get_function_nonlocals(body))
    return next((found for found in map(unwrapped, candidates) if isinstance(found, Pregel)), None)
