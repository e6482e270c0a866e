"""How a command set up its agent, kept with the thread so that `replay` can set it up again.

It names no file and no server: a database must not be able to make a replay load code.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.limits import Limits
from glassloop.graph.builder import build_graph
from glassloop.graph.runner import CompiledAgent

KEY = "glassloop_command"
"""The key of a checkpoint's metadata."""


@dataclass(frozen=True)
class Recipe:
    model: str
    max_steps: int
    on_limit: Any = "wrap_up"
    approve: Sequence[str] = ()

    @classmethod
    def stored_in(cls, metadata: Any) -> "Recipe | None":
        if KEY not in metadata:
            return None
        fields = json.loads(metadata[KEY])
        return cls(**{key: fields[key] for key in cls.__dataclass_fields__ if key in fields})

    def agent(self, tools: Any, system: str | None, saver: Any, model: Any = None) -> CompiledAgent:
        """`model` takes the place of the one that is named."""
        limits = Limits(max_steps=self.max_steps, on_limit=self.on_limit)
        return build_graph(
            model or self.model,
            tools,
            system_prompt=system,
            limits=limits,
            approve=self.approve,
            record=True,
        ).compile(saver)

    def config(self, thread: str | None) -> RunnableConfig:
        return {"configurable": {"thread_id": thread}, "metadata": {KEY: json.dumps(asdict(self))}}
