"""Playing one stored turn, in memory, from the state that it started from."""

import asyncio
import copy
from contextvars import Context
from dataclasses import replace
from functools import cache, partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.upstream.tasks import TRIGGER
from glassloop.base.workers import in_thread
from glassloop.experiments.replay.course import (
    Difference,
    calls_of,
    first_difference,
    is_open,
    twins,
)
from glassloop.experiments.replay.outputs import Outputs
from glassloop.experiments.replay.places import Place
from glassloop.experiments.replay.player import Halt, Live, Player
from glassloop.experiments.replay.scratch import Past, ReadOnly
from glassloop.experiments.replay.watch import Watch
from glassloop.experiments.subjects import Graph
from glassloop.experiments.trial import is_async_only
from glassloop.threads.reading import (
    Saver,
    StoredStep,
    StoredTurn,
    final_answer,
    read_requests,
    read_turns,
)

_NO_ENTRYPOINT = "Only the runs of a StateGraph can be replayed"
_CHANGED_REPLY = (
    "Middleware changes a reply, which is stored only as it left the middleware. "
    "That change, and the requests after it, were not checked."
)


def why_not(turn: StoredTurn) -> str | None:
    """What keeps a turn from being replayed."""
    if turn.input is None and all(step.kind == "update" for step in turn.steps[:1]) and turn.visits:
        return "it began with update_state, and not with an input"
    if turn.input is None or not turn.visits:
        return 'its steps are not stored, as after pruning or under durability="exit"'
    if turn.visits[0].node != START:
        return f"it is a run of an @entrypoint. {_NO_ENTRYPOINT}"
    steps = [step for step in turn.steps if step.status == "finished"]
    while steps and steps[-1].kind == "update":
        steps.pop()
    if any(step.kind == "update" and not _came_with_an_answer(step, turn) for step in steps):
        return "its state was edited while it was under way"
    return None


def _came_with_an_answer(update: StoredStep, turn: StoredTurn) -> bool:
    """Whether it is the `update` of a `Command(resume=...)`, and so can be given again."""
    beside = [step for step in turn.visits if step.checkpoint_id == update.checkpoint_id]
    inner = [
        s for step in beside for outer in step.nested for _, t in outer.walk() for s in t.steps
    ]
    has_goto = any(key.startswith((TRIGGER, "__")) for key, _ in update.writes)
    return not has_goto and any(step.pauses for step in beside + inner if step.kind != "tool")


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
        self.recorded = cache(partial(read_requests, saver, thread))

    def play(
        self, agent: Any, stored: StoredTurn, number: int, *, compares_requests: bool = True
    ) -> tuple[Difference | None, str, list[str]]:
        """The first difference, the answer, and what was left out of the comparison."""
        agent, scratch = _compiled(agent), self._past.before(stored.checkpoint_id)
        player = Player(stored, Outputs(stored, agent), self.recorded, self.live)
        player.compares_requests = compares_requests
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
        changed = _changed_replies(played, player)
        if (
            difference
            and difference.kind == "call"
            and any(calls_of(a) != calls_of(b) for a, b in changed)
        ):
            raise UsageError(
                "This graph cannot be replayed from what is stored: a wrap_model_call changes the "
                "calls of a reply, which is stored only as it left the middleware. Leave that "
                "middleware out of the graph for the replay, or pass live_model=True."
            )
        if difference and difference.kind == "request" and changed and not player.has_run_a_tool:
            return self.play(agent, stored, number, compares_requests=False)
        as_stored = {id(new): old for old, new in changed}
        messages = [as_stored.get(id(message), message) for message in played.messages]
        answer = "" if is_open(played) else final_answer({"messages": messages})
        notes = _notes(played, player, number) + [_CHANGED_REPLY] * bool(changed)
        return difference and replace(difference, turn=number), answer, notes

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
        updates = {
            step.checkpoint_id: step.writes
            for step in stored.steps
            if step.kind == "update" and step.checkpoint_id
        }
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
                    update = updates.pop(_start_of(asked[0][1]), ())
                    input = Command(resume=said, update=copy.deepcopy(list(update)) or None)
                elif state.next and player.went_further():
                    input = None
                else:
                    return


def _start_of(place: Place) -> str:
    """The stored checkpoint, of the thread's own graph, from which a task follows."""
    while place.outer:
        place = place.outer
    return place.step.checkpoint_id if place.step else ""


def _changed_replies(played: StoredTurn, player: Player) -> list[tuple[BaseMessage, Any]]:
    """Each stored reply that did not come out of its step as it went in, and what did come out."""
    places, changed = player.places.by_task(), []
    for step in (step for _, turn in played.walk() for step in turn.visits):
        old = places[step.task_id].reply if step.task_id in places else None
        new = step.reply
        if old and new and (old.content, calls_of(old)) != (new.content, calls_of(new)):
            changed.append((old, new))
    return changed


def _judged(
    stored: StoredTurn, played: StoredTurn, player: Player, error: Exception | None
) -> Difference | None:
    """What the two courses show comes before what made the player halt, which lies at the end."""
    places = player.places.by_task()
    if found := first_difference(stored, played, places) or next(iter(player.differences), None):
        return found
    if not is_open(played) or player.has_halted or is_open(stored):
        return None
    ending = repr(error) if error else f"the turn ends as {played.stop_reason or 'unfinished'}"
    expected, number = f"the turn ends as {stored.stop_reason}", max(played.step_count, 1)
    return Difference("error" if error else "stop_reason", expected, ending, number)


def _notes(played: StoredTurn, player: Player, number: int) -> list[str]:
    places = player.places.by_task()
    notes = player.notes + [
        f"Turn {number} stopped before {old.node} and was resumed, and today's graph does not stop "
        "there. It is not stored whether that was an interrupt point or a crash."
        for _, turn in played.walk()
        for old, new in twins(turn, places)
        if (old.stop, new.stop) == ("unknown", None)
    ]
    unrecorded = "Requests were not compared where they were not recorded (record=True)."
    return [*notes, unrecorded] if player.lacks_records else notes


def _compiled(agent: Any) -> Graph:
    graph = agent.compile() if isinstance(agent, StateGraph) else agent
    if not isinstance(graph, Pregel):
        raise UsageError(f"Pass an agent or a graph to replay, not a {type(agent).__name__}.")
    if START not in graph.nodes:
        raise UsageError(f"{_NO_ENTRYPOINT}, and not those of an @entrypoint.")
    return graph


def _harmless(agent: Graph, scratch: Saver) -> Graph:
    store = ReadOnly(agent.store) if agent.store else None
    return agent.copy({"checkpointer": scratch, "store": store, "cache": None})
