"""`reuse_replies`: a run of a sweep asks the model only what no other limit has asked."""

import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables.config import merge_configs

from glassloop.base.counter import UsageCallback
from glassloop.base.io import Io
from glassloop.base.meter import Meter
from glassloop.base.recorded import as_json, digest, plain
from glassloop.base.stand_in import STAND_IN, StandIn
from glassloop.base.usage import Usage
from glassloop.models.reliable import Request, as_asked


@dataclass(frozen=True)
class KeptReply:
    message: AIMessage
    seconds: float
    usages: list[Usage]


Replies = dict[tuple[str, int], KeptReply]
"""By the request, and by how often the run had made that before."""


@dataclass
class Reuse(StandIn):
    """For one run."""

    replies: Replies
    """Those of the earlier runs of the question."""
    reused: list[KeptReply] = field(default_factory=list)
    asked: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def on(self) -> Iterator[None]:
        token = STAND_IN.set(self)
        try:
            yield
        finally:
            STAND_IN.reset(token)

    def caller(self, real: Any) -> Any:
        return _ReusingCaller(real, self)


class _ReusingCaller:
    def __init__(self, real: Any, run: Reuse) -> None:
        self._real, self._run = real, run
        self.has_native_output = real.has_native_output

    async def reply(self, request: Request, io: Io) -> AIMessage:
        """A reused reply counts toward the limits as it did at first."""
        run, meter, asked = self._run, Meter.of(request.config), as_asked(request)
        asked["messages"] = list(map(plain, asked["messages"]))
        task = request.config.get("metadata", {}).get("langgraph_checkpoint_ns", "")
        name = digest(as_json([re.sub(r":[^|]*", "", task), asked]))
        run.asked[name] += 1
        if kept := run.replies.get(key := (name, run.asked[name])):
            run.reused.append(kept)
            for usage in kept.usages:
                meter.count_call(usage)
        else:
            started, noted = time.perf_counter(), _NotingMeter(meter)
            config = merge_configs(request.config, {"callbacks": [UsageCallback(noted)]})
            message = await self._real.reply(replace(request, config=config), io)
            kept = KeptReply(message, time.perf_counter() - started, noted.usages)
            run.replies[key] = kept
        return kept.message.model_copy(deep=True)


class _NotingMeter:
    """Notes the calls of one request on their way to the run's meter."""

    level = sys.maxsize  # the innermost meter is the one that counts

    def __init__(self, meter: Meter) -> None:
        self._meter, self.needs_usage, self.usages = meter, meter.needs_usage, list[Usage]()

    def count_call(self, usage: Usage) -> None:
        self.usages.append(usage)
        self._meter.count_call(usage)

    def check_wanted(self) -> None:
        """The run's own callback does that."""
