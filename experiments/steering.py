"""How a sweep steps into the agents of a graph: it sets one's limit, and reuses replies."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage

from glassloop.base.io import Io
from glassloop.base.limits import Limits
from glassloop.base.recorded import as_json, digest, plain
from glassloop.base.stand_in import STAND_IN, StandIn
from glassloop.models.reliable import Request, as_asked

Replies = dict[tuple[str, int], tuple[AIMessage, float]]
"""Each reply with its seconds, by its request and by how often the run had made that before."""


@dataclass
class Steering(StandIn):
    """For one run, or for building one graph."""

    agent: str | None = None
    max_steps: int | None = None
    """The limit that this agent gets."""
    replies: Replies | None = None
    """Those of the earlier runs of the question, if they are to be reused."""
    names: set[str] = field(default_factory=set)
    """Those of the agents that were built."""
    reused: list[tuple[AIMessage, float]] = field(default_factory=list)
    asked: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def on(self) -> Iterator[None]:
        token = STAND_IN.set(self)
        try:
            yield
        finally:
            STAND_IN.reset(token)

    def limits(self, name: str | None, given: Any) -> Any:
        if name:
            self.names.add(name)
        if name != self.agent or not (name and self.max_steps):
            return given
        return replace(given or Limits(), max_steps=self.max_steps)

    def caller(self, real: Any) -> Any:
        return real if self.replies is None else _Reusing(real, self, self.replies)


class _Reusing:
    """Asks the model only for a request that no earlier run made in the same node."""

    def __init__(self, real: Any, run: Steering, replies: Replies) -> None:
        self._real, self._run, self._replies = real, run, replies
        self.has_native_output = real.has_native_output

    async def reply(self, request: Request, io: Io) -> AIMessage:
        asked = as_asked(request)
        asked["messages"] = list(map(plain, asked["messages"]))
        node = re.sub(r":[^|]*", "", request.config["metadata"]["langgraph_checkpoint_ns"])
        name = digest(as_json([node, asked]))
        self._run.asked[name] += 1
        if (key := (name, self._run.asked[name])) in self._replies:
            self._run.reused.append(self._replies[key])
        else:
            started = time.perf_counter()
            self._replies[key] = await self._real.reply(request, io), time.perf_counter() - started
        return self._replies[key][0].model_copy(deep=True)
