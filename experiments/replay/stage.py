"""Playing one stored turn, in memory, from the state that it started from."""

import asyncio
import copy
from contextvars import Context
from dataclasses import replace
from functools import cache, partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.workers import in_thread
from glassloop.experiments.replay.course import (
    Difference,
    first_difference,
    is_open,
)
from glassloop.experiments.replay.outputs import Outputs
from glassloop.experiments.replay.player import Halt, Live, Player
from glassloop.experiments.replay.scratch import Past, ReadOnly
from glassloop.experiments.replay.watch import Watch
from glassloop.experiments.subjects import Graph
from glassloop.experiments.trial import is_async_only
from glassloop.threads.reading import Saver, read_turns
from glassloop.threads.records import StoredTurn
from glassloop.threads.results import final_answer
from glassloop.threads.sent import read_asked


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
        player = Player(stored, Outputs(stored, agent), self.recorded, self.live)
        watch = Watch(player)
        error = self._run(watch.sparing(_harmless(agent, scratch)), stored, watch)
        if is_async_only(error) and self._io is SYNC and not player.has_run_a_tool:
            self._io = ASYNC
            return self.play(agent, stored, number)
        if player.barred:
            raise UsageError(
                f"This graph cannot be replayed from what is stored: {min(player.barred.values())} "
                "itself, and what that gave was not kept. Leave that middleware or prompt out of "
                "the graph for the replay, or, for a model, pass live_model=True."
            )
        played = self._played(scratch, stored, error)
        difference = _judged(stored, played, player, error)
        answer = "" if is_open(played) else final_answer({"messages": played.messages})
        return difference and replace(difference, turn=number), answer, _notes(player)

    def _played(self, scratch: Saver, stored: StoredTurn, error: Exception | None) -> StoredTurn:
        """The turn as it went today. An error that says nothing about the thread is raised."""
        latest = scratch.get_tuple({"configurable": {"thread_id": self.thread}})
        if error and not (latest and latest.checkpoint["id"] > stored.checkpoint_id):
            raise error
        played = read_turns(scratch, self.thread)[-1]
        failed = (s for _, turn in played.walk() for s in turn.visits if s.status == "failed")
        model_failed = self.live.model and any(step.kind == "model" for step in failed)
        if error and (model_failed or not played.visits[1:]):
            raise error
        return played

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


def _judged(
    stored: StoredTurn, played: StoredTurn, player: Player, error: Exception | None
) -> Difference | None:
    """What the two courses show comes before what made the player halt, which lies at the end."""
    steps = player.places.by_task(but=player.not_run)
    if found := first_difference(stored, played, steps) or next(iter(player.differences), None):
        return found
    if not is_open(played) or player.has_halted or is_open(stored):
        return None
    ending = repr(error) if error else f"the turn ends as {played.stop_reason or 'unfinished'}"
    expected, number = f"the turn ends as {stored.stop_reason}", max(played.step_count, 1)
    return Difference("error" if error else "stop_reason", expected, ending, number)


def _notes(player: Player) -> list[str]:
    notes = [
        f"The node {why}: its stored output took its place." for why in player.not_run.values()
    ]
    unrecorded = "Requests were not compared where they were not recorded (record=True)."
    return [*notes, unrecorded] if player.lacks_records else notes


def _compiled(agent: Any) -> Graph:
    graph = agent.compile() if isinstance(agent, StateGraph) else agent
    if not isinstance(graph, Pregel):
        raise UsageError(f"Pass an agent or a graph to replay, not a {type(agent).__name__}.")
    return graph


def _harmless(agent: Graph, scratch: Saver) -> Graph:
    store = ReadOnly(agent.store) if agent.store else None
    return agent.copy({"checkpointer": scratch, "store": store, "cache": None})
