"""Playing one stored turn, in memory, from the state that it started from."""

from bisect import bisect
from collections.abc import Collection
from contextvars import Context
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.io import ASYNC, SYNC
from glassloop.base.recorded import reply_digest
from glassloop.base.upstream.tasks import TRIGGER
from glassloop.experiments.replay.compare import Comparison, Difference, is_open, keys_of
from glassloop.experiments.replay.outputs import Outputs
from glassloop.experiments.replay.people import run_turn
from glassloop.experiments.replay.player import Halt, Live, Player
from glassloop.experiments.replay.scratch import Past, ReadOnly, Scratch
from glassloop.experiments.replay.watch import Watch
from glassloop.experiments.subjects import Graph
from glassloop.experiments.trial import needs_async, run_to_end
from glassloop.threads.reading import (
    Saver,
    StoredStep,
    StoredTurn,
    branch_named,
    read_requests,
    read_turns,
)

_CHANGED_REPLY = (
    "Your code changes a reply, which is stored only with that change. "
    "That change and the answer, and the requests after it, were not checked."
)


class Played(NamedTuple):
    difference: Difference | None
    answer: str
    notes: list[str]
    """What was left out of the comparison."""


def parts_of(turn: StoredTurn) -> list[StoredTurn]:
    """The turn, cut where a person changed its state. Each part starts from what they left."""
    edits = [s for s in turn.steps if s.kind == "update" and not _resumed_a_task(s, turn)]
    times, parts = [edit.started for edit in edits], []
    for index, edit in enumerate([None, *edits]):
        steps = (s for s in turn.steps if s is not edit and bisect(times, s.started) == index)
        part = replace(turn, steps=tuple(step for step in steps if step.stop != "edited"))
        has_run = any(s.status in ("finished", "failed") or s.pauses for s in part.all_steps())
        if not part.visits or (not has_run if edit else turn.input is None):
            continue
        first, last = part.visits[0], part.steps[-1]
        if edit:
            command: Any = Command(update=list(edit.writes))
            input = command if edit.checkpoint_id == first.checkpoint_id else None
            part = replace(part, input=input, checkpoint_id=first.checkpoint_id)
        ends_turn = index == len(edits) or (last.status == "finished" and not last.went_to)
        parts.append(part if ends_turn else replace(part, stop_reason=None))
    return parts


def _resumed_a_task(update: StoredStep, turn: StoredTurn) -> bool:
    """Whether a `Command` gave it to a task that had begun. It is then given again there."""
    beside = [step for step in turn.visits if step.checkpoint_id == update.checkpoint_id]
    inner = [one for step in beside for nested in step.nested for one in nested.all_steps()]
    has_goto = any(key.startswith((TRIGGER, "__")) for key, _ in update.writes)
    has_asked = any(step.pauses for step in (*beside, *inner) if step.kind != "tool")
    return not has_goto and (has_asked or any(step.stop == "held" for step in inner))


class Stage:
    def __init__(
        self,
        saver: Saver,
        thread: str | RunnableConfig,
        live: Live,
        keys: Collection[str],
        config: RunnableConfig | None = None,
        context: Any = None,
    ) -> None:
        self.saver, self.live, self._keys, self._context = saver, live, keys, context
        self.thread, self.until = branch_named(saver, thread)
        given: Any = config or {}
        settings = {**given.get("configurable", {}), "thread_id": self.thread}
        self._config: Any = {**given, "configurable": settings}
        self._past, self._io = Past(saver, self.thread, self.until), SYNC
        self.recorded = cache(partial(read_requests, saver, self.thread))

    def play(self, agent: Any, stored: StoredTurn, number: int, *, requests: bool = True) -> Played:
        """`requests`: whether they are compared."""
        agent = _compiled(agent)
        for key in self._keys:
            check_choice("key", key, sorted({*agent.stream_channels_list} - {"messages"}))
        if stored.input is None:  # an edit may have come before the input was taken
            stored = replace(stored, input=self._past.input_at(stored.checkpoint_id))
        entrypoint = None if START in agent.nodes else next(iter(agent.nodes))
        scratch = Scratch(self._past, stored.checkpoint_id, entrypoint)
        outputs = Outputs(stored)
        player = Player(stored, outputs, self.recorded, self.live)
        player.compares_requests = requests
        error = self._run(_harmless(agent, scratch), stored, Watch(player))
        places = player.places.by_task()
        can_repeat = not any(place.is_live for place in places.values())
        if needs_async(error) and self._io is SYNC and can_repeat:
            self._io = ASYNC
            return self.play(agent, stored, number)
        if player.barred:
            raise UsageError(
                f"This graph cannot be replayed from what is stored: {min(player.barred.values())} "
                "itself, and what that gave was not kept. Leave that middleware or prompt out of "
                "the graph for the replay, or, for a model, pass live_model=True."
            )
        played = self._read(scratch, stored, error)
        changed = _changed_replies(played, player)
        answers = not (self.live.model or changed)
        difference = Comparison(stored, played, places, answers, self._keys).first_difference()
        if not (difference or is_open(stored)) and played.status != "finished":
            found = repr(error) if isinstance(error, Exception) else f"the turn is {played.status}"
            expected = f"the turn ends as {stored.stop_reason}"
            difference = Difference("error", expected, found, max(played.step_count, 1))
        if difference and any(keys_of(a.tool_calls) != keys_of(b.tool_calls) for a, b in changed):
            raise UsageError(
                "This graph cannot be replayed from what is stored: a wrap_model_call changes the "
                "calls of a reply, which is stored only as it left the middleware. Leave that "
                "middleware out of the graph for the replay, or pass live_model=True."
            )
        if difference and difference.kind == "request" and changed and can_repeat:
            return self.play(agent, stored, number, requests=False)
        answer = stored.answer if changed and not difference else played.answer
        notes = player.notes + _unknown_stops(played, player, number)
        return Played(difference, answer, notes + [_CHANGED_REPLY] * bool(changed))

    def _run(self, graph: Graph, stored: StoredTurn, watch: Watch) -> BaseException | None:
        """Run in a context of its own, so that the replay is part of no run around it."""
        graph = watch.player.graph(graph)
        logic = run_turn(graph, stored, watch, self._config, self._context, self._io)
        try:
            Context().run(run_to_end, logic, self._io)
        except (Halt, Exception) as error:
            return error
        return None

    def _read(self, scratch: Saver, stored: StoredTurn, error: BaseException | None) -> StoredTurn:
        """The turn as it went today. An error that says nothing about the thread is raised."""
        turns = read_turns(scratch, self.thread)
        if isinstance(error, Exception):
            steps = turns[-1].all_steps() if turns else ()
            by_model = any(step.kind == "model" and step.status == "failed" for step in steps)
            has_begun = turns and turns[-1].checkpoint_id > stored.checkpoint_id
            if not (has_begun and turns[-1].visits[1:]) or (by_model and self.live.model):
                raise error
        return turns[-1]


def _changed_replies(played: StoredTurn, player: Player) -> list[tuple[AIMessage, AIMessage]]:
    """Each stored reply that today's code changed, and may have changed then. With its new form.

    If the record shows that a reply is the model's own, a change to it is a difference.
    """
    places, changed = player.places.by_task(), []
    for step in played.all_steps():
        if (place := places.get(step.task_id)) and (old := place.reply) and step.reply:
            same = {reply_digest(step.reply), *(r.reply for r in player.requests_of(place))}
            if reply_digest(old) not in same:
                changed.append((old, step.reply))
    return changed


def _unknown_stops(played: StoredTurn, player: Player, number: int) -> list[str]:
    places = player.places.by_task()
    twins = ((places[new.task_id].step, new) for new in played.all_steps() if new.task_id in places)
    return [
        f"Turn {number} stopped before {old.node} and was resumed, and today's graph does not stop "
        "there. It is not stored whether that was an interrupt point or a crash."
        for old, new in twins
        if old and (old.stop, new.stop) == ("unknown", None)
    ]


def _compiled(agent: Any) -> Graph:
    graph = agent.compile() if isinstance(agent, StateGraph) else agent
    if not isinstance(graph, Pregel):
        raise UsageError(f"Pass an agent or a graph to replay, not a {type(agent).__name__}.")
    return graph


def _harmless(agent: Graph, scratch: Saver) -> Graph:
    store = ReadOnly(agent.store) if agent.store else None
    return agent.copy({"checkpointer": scratch, "store": store, "cache": None})
