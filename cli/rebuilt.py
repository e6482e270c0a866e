"""The agent of a stored `run`, `chat` or `demo`, set up again from its recipe and its records."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from glassloop.base.errors import UsageError
from glassloop.cli.recipe import Recipe
from glassloop.diagrams.loading import load_graph
from glassloop.experiments.replay.player import AS_STORED
from glassloop.experiments.replay.stage import Stage
from glassloop.graph.runner import CompiledAgent
from glassloop.models.scripted import ScriptedModel
from glassloop.threads.reading import StoredTurn


@dataclass(frozen=True)
class Changes:
    """What is to be otherwise than it was. None leaves a part as it is stored."""

    model: str | None
    tools: list[BaseTool] | None
    system: str | None
    max_steps: int | None
    graph: str | None
    required: Collection[str]
    """The parameters that the function of `graph` must have."""
    loaded: dict[str, CompiledAgent] = field(default_factory=dict)

    def agent(self, stage: Stage, turn: StoredTurn) -> CompiledAgent:
        where = {
            "thread_id": stage.thread,
            "checkpoint_ns": "",
            "checkpoint_id": turn.checkpoint_id,
        }
        saved = stage.saver.get_tuple({"configurable": where})
        recipe = Recipe.stored_in(saved.metadata) if saved else None
        if self.graph:
            return self._own_graph(self.graph, recipe, stage.live.model)
        if not recipe or recipe.has_own_graph:
            raise UsageError(
                "This thread was not stored by the agent of `glassloop run`, `chat` or `demo`, so "
                "its graph is not known. Name it, as in --graph agent.py:agent."
            )
        recorded = stage.recorded("")
        asked = next((recorded[s.task_id][0] for s in turn.visits if s.task_id in recorded), None)
        first = asked.messages[0] if asked else None
        system = str(first.text) if first and first.type == "system" else None
        schemas = [tool["function"] for tool in asked.tools] if asked else []
        tools = list(map(_schema_only, schemas)) if self.tools is None else self.tools
        approve = [tool.name for tool in tools if tool.name in recipe.approve]
        recipe = replace(recipe, max_steps=self.max_steps or recipe.max_steps, approve=approve)
        system = system if self.system is None else self.system
        return recipe.agent(
            tools, system, None, self.model if stage.live.model else ScriptedModel([])
        )

    def _own_graph(self, spec: str, recipe: Recipe | None, is_live: bool) -> CompiledAgent:
        """With the options of the command that stored the turn, if one did."""
        offered = recipe.settings if recipe and recipe.has_own_graph else {}
        if self.max_steps:
            offered["max_steps"] = self.max_steps
        if is_live and (model := self.model or (recipe and recipe.model)):
            offered["model"] = model
        if (key := repr(offered)) not in self.loaded:
            self.loaded[key] = load_graph(spec, self.tools or (), offered, self.required)
        return self.loaded[key]


def _schema_only(schema: dict[str, Any]) -> BaseTool:
    """A tool with no body. The stored results answer for it."""
    return StructuredTool(
        name=schema["name"],
        description=schema.get("description", ""),
        args_schema=schema["parameters"],
        metadata={AS_STORED: True},
    )
