"""Which stored step each task of a replay stands for."""

import re
import threading
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.config import get_config

from glassloop.threads.reading import StepKind, StoredStep, StoredTurn, content_key

_TASK_IDS = re.compile(r":[^|]*")


@dataclass
class Place:
    """A task of the replay, and its counterparts in the stored run if it has any."""

    namespace: str
    node: str
    outer: "Place | None"
    """The task that runs this task's graph."""
    turn: StoredTurn | None
    step: StoredStep | None = None
    answers_given: int = 0
    is_live: bool = False
    """It runs one of the `live_tools`, which may call what it likes."""
    not_run: str = ""
    """Why its stored output took its place, if it did."""
    reply: BaseMessage | None = None
    """The stored one that it was given in place of a model's."""

    @property
    def went_on_in(self) -> "Place | None":
        """The nearest task around this one that finished in the stored run."""
        outer = self.outer
        if outer is None or (outer.step and outer.step.status == "finished"):
            return outer
        return outer.went_on_in


class Places:
    """Each stored step goes to one task: the first of its node to start, or its own `Send`'s.

    Each nested turn goes to a run with the same input, or else to the next that starts.
    """

    def __init__(self, turn: StoredTurn) -> None:
        self._turn = turn
        self._places: dict[str, Place] = {}
        self._taken: set[str] = set()
        self._runs: dict[tuple[str, str], StoredTurn | None] = {}
        """The stored turn of each nested run, by the namespaces of its caller and of itself."""
        self._lock = threading.RLock()

    def enter(self, namespace: str, node: str, send: int | None, input: Any) -> Place:
        """Note that a task runs. One that is resumed has the same namespace as before."""
        with self._lock:
            if namespace not in self._places:
                outer, turn = self._around(namespace, input)
                self._places[namespace] = place = Place(namespace, node, outer, turn)
                steps = [step for step in self.left_in(turn) if step.node == node]
                self.take(place, _chosen(steps, send))
            return self._places[namespace]

    def share(self, namespace: str) -> Place:
        """Note that a `@task` runs. It has no stored step, and counts as part of its caller."""
        with self._lock:
            return self._places.setdefault(namespace, self._places[namespace.rpartition("|")[0]])

    def here(self) -> Place:
        """That of the task which is asking."""
        return self._places[get_config()["metadata"]["langgraph_checkpoint_ns"]]

    def find(self, namespace: str) -> Place | None:
        return self._places.get(namespace)

    def step_for(self, place: Place, kind: StepKind) -> StoredStep | None:
        """The task's stored step. Another agent's nodes have other names, so a kind will do."""
        with self._lock:
            if place.step is None and place.turn:
                is_renamed = all(step.node != place.node for step in place.turn.steps)
                steps = (s for s in self.left_in(place.turn) if s.kind == kind and is_renamed)
                self.take(place, next(steps, None))
            return place.step

    def take(self, place: Place, step: StoredStep | None) -> None:
        place.step = step
        if step:
            self._taken.add(step.task_id)

    def left_in(self, turn: StoredTurn | None) -> list[StoredStep]:
        visits = (step for step in (turn.visits if turn else ()) if step.kind != "input")
        return [step for step in visits if step.task_id not in self._taken]

    def by_task(self) -> dict[str, Place]:
        """By the id that each task has in the replay."""
        return {namespace.rpartition(":")[2]: place for namespace, place in self._places.items()}

    def _around(self, namespace: str, input: Any) -> tuple[Place | None, StoredTurn | None]:
        """A namespace is that of the outer task, a number for its later graphs, and the task's."""
        if not (graph := namespace.rpartition("|")[0]):
            return None, self._turn
        task, _, last = graph.rpartition("|")
        task = task if last.isdecimal() else graph
        # A graph with a memory of its own leaves the ids out.
        by_name = (
            p for p in reversed(self._places.values()) if _TASK_IDS.sub("", p.namespace) == task
        )
        outer = self._places.get(task) or next(by_name, None)
        if not (outer and outer.step):
            return outer, None
        if (run := (outer.namespace, graph)) not in self._runs:  # its first task has its input
            taken = {id(turn) for turn in self._runs.values()}
            left = (turn for turn in outer.step.nested if id(turn) not in taken)
            asked = _without_ids(input)
            self._runs[run] = min(left, key=lambda t: _without_ids(t.input) != asked, default=None)
        return outer, self._runs[run]


def _without_ids(value: Any) -> Any:
    """An input in a form that is equal from run to run."""
    if isinstance(value, BaseMessage):
        return content_key(value)
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items()}
    return list(map(_without_ids, value)) if isinstance(value, list | tuple) else repr(value)


def _chosen(steps: list[StoredStep], send: int | None) -> StoredStep | None:
    together = [step for step in steps if step.superstep == steps[0].superstep]
    return min(together, key=lambda step: step.send_index != send, default=None)
