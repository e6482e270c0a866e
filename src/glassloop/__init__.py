"""A tool-calling agent for LangGraph whose whole loop you can read, draw and rewire.

These names, and the ready-made tools in `glassloop.tools`, are the whole public API. Each is
imported on first use, so that the command line starts without LangChain.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glassloop.base.budget import Budget as Budget
    from glassloop.base.errors import GlassloopError as GlassloopError
    from glassloop.base.errors import ModelError as ModelError
    from glassloop.base.errors import UsageError as UsageError
    from glassloop.base.limits import LimitReached as LimitReached
    from glassloop.base.limits import Limits as Limits
    from glassloop.diagrams.export import draw as draw
    from glassloop.experiments.needed import needed_recursion_limit as needed_recursion_limit
    from glassloop.experiments.questions import sweep_questions as sweep_questions
    from glassloop.experiments.replay import replay as replay
    from glassloop.experiments.scripted import sweep as sweep
    from glassloop.experiments.stored import sweep_stored as sweep_stored
    from glassloop.graph.agent_graph import AgentGraph as AgentGraph
    from glassloop.graph.builder import build_graph as build_graph
    from glassloop.graph.embedding import as_node as as_node
    from glassloop.graph.embedding import as_tool as as_tool
    from glassloop.graph.factory import create_agent as create_agent
    from glassloop.graph.routing import route_agent as route_agent
    from glassloop.graph.routing import route_guard as route_guard
    from glassloop.graph.runner import durable as durable
    from glassloop.models.reliable import reliable as reliable
    from glassloop.models.scripted import ScriptedModel as ScriptedModel
    from glassloop.nodes.agent import AgentNode as AgentNode
    from glassloop.nodes.approval import ApprovalNode as ApprovalNode
    from glassloop.nodes.guard import GuardNode as GuardNode
    from glassloop.nodes.state import AgentState as AgentState
    from glassloop.nodes.tools.node import ToolsNode as ToolsNode
    from glassloop.threads.errors import StorageError as StorageError
    from glassloop.threads.errors import ThreadBusy as ThreadBusy
    from glassloop.threads.locks.thread_lock import lock_thread as lock_thread
    from glassloop.threads.reading import final_answer as final_answer
    from glassloop.threads.reading import format_trace as format_trace
    from glassloop.threads.stores.opening import open_checkpointer as open_checkpointer
    from glassloop.threads.threads import Threads as Threads

_HOMES = {
    "AgentGraph": "graph.agent_graph",
    "AgentNode": "nodes.agent",
    "ApprovalNode": "nodes.approval",
    "AgentState": "nodes.state",
    "Budget": "base.budget",
    "GlassloopError": "base.errors",
    "GuardNode": "nodes.guard",
    "LimitReached": "base.limits",
    "Limits": "base.limits",
    "ModelError": "base.errors",
    "ScriptedModel": "models.scripted",
    "StorageError": "threads.errors",
    "ThreadBusy": "threads.errors",
    "Threads": "threads.threads",
    "ToolsNode": "nodes.tools.node",
    "UsageError": "base.errors",
    "as_node": "graph.embedding",
    "as_tool": "graph.embedding",
    "build_graph": "graph.builder",
    "create_agent": "graph.factory",
    "draw": "diagrams.export",
    "durable": "graph.runner",
    "final_answer": "threads.reading",
    "format_trace": "threads.reading",
    "lock_thread": "threads.locks.thread_lock",
    "needed_recursion_limit": "experiments.needed",
    "open_checkpointer": "threads.stores.opening",
    "reliable": "models.reliable",
    "replay": "experiments.replay",
    "route_agent": "graph.routing",
    "route_guard": "graph.routing",
    "sweep": "experiments.scripted",
    "sweep_questions": "experiments.questions",
    "sweep_stored": "experiments.stored",
}

logging.getLogger("glassloop").addHandler(logging.NullHandler())

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'glassloop' has no attribute {name!r}")
        return getattr(importlib.import_module(f"glassloop.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
