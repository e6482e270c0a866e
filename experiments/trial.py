"""One run of any graph, watched from outside."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START

from glassloop.base.io import Io, run_now
from glassloop.base.messages import as_messages, is_paired
from glassloop.base.text import one_line
from glassloop.base.workers import in_thread
from glassloop.experiments.agents import agents_in
from glassloop.experiments.settings import Setting
from glassloop.experiments.subjects import Graph
from glassloop.threads.reading import StoredTurn, read_turns

Outcome = Literal["answered", "wrapped_up", "stopped", "paused", "crashed", "runaway"]

FINISHED = ("done", "return_direct")
"""The stop reasons of a turn that ended with its own answer."""

_THREAD = {"thread_id": "experiment"}


@dataclass(frozen=True)
class Report:
    """The columns that describe a run, on any model."""

    outcome: Outcome
    stop_reason: str | None
    error: str | None
    model_calls: int
    tool_calls: int
    """Those that were run."""
    supersteps: int
    valid_thread: bool
    """Each call in the stored thread has its result."""
    got_answer: bool
    """The user got the model's answer, be it a full one or a wrap-up."""


class Observer(BaseCallbackHandler):
    """Counts what a run does. It only ever appends, so parallel tasks need no lock."""

    run_inline = True

    def __init__(self) -> None:
        self.replies: list[AIMessage] = []
        self.tool_runs: list[str] = []
        self._steps: defaultdict[str, set[int]] = defaultdict(set)

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        generation = response.generations[0][0]
        self.replies.append(getattr(generation, "message", None) or AIMessage(generation.text))

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        self.tool_runs.append(serialized["name"])

    def on_chain_start(self, *_: Any, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        if metadata and metadata.get("langgraph_node", START) != START:
            graph = metadata["langgraph_checkpoint_ns"].rpartition("|")[0]
            self._steps[graph].add(metadata["langgraph_step"])

    @property
    def supersteps(self) -> int:
        """The most that one graph took. A subgraph counts on its own, as its limit does."""
        return max(map(len, self._steps.values()), default=0)


class _ByReference:
    """Stands in for a serializer, since a graph that is never stored may hold any object."""

    def __init__(self) -> None:
        self._objects: dict[bytes, Any] = {}

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        key = str(id(obj)).encode()
        self._objects[key] = obj
        return "reference", key

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._objects[data[1]]


@dataclass(frozen=True)
class Trial:
    seen: Observer
    state: Mapping[str, Any]
    """What the thread holds afterwards."""
    paused: bool
    error: Exception | None
    seconds: float
    agents: Sequence[StoredTurn] = ()
    """The turn of each agent that ran, if the run was traced."""

    @property
    def stop_reason(self) -> str | None:
        """The graph's own, unless that is none or says nothing of an agent that was cut short."""
        own = self.state.get("stop_reason")
        inner = (turn.stop_reason for turn in self.agents if turn.is_cut_short)
        return next(inner, own) if own in (None, *FINISHED) else own

    @property
    def hit_limit(self) -> bool:
        """Whether the graph itself says that it ended early."""
        return self.stop_reason not in (None, *FINISHED)

    def report(self, *, finished: bool, wrapped_up: bool) -> Report:
        """The facts, given whether the model finished or gave its best answer so far."""
        outcome = self._outcome(finished, wrapped_up)
        first_line = f"{type(self.error).__name__}: {self.error}".partition("\n")[0]
        return Report(
            outcome=outcome,
            stop_reason=self.stop_reason,
            error=one_line(first_line) if self.error else None,
            model_calls=len(self.seen.replies),
            tool_calls=len(self.seen.tool_runs),
            supersteps=self.seen.supersteps,
            valid_thread=is_paired(self.state["messages"]),
            got_answer=outcome in ("answered", "wrapped_up"),
        )

    def _outcome(self, finished: bool, wrapped_up: bool) -> Outcome:
        if self.error:
            return "crashed"
        if self.paused:
            return "paused"
        if finished and not self.hit_limit:
            return "answered"
        return "wrapped_up" if wrapped_up else "stopped"


def attempt(graph: Graph, question: str, setting: Setting, io: Io, **configurable: Any) -> Trial:
    """Run the graph on a new thread in memory. Its own checkpointer, if any, is left alone.

    With a `budget` in the `configurable`, each step is stored, and each agent's turn is read back.
    """
    saver, seen = InMemorySaver(serde=_ByReference()), Observer()
    traced = "budget" in configurable
    graph = graph.copy({"checkpointer": saver})
    config: Any = {"configurable": {**_THREAD, **configurable}, "callbacks": [seen]}
    if setting.recursion_limit:
        config["recursion_limit"] = setting.recursion_limit
    durability = "sync" if traced else "exit"
    input, error, started = {"messages": [HumanMessage(question)]}, None, time.perf_counter()
    try:
        run_to_end(io.either(graph.invoke, graph.ainvoke, input, config, durability=durability), io)
    except Exception as raised:
        error = raised
    seconds = time.perf_counter() - started
    values, paused = _stored(graph, {"configurable": _THREAD})
    state = {**values, "messages": as_messages(values.get("messages", []))}
    turns = read_turns(saver, _THREAD["thread_id"]) if traced and values else []
    return Trial(seen, state, paused, error, seconds, [a for t in turns for a in agents_in(t)])


def run_to_end(logic: Coroutine[Any, Any, Any], io: Io) -> Any:
    """Async logic runs in a thread, since a notebook has an event loop running already."""
    return in_thread(asyncio.run, logic).result() if io.is_async else run_now(logic)


def needs_async(error: BaseException | None) -> bool:
    """Whether a sync run failed on a node, a tool or a middleware that is async only."""
    return isinstance(error, TypeError | NotImplementedError) and "sync" in str(error).lower()


def _stored(graph: Graph, thread: Any) -> tuple[Mapping[str, Any], bool]:
    try:
        snapshot = graph.get_state(thread)
    except Exception:  # the write that crashed the run fails again as the state is read
        return {}, False
    return snapshot.values if isinstance(snapshot.values, Mapping) else {}, bool(snapshot.next)
