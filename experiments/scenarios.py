"""What the scripted model does in an experiment."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import StructuredTool

from glassloop.experiments.samples import sample
from glassloop.models.scripted import Reply, ScriptedModel

QUESTION = "Read the pages, and tell me what they say."
ANSWER = "I have read all that I needed."
BEST_SO_FAR = "This is what I have read so far."


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    rounds: int | None
    """The rounds of tools before the model answers. With None it never does."""
    width: int = 1
    """The calls in each round."""
    repeats: bool = False
    nested: bool = False


def all_scenarios(rounds: int) -> list[Scenario]:
    count = f"{rounds} round{'s' * (rounds != 1)}"
    return [
        Scenario("done", f"Done after {count}", rounds),
        Scenario("never_stops", "Never stops", None),
        Scenario("repeats", "Repeats itself", None, repeats=True),
        Scenario("parallel", f"{count} of 3 parallel calls", rounds, width=3),
        Scenario("nested", f"{count}, nested in a parent", rounds, nested=True),
    ]


class _Model(ScriptedModel):
    request: Mapping[str, Any] = {}
    """The tools and the settings of the latest call."""

    def _play(self, messages: list[BaseMessage], kwargs: Mapping[str, Any]) -> AIMessage:
        self.request = kwargs
        return super()._play(messages, kwargs)


class Script:
    """The model and the tool for one run of a scenario.

    The script keeps its own count of rounds, since a graph may trim or summarize the thread.
    Like a real model, it cannot call the tool when that is not offered.
    """

    def __init__(self, scenario: Scenario, patience: int) -> None:
        self.scenario = scenario
        self.model = _Model(replies=[self._reply], loop=True)
        self.tool = StructuredTool.from_function(self._read, name="read_page")
        self.finished = False
        """The model has answered of its own accord."""
        self.gave_up = False
        """The model was called more often than `patience` allows, and ended the run."""
        self._patience = patience
        self._rounds = 0

    def _read(self, page: int) -> str:
        """Read a page."""
        return f"The text of page {page}."

    def _reply(self, _: list[BaseMessage]) -> Reply:
        if len(self.model.inputs) > self._patience:
            self.gave_up = True
            return RuntimeError(f"still running after {self._patience} model calls")
        if self.tool.name not in self.model.offered[-1]:
            return self._say(BEST_SO_FAR)
        if self._rounds == self.scenario.rounds:
            self.finished = True
            return self._say(ANSWER)
        width = self.scenario.width
        first = 0 if self.scenario.repeats else self._rounds * width
        self._rounds += 1
        return [{"name": self.tool.name, "args": {"page": first + n}} for n in range(width)]

    def _say(self, text: str) -> Reply:
        """The text, or a structured result where the graph demands one."""
        request = self.model.request
        if isinstance(wanted := request.get("response_format"), Mapping):
            return json.dumps(sample(wanted.get("json_schema", {}).get("schema", {})))
        if request.get("tool_choice") in ("any", "required") and request.get("tools"):
            shape = request["tools"][-1]["function"]  # a schema's tool comes after the real ones
            if shape["name"] != self.tool.name:
                return {"name": shape["name"], "args": sample(shape.get("parameters", {}))}
        return text
