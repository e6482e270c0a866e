"""Which stored step each task of a replay stands for."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.config import get_config

from glassloop.base.upstream.stored_tasks import CALLING_TASK
from glassloop.threads.reading import StoredStep, StoredTurn, content_key

Kind = Literal["route", "call", "pause", "stop_reason", "request", "answer", "state", "error"]

_TASK_IDS = re.compile(r":[^|]*")
_RUN_NUMBERS = re.compile(r"(\|\d+)+$")
_LEAD = 30
"""The characters that are shown before the first one that differs."""


class Mismatch(NamedTuple):
    kind: Kind
    expected: str
    found: str

    @classmethod
    def in_text(cls, kind: Kind, label: str, old: str, new: str) -> "Mismatch":
        """With both texts from just before where they part."""
        same = next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
        start = max(same - _LEAD, 0)
        old, new = (("…" if start else "") + text[start:] for text in (old, new))
        return cls(kind, f"{label} {old!r}", f"{label} {new!r}")


@dataclass
class Place:
    """A task of the replay, its counterparts in the stored run, and how it has fared."""

    namespace: str
    node: str
    outer: "Place | None"
    """The task that runs this task's graph."""
    turn: StoredTurn | None
    step: StoredStep | None = None
    reply: AIMessage | None = None
    """The stored one that it was given in place of a model's."""
    lacks_reply: bool = False
    """It asked for one, and none is stored."""
    mismatch: Mismatch | None = None
    """What it asked of a gate otherwise than it did then."""
    answered: set[int] = field(default_factory=set)
    """The ids of the stored pauses whose answers it was given."""
    is_live: bool = False
    """It runs one of the `live_tools`, which may call what it likes."""
    is_spared: bool = False
    """Its stored output took its place."""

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

    def enter(self, metadata: Mapping[str, Any], input: Any = None) -> Place:
        """Note that a task runs. One that is resumed has the same namespace as before."""
        namespace, node = metadata["langgraph_checkpoint_ns"], metadata["langgraph_node"]
        position = metadata["langgraph_path"][1]  # a `Send`'s index, or the caller of a `@task`
        with self._lock:
            if isinstance(position, tuple):  # It has no stored step, and is part of its caller.
                self._places[namespace] = self._places[namespace.rpartition("|")[0]]
            elif namespace not in self._places:
                outer, turn = self._around(namespace, metadata, input)
                self._places[namespace] = place = Place(namespace, node, outer, turn)
                steps = [step for step in self.left_in(turn) if step.node == node]
                together = (step for step in steps if step.superstep == steps[0].superstep)
                self.take(
                    place, min(together, key=lambda s: s.send_index != position, default=None)
                )
            return self._places[namespace]

    def here(self) -> Place:
        """That of the task which is asking."""
        return self._places[get_config()["metadata"]["langgraph_checkpoint_ns"]]

    def find(self, namespace: str) -> Place | None:
        return self._places.get(namespace)

    def take_model_step(self, place: Place) -> None:
        """Another agent's nodes have other names, so its next reply will do."""
        with self._lock:
            if place.turn and all(step.node != place.node for step in place.turn.steps):
                steps = (step for step in self.left_in(place.turn) if step.kind == "model")
                self.take(place, place.step or next(steps, None))

    def take(self, place: Place, step: StoredStep | None) -> None:
        place.step = step
        if step:
            self._taken.add(step.task_id)

    def left_in(self, turn: StoredTurn | None) -> list[StoredStep]:
        visits = (step for step in (turn.visits if turn else ()) if step.kind != "input")
        return [step for step in visits if step.task_id not in self._taken]

    def latest_checkpoint(self) -> str:
        """The stored one, of the thread's own graph, that the replay has come to."""
        steps = (place.step for place in self._places.values() if not place.outer)
        return max((step.checkpoint_id for step in steps if step), default="")

    def by_task(self) -> dict[str, Place]:
        """By the id that each task has in the replay."""
        return {namespace.rpartition(":")[2]: place for namespace, place in self._places.items()}

    def _around(
        self, namespace: str, metadata: Mapping[str, Any], input: Any
    ) -> tuple[Place | None, StoredTurn | None]:
        """A namespace is that of the outer task, numbers for its several runs, and the task's."""
        if not (graph := namespace.rpartition("|")[0]):
            return None, self._turn
        task = _RUN_NUMBERS.sub("", graph)
        # A graph with a memory of its own leaves the ids out.
        by_name = (
            p for p in reversed(self._places.values()) if _TASK_IDS.sub("", p.namespace) == task
        )
        caller = self.by_task().get(metadata.get(CALLING_TASK + graph, ""))
        outer = self._places.get(task) or caller or next(by_name, None)
        if not (outer and outer.step):
            return outer, None
        if (run := (outer.namespace, graph)) not in self._runs:  # its first task has its input
            taken = {id(turn) for turn in self._runs.values()}
            left = (turn for turn in outer.step.nested if id(turn) not in taken)
            asked = without_ids(input)
            self._runs[run] = min(left, key=lambda t: without_ids(t.input) != asked, default=None)
        return outer, self._runs[run]


def without_ids(value: Any) -> Any:
    """A value in a form that is equal from run to run."""
    if isinstance(value, BaseMessage):
        return content_key(value)
    if isinstance(value, dict):
        return {key: without_ids(item) for key, item in value.items()}
    return list(map(without_ids, value)) if isinstance(value, list | tuple) else repr(value)
