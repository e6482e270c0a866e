"""Which stored step each task of a replay stands for."""

import re
import threading
from collections.abc import Collection
from dataclasses import dataclass

from langgraph.config import get_config

from glassloop.threads.records import Kind, Step, StoredTurn

_TASK_IDS = re.compile(r":[^|]*")


@dataclass
class Place:
    """A task of the replay, and its counterparts in the stored run if it has any."""

    namespace: str
    node: str
    outer: "Place | None"
    """The task that runs this task's graph."""
    turn: StoredTurn | None
    step: Step | None = None
    answers_given: int = 0
    is_live: bool = False
    """It runs one of the `live_tools`, which may call what it likes."""

    @property
    def went_on_in(self) -> "Place | None":
        """The nearest task around this one that finished in the stored run."""
        outer = self.outer
        if outer is None or (outer.step and outer.step.status == "finished"):
            return outer
        return outer.went_on_in


class Places:
    """Each stored step goes to one task: the first of its node to start, or its own `Send`'s."""

    def __init__(self, turn: StoredTurn) -> None:
        self._turn = turn
        self._places: dict[str, Place] = {}
        self._taken: set[str] = set()
        self._lock = threading.RLock()

    def enter(self, namespace: str, node: str, send: int | None) -> Place:
        """Note that a task runs. One that is resumed has the same namespace as before."""
        with self._lock:
            if namespace not in self._places:
                outer, turn = self._around(namespace)
                self._places[namespace] = place = Place(namespace, node, outer, turn)
                steps = [step for step in self.left_in(turn) if step.node == node]
                self.take(place, _chosen(steps, send))
            return self._places[namespace]

    def here(self) -> Place:
        """That of the task which is asking."""
        return self._places[get_config()["metadata"]["langgraph_checkpoint_ns"]]

    def find(self, namespace: str) -> Place | None:
        return self._places.get(namespace)

    def step_for(self, place: Place, kind: Kind) -> Step | None:
        """The task's stored step. Another agent's nodes have other names, so a kind will do."""
        with self._lock:
            if place.step is None and place.turn:
                is_renamed = all(step.node != place.node for step in place.turn.steps)
                steps = (s for s in self.left_in(place.turn) if s.kind == kind and is_renamed)
                self.take(place, next(steps, None))
            return place.step

    def take(self, place: Place, step: Step | None) -> None:
        place.step = step
        if step:
            self._taken.add(step.task_id)

    def left_in(self, turn: StoredTurn | None) -> list[Step]:
        visits = (step for step in (turn.visits if turn else ()) if step.kind != "input")
        return [step for step in visits if step.task_id not in self._taken]

    def by_task(self, but: Collection[str]) -> dict[str, Step]:
        """The stored step of each task, by the id that the task has in the replay."""
        places = (place for name, place in self._places.items() if name not in but)
        return {place.namespace.rpartition(":")[2]: place.step for place in places if place.step}

    def _around(self, namespace: str) -> tuple[Place | None, StoredTurn | None]:
        """A namespace is that of the outer task, a number for its later graphs, and the task's."""
        if not (graph := namespace.rpartition("|")[0]):
            return None, self._turn
        task, _, last = graph.rpartition("|")
        task, number = (task, int(last)) if last.isdecimal() else (graph, 0)
        # A graph with a memory of its own leaves the ids out.
        by_name = (
            p for p in reversed(self._places.values()) if _TASK_IDS.sub("", p.namespace) == task
        )
        outer = self._places.get(task) or next(by_name, None)
        nested = outer.step.nested if outer and outer.step else ()
        return outer, nested[number] if number < len(nested) else None


def _chosen(steps: list[Step], send: int | None) -> Step | None:
    together = [step for step in steps if step.superstep == steps[0].superstep]
    return min(together, key=lambda step: step.send_index != send, default=None)
