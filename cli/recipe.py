"""How a command set up its agent, kept with the thread so that `replay` can set it up again.

It names no file and no server: a database must not be able to make a replay load code.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph

from glassloop.base.limits import DEFAULT_LIMITS, Limits
from glassloop.diagrams.loading import load_graph
from glassloop.graph.builder import build_graph
from glassloop.graph.runner import CompiledAgent, check_compiled, durable

KEY = "glassloop_command"
"""The key of a checkpoint's metadata."""


@dataclass(frozen=True)
class Recipe:
    model: str
    max_steps: int | None
    on_limit: Any = "wrap_up"
    approve: Sequence[str] = ()
    has_own_graph: bool = False

    @classmethod
    def stored_in(cls, metadata: Any) -> "Recipe | None":
        if KEY not in metadata:
            return None
        fields = json.loads(metadata[KEY])
        return cls(**{key: fields[key] for key in cls.__dataclass_fields__ if key in fields})

    def agent(self, tools: Any, system: str | None, saver: Any, model: Any = None) -> CompiledAgent:
        """`model` takes the place of the one that is named."""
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

    def own_graph(self, spec: str, tools: Any, saver: Any, given: Collection[str]) -> CompiledAgent:
        """The graph of `--graph`, on this store. `given` are the options that it must take."""
        offered = {"model": self.model, "tools": [], "checkpointer": saver, **self.settings}
        graph = load_graph(spec, tools, offered, given)
        graph = graph.compile() if isinstance(graph, StateGraph) else graph
        check_compiled(graph)
        return cast(CompiledAgent, durable(graph.copy({"checkpointer": saver})))

    def config(self, thread: str | None) -> RunnableConfig:
        return {"configurable": {"thread_id": thread}, "metadata": {KEY: json.dumps(asdict(self))}}
