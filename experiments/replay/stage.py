"""Playing one stored turn, in memory, from the state that it started from."""

import asyncio
import copy
from collections.abc import Collection
from contextvars import Context
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.workers import in_thread
from glassloop.experiments.replay.course import (
    Difference,
    first_difference,
    is_open,
    number_of,
)
from glassloop.experiments.replay.player import Halt, Player
from glassloop.experiments.replay.scratch import Past, ReadOnly
from glassloop.experiments.replay.watch import Watch
from glassloop.experiments.subjects import Graph
from glassloop.experiments.trial import is_async_only
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.guard import GuardNode
from glassloop.nodes.results import final_answer
from glassloop.threads.reading import Saver, read_turns
from glassloop.threads.records import StoredTurn
from glassloop.threads.sent import read_asked


class Live(NamedTuple):
    """What is real in a replay."""

    model: bool = False
    tools: Collection[str] = ()


def why_not(turn: StoredTurn) -> str | None:
    """What keeps a turn from being replayed."""
    if turn.input is None or not turn.visits:
        return 'its steps are not stored, as after pruning or under durability="exit"'
    kinds = [step.kind for step in turn.steps if step.status == "finished"]
    while kinds and kinds[-1] == "update":
        kinds.pop()
    return "its state was edited while it was under way" if "update" in kinds else None


class Stage:
    def __init__(
        self,
        saver: Saver,
        thread: str,
        live: Live,
        config: RunnableConfig | None = None,
        context: Any = None,
    ) -> None:
        self.saver, self.thread, self.live, self._context = saver, thread, live, context
        given: Any = config or {}
        settings = {**given.get("configurable", {}), "thread_id": thread}
        self._config: Any = {**given, "configurable": settings}
        self._past, self._io = Past(saver, thread), SYNC
        self.recorded = cache(partial(read_asked, saver, thread))

    def play(
        self, agent: Any, stored: StoredTurn, number: int
    ) -> tuple[Difference | None, str, list[str]]:
        """The first difference, the answer, and what was left out of the comparison."""
        agent, scratch = _compiled(agent), self._past.before(stored.checkpoint_id)
        live_model, live_tools = self.live
        player = Player(
            stored, self.recorded, _edges(agent), live_model=live_model, live_tools=live_tools
        )
        watch = Watch(player)
        store = ReadOnly(agent.store) if agent.store else None
        graph = agent.copy({"checkpointer": scratch, "store": store, "cache": None})
        # A stored step in the agent's own place would leave nothing to check.
        ours = {
            name
            for name, node in agent.nodes.items()
            if isinstance(node.bound, AgentNode | GuardNode)
        }
        error = self._run(watch.sparing(graph, but={START, *ours}), stored, watch)
        if is_async_only(error) and self._io is SYNC and not player.has_run_a_tool:
            self._io = ASYNC
            return self.play(agent, stored, number)
        if watch.barred:
            raise UsageError(
                f"This graph cannot be replayed from what is stored: {min(watch.barred.values())} "
                "itself, and what that gave was not kept. Leave that middleware or prompt out of "
                "the graph for the replay, or, for a model, pass live_model=True."
            )

        played = read_turns(scratch, self.thread)[-1] if _has_begun(scratch, stored) else None
        if error and not (played and played.visits[1:]):
            raise error  # the graph or its arguments are at fault, not the thread
        assert played
        visits = (step for _, turn in played.walk() for step in turn.visits)
        if error and live_model and any(s.kind == "model" and s.status == "failed" for s in visits):
            raise error  # a model that cannot be reached says nothing about the thread
        steps = {t: s for t, s in player.places.by_task().items() if t not in player.not_run}
        difference = first_difference(stored, played, steps) or next(iter(player.differences), None)
        if not (difference or played.stop_reason or player.has_halted or is_open(stored)):
            found = repr(error) if error else "the turn is left unfinished"
            expected = f"the turn ends as {stored.stop_reason}"
            difference = Difference("error", expected, found, number_of(played.visits[-1], played))
        answer = final_answer({"messages": played.messages}) if played.stop_reason else ""
        return difference and replace(difference, turn=number), answer, self._notes(player, stored)

    def _run(self, graph: Graph, stored: StoredTurn, watch: Watch) -> Exception | None:
        """Run in a context of its own, so that the replay is part of no run around it."""
        logic = self._turn(graph, stored, watch, self._io)
        try:
            if self._io.is_async:  # in a thread, since a notebook has an event loop already
                Context().run(in_thread, asyncio.run, logic).result()
            else:
                Context().run(run_now, logic)
        except Halt:
            pass
        except Exception as error:
            return error
        return None

    async def _turn(self, graph: Graph, stored: StoredTurn, watch: Watch, io: Io) -> None:
        """The input, and then what people did at each pause."""
        player, input = watch.player, copy.deepcopy(stored.input)
        options = {"context": self._context, "durability": "sync"}
        with watch.on():
            for _ in range(sum(1 + len(s.pauses) for _, t in stored.walk() for s in t.steps) + 1):
                await io.either(graph.invoke, graph.ainvoke, input, self._config, **options)
                state = await io.either(graph.get_state, graph.aget_state, self._config)
                if state.interrupts:
                    asked = [(pause, watch.paused.pop(pause.id)) for pause in state.interrupts]
                    said = {p.id: a for p, place in asked for a in player.answer(place, p.value)}
                    if not said:
                        return
                    input = Command(resume=said)
                elif state.next and player.went_further():
                    input = None
                else:
                    return

    def _notes(self, player: Player, stored: StoredTurn) -> list[str]:
        notes = [
            f"The node {node} calls a model or a tool itself, so its stored output took its place."
            for node in player.not_run.values()
        ]
        if not (self.live.model or player.requests_compared or player.has_halted):
            notes.append("Requests were not compared where they were not recorded (record=True).")
        return notes


def _compiled(agent: Any) -> Graph:
    graph = agent.compile() if isinstance(agent, StateGraph) else agent
    if not isinstance(graph, Pregel):
        raise UsageError(f"Pass an agent or a graph to replay, not a {type(agent).__name__}.")
    return graph


def _edges(agent: Graph) -> set[tuple[str, str]]:
    """The edges of the graph and of those inside it. A router's go to "*"."""
    graphs = [agent, *(graph for _, graph in agent.get_subgraphs(recurse=True))]
    builders = [graph.builder for graph in graphs if hasattr(graph, "builder")]
    routed = {(node, "*") for builder in builders for node, any in builder.branches.items() if any}
    return routed.union(*(builder.edges for builder in builders))


def _has_begun(scratch: Saver, stored: StoredTurn) -> bool:
    latest = next(scratch.list(None), None)
    return bool(latest and latest.checkpoint["id"] > stored.checkpoint_id)
