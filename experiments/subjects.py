"""The graphs under test. Each is a function `build(model, tools)`, which may take `max_steps`."""

import importlib.util
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.pregel import Pregel

from glassloop.base.errors import GlassloopError, UsageError
from glassloop.base.limits import DEFAULT_LIMITS, Limits
from glassloop.graph.factory import create_agent

Build = Callable[..., Any]
Graph = Pregel[Any, Any, Any, Any]
Tools = Sequence[BaseTool]

COUNTER_STEPS = 5

_FIX = "Give a function build(model, tools) that returns a LangGraph graph."


def standard_subjects() -> dict[str, Build]:
    subjects: dict[str, Build] = {"glassloop": ours, "plain": plain, "counter": counter}
    if importlib.util.find_spec("langchain"):
        subjects["prebuilt"] = prebuilt
    return subjects


def ours(model: Any, tools: Any, max_steps: int | None = None, **options: Any) -> Graph:
    limits = Limits(max_steps=max_steps) if max_steps else DEFAULT_LIMITS
    return create_agent(model, tools, limits=limits, **options)


def plain(model: BaseChatModel, tools: Tools) -> Graph:
    """The two-node loop, which only `recursion_limit` bounds."""
    bound = model.bind_tools(tools)

    def agent(state: MessagesState) -> dict[str, Any]:
        return {"messages": [bound.invoke(state["messages"])]}

    return _loop(MessagesState, agent, tools_condition, tools)


class _Counted(MessagesState):
    step_count: int


def counter(model: BaseChatModel, tools: Tools, max_steps: int = COUNTER_STEPS) -> Graph:
    """The two-node loop with a count of model calls in its state, and a jump to END."""
    bound = model.bind_tools(tools)

    def agent(state: _Counted) -> dict[str, Any]:
        reply = bound.invoke(state["messages"])
        return {"messages": [reply], "step_count": state.get("step_count", 0) + 1}

    def route(state: _Counted) -> str:
        return END if state["step_count"] >= max_steps else tools_condition(state["messages"])

    return _loop(_Counted, agent, route, tools)


def prebuilt(model: BaseChatModel, tools: Tools, max_steps: int | None = None) -> Graph:
    """LangChain's agent, as the peer to measure. Nothing else in glassloop calls it."""
    from langchain import agents
    from langchain.agents.middleware import ModelCallLimitMiddleware

    middleware: Any = [ModelCallLimitMiddleware(run_limit=max_steps)] if max_steps else []
    return agents.create_agent(model, tools, middleware=middleware)


def _loop(schema: Any, agent: Any, route: Any, tools: Tools) -> Graph:
    graph: Any = StateGraph(schema)
    graph.add_node("agent", agent).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "agent").add_edge("tools", "agent")
    compiled: Graph = graph.add_conditional_edges("agent", route, ["tools", END]).compile()
    return compiled


def in_parent(child: Graph) -> Graph:
    """A parent graph with one node of its own, and then the child."""
    parent = StateGraph(MessagesState)
    parent.add_node("prepare", lambda state: None)
    parent.add_node("child", child.copy({"checkpointer": None}))
    return parent.add_edge(START, "prepare").add_edge("prepare", "child").compile()


def name_of(build: Build) -> str:
    return str(getattr(build, "__name__", "build"))


def takes_max_steps(build: Build) -> bool:
    try:
        return "max_steps" in inspect.signature(build).parameters
    except (TypeError, ValueError):  # no function, which `built` reports
        return False


def built(name: str, build: Build, model: Any, tools: Any, max_steps: int | None = None) -> Graph:
    """The subject's compiled graph, or an error that says what is wrong with `build`."""
    if isinstance(build, Runnable | StateGraph):
        raise UsageError(f"{name} is built already, so its model cannot be swapped. {_FIX}")
    if not callable(build):
        raise UsageError(f"{name} is of type {type(build).__name__}, and builds no graph. {_FIX}")
    options = {"max_steps": max_steps} if max_steps and takes_max_steps(build) else {}
    try:
        graph = build(model, tools, **options)
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
    except GlassloopError:
        raise
    except Exception as error:
        raise UsageError(f"{name} raised {type(error).__name__}: {error}. {_FIX}") from error
    if not isinstance(graph, Pregel):
        raise UsageError(f"{name} returned {type(graph).__name__}, which is no graph. {_FIX}")
    return graph
