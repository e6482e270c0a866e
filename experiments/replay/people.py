"""Running a turn with what people did at its pauses."""

import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from glassloop.base.io import Io
from glassloop.experiments.replay.compare import call_key
from glassloop.experiments.replay.places import Place, Places
from glassloop.experiments.replay.watch import Watch
from glassloop.experiments.subjects import Graph
from glassloop.threads.reading import Pause, StoredTurn


async def run_turn(
    graph: Graph, stored: StoredTurn, watch: Watch, config: RunnableConfig, context: Any, io: Io
) -> None:
    """Give the input, and resume for as long as the stored turn was resumed."""
    places, input = watch.player.places, copy.deepcopy(stored.input)
    updates = {
        s.checkpoint_id: s.writes for s in stored.steps if s.kind == "update" and s.checkpoint_id
    }
    options = {"context": context, "durability": "sync"}
    watch.start()
    for _ in range(sum(1 + len(step.pauses) for step in stored.all_steps()) + 1):
        await io.either(graph.invoke, graph.ainvoke, input, config, **options)
        left = (step for _, turn in stored.walk() for step in places.left_in(turn))
        went_further = any(step.status == "finished" for step in left)
        if not (watch.paused or went_further):
            return  # without loading the thread once more
        state = await io.either(graph.get_state, graph.aget_state, config)
        asked = [(pause, watch.paused[pause.id]) for pause in state.interrupts]
        said = {p.id: a for p, place in asked for a in _answer(places, place, p.value)}
        if not (said or (state.next and went_further and not asked)):  # past an interrupt point
            return
        update = copy.deepcopy(list(updates.pop(places.latest_checkpoint(), ())))
        input = Command(resume=said or None, update=update or None) if said or update else None


def _answer(places: Places, place: Place, question: Any) -> list[Any]:
    """What a person said to this pause, if they did. An approval holds for its calls alone."""
    if calls := list(map(call_key, Pause(question).calls)):
        for step in filter(None, [place.step, *places.left_in(place.turn)]):
            for pause in step.pauses:
                if list(map(call_key, pause.calls)) == calls:
                    places.take(place, step)
                    return [pause.answer] if pause.is_answered else []
        return []
    pauses = place.step.pauses if place.step else ()
    left = [pause for pause in pauses if pause.is_answered and id(pause) not in place.answered]
    # Those of several `@task`s are stored in no order, so one with another question comes last.
    left.sort(key=lambda pause: repr(pause.question) not in ("None", repr(question)))
    place.answered.update(map(id, left[:1]))
    return [pause.answer for pause in left[:1]]
