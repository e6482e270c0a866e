"""The course that a turn took, and where two courses part."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal

from langchain_core.messages import AIMessage

from glassloop.base.text import one_line
from glassloop.experiments.replay.places import Place
from glassloop.threads.reading import StoredStep, StoredTurn

Kind = Literal["route", "call", "pause", "stop_reason", "request", "error"]

BY_CHANCE = ("max_seconds", "budget", "cancelled", "recursion_limit")
"""Stop reasons that depend on the clock or on the caller, which a replay does not bring back."""

_NO_FAULT = ("CancelledError(", "KeyboardInterrupt(", "ParentCommand(", "Halt(")


@dataclass(frozen=True)
class Difference:
    kind: Kind
    expected: str
    found: str
    step: int
    """As `max_steps` counts, from 1."""
    agent: str = ""
    """The name of the nested agent in which it lies."""
    turn: int = 0

    def __str__(self) -> str:
        inside = f" of {one_line(self.agent)}" if self.agent else ""
        what = {"error": "an error", "pause": "a pause"}.get(self.kind, f"another {self.kind}")
        return (
            f"turn {self.turn}, step {self.step}{inside}: {what.replace('_', ' ')}\n"
            f"  expected: {one_line(self.expected, 300)}\n"
            f"  found:    {one_line(self.found, 300)}"
        )


@dataclass(frozen=True)
class _Event:
    kind: Kind
    key: Any
    text: str = field(compare=False)
    number: int = field(compare=False)
    step: StoredStep | None = field(default=None, compare=False)


def is_open(turn: StoredTurn) -> bool:
    """Whether the stored turn says nothing of how the graph would have ended it."""
    is_held = any(step.status != "finished" for step in turn.visits)
    return is_held or turn.stop_reason in (None, *BY_CHANCE)


def number_of(step: StoredStep | None, turn: StoredTurn) -> int:
    """A step's number: that of the model call which it is, or which it follows."""
    count = 0
    for other in turn.visits:
        count += other.kind == "model"
        if other is step:
            return max(count, 1)
    return count + 1


def name_of(turn: StoredTurn) -> str:
    return turn.name if turn.namespace else ""


def call_text(call: Mapping[str, Any]) -> str:
    pairs = (
        f"{k}={json.dumps(v, ensure_ascii=False, default=str)}" for k, v in call["args"].items()
    )
    return f"the call {call['name']}({', '.join(pairs)})"


def calls_of(reply: Any) -> list[tuple[str, Any]]:
    """Without their ids, which differ from run to run."""
    return [(call["name"], call["args"]) for call in reply.tool_calls]


def calls_asked_about(question: Any) -> list[tuple[Any, Any]]:
    """The names and arguments in a pause for approval, ours or the prebuilt's."""
    actions = question.get("action_requests", ()) if isinstance(question, Mapping) else ()
    return [(action.get("name"), action.get("args")) for action in actions]


def first_difference(
    stored: StoredTurn, played: StoredTurn, places: Mapping[str, Place]
) -> Difference | None:
    """Where the turns part, as far as both went. `places` is by the played tasks' ids."""
    held = next(_held_otherwise(stored, played, places), None)
    by_route = stored.is_ours == played.is_ours  # another agent's nodes are not ours
    for old, new in zip_longest(_events(stored, by_route), _events(played, by_route, whole=True)):
        if old is None or new is None or (held and held.step < new.number):
            break
        if old != new:
            return _difference(old, new, stored, played)
        place = places.get(new.step.task_id) if new.step else None
        if new.step and place and (twin := place.step) and not place.not_run:
            unplayed = {id(turn): turn for turn in twin.nested}
            for inner in new.step.nested:
                turns = (places[s.task_id].turn for s in inner.visits if s.task_id in places)
                then = unplayed.pop(id(next(turns, None)), None)
                if then and (found := first_difference(then, inner, places)):
                    return found
            if unplayed and twin.kind != "tool" and new.step.status == "finished":
                ran = f"the node {twin.node} runs {next(iter(unplayed.values())).name}"
                return Difference("route", ran, "it does not", new.number, name_of(stored))
    return held


def twins(
    played: StoredTurn, places: Mapping[str, Place]
) -> Iterator[tuple[StoredStep, StoredStep]]:
    """Each played step that stands for a stored one, after that one."""
    for step in played.visits:
        if (place := places.get(step.task_id)) and place.step:
            yield place.step, step


def _held_otherwise(
    stored: StoredTurn, played: StoredTurn, places: Mapping[str, Place]
) -> Iterator[Difference]:
    """The interrupt points that came or went. In a replay, nothing else stops without a trace."""
    for old, new in twins(played, places):
        is_held, pause = new.stop in ("held", "unknown"), f"a pause before {new.node}"
        if old.stop is None if is_held else old.stop == "held":
            texts = ("no pause there", pause) if is_held else (pause, "no pause there")
            yield Difference("pause", *texts, number_of(old, stored), name_of(stored))


def _difference(old: _Event, new: _Event, stored: StoredTurn, played: StoredTurn) -> Difference:
    number, name = min(old.number, new.number), name_of(stored)
    if any(event.step and event.step.kind == "guard" for event in (old, new)):
        found = _stop(played, number) if played.stop_reason else new
        if stored.stop_reason not in (None, played.stop_reason) and found.kind != "pause":
            return Difference("stop_reason", _stop(stored, number).text, found.text, number, name)
    kinds: tuple[Kind, ...] = ("error", "pause", "call", "route", "stop_reason")
    kind = next(kind for kind in kinds if kind in (old.kind, new.kind))
    return Difference(kind, old.text, new.text, number, name)


def _events(turn: StoredTurn, by_route: bool, *, whole: bool = False) -> Iterator[_Event]:
    number = 0
    for step in sorted(turn.visits, key=lambda step: (step.superstep, step.node)):
        if step.kind == "guard" and turn.stop_reason in BY_CHANCE and not whole:
            return
        number += step.kind == "model"
        at = max(number, 1)
        if step.kind != "input" and by_route:
            yield _Event("route", step.node, f"the node {step.node}", at, step)
        if step.kind == "model":
            yield from _replies(step, at)
        if step.pauses and step.kind != "tool":  # a tool's own pause goes with the tool
            asked = calls_asked_about(step.pauses[-1].question)
            about = " and ".join(call_text({"name": name, "args": args}) for name, args in asked)
            yield _Event(
                "pause", asked, f"a pause {f'for {about}' if about else f'in {step.node}'}", at
            )
        if _is_at_fault(step, whole):
            yield _Event("error", str(step.error).partition("(")[0], str(step.error), at)
    if turn.stop_reason and (whole or not is_open(turn)):
        stop = _stop(turn, max(number, 1))
        is_alike = not by_route and not turn.is_cut_short  # another agent only ever says "done"
        yield _Event("stop_reason", "done", stop.text, stop.number) if is_alike else stop


def _replies(step: StoredStep, number: int) -> Iterator[_Event]:
    for reply in step.made:
        if isinstance(reply, AIMessage):
            text = " and ".join(map(call_text, reply.tool_calls)) or f"the answer {reply.text!r}"
            yield _Event("call", sorted(calls_of(reply), key=_order), text, number)


def _order(call: tuple[str, Any]) -> str:
    return json.dumps(call, sort_keys=True, default=str)


def _stop(turn: StoredTurn, number: int) -> _Event:
    return _Event("stop_reason", turn.stop_reason, f"the turn ends as {turn.stop_reason}", number)


def _is_at_fault(step: StoredStep, is_played: bool) -> bool:
    """Whether the graph's own code failed. A stored model or tool that did is not played again."""
    is_own = is_played or step.kind not in ("model", "tool")
    has_failed = step.status == "failed" and not str(step.error).startswith(_NO_FAULT)
    return is_own and has_failed and not step.nested
