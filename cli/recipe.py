"""How a command set up its agent, kept with the thread so that `replay` can set it up again."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from typer import Context

from glassloop.base.limits import DEFAULT_LIMITS, Limits
from glassloop.cli.options import given_to_graph
from glassloop.diagrams.loading import load_graph
from glassloop.graph.builder import build_graph
from glassloop.graph.runner import CompiledAgent, check_compiled, durable

KEY = "glassloop_command"
"""The key of a checkpoint's metadata."""

_STORED = ("model", "max_steps", "on_limit", "approve", "has_own_graph")
"""These name no file and no server: a database must not be able to make a replay load code."""


@dataclass(frozen=True)
class Recipe:
    model: str
    max_steps: int | None
    on_limit: Any = "wrap_up"
    approve: Sequence[str] = ()
    has_own_graph: bool = False
    graph: str | None = None
    """What `--graph` names."""
    required: Collection[str] = ()
    """The parameters that its function must have, to take the options that were typed."""

    @classmethod
    def from_options(
        cls, context: Context, model: str, steps: int, approve: list[str] | None, graph: str | None
    ) -> "Recipe":
        """A user's graph keeps its own limit, unless `--max-steps` was typed."""
        required = given_to_graph(context) if graph else set()
        max_steps = None if graph and "max_steps" not in required else steps
        return cls(model, max_steps, "wrap_up", approve or (), bool(graph), graph, required)

    @classmethod
    def stored_in(cls, metadata: Any) -> "Recipe | None":
        if KEY not in metadata:
            return None
        fields = json.loads(metadata[KEY])
        return cls(**{key: fields[key] for key in _STORED if key in fields})

    def agent(self, tools: Any, system: str | None, saver: Any, model: Any = None) -> CompiledAgent:
        """The user's graph, or else our agent, in which `model` replaces the one that is named."""
        if self.graph:
            return self._own_graph(self.graph, tools, saver)
        limits = Limits(
            max_steps=self.max_steps or DEFAULT_LIMITS.max_steps, on_limit=self.on_limit
        )
        return build_graph(
            model or self.model,
            tools,
            system_prompt=system,
            limits=limits,
            approve=self.approve,
            record=True,
        ).compile(saver)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that were given, as the arguments of a user's `build`."""
        given = {"max_steps": self.max_steps, "approve": self.approve}
        return {name: value for name, value in given.items() if value}

    def _own_graph(self, spec: str, tools: Any, saver: Any) -> CompiledAgent:
        offered = {"model": self.model, "tools": [], "checkpointer": saver, **self.settings}
        graph = load_graph(spec, tools, offered, self.required)
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
        check_compiled(graph)
        return cast(CompiledAgent, durable(graph.copy({"checkpointer": saver})))

    def config(self, thread: str | None) -> RunnableConfig:
        stored = json.dumps({key: getattr(self, key) for key in _STORED})
        return {"configurable": {"thread_id": thread}, "metadata": {KEY: stored}}
