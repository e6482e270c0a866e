"""Where a played turn parts from the stored one."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from glassloop.base.metadata_keys import NOTICE
from glassloop.base.text import one_line
from glassloop.experiments.replay.places import Kind, Mismatch, Place, without_ids
from glassloop.threads.reading import StoredStep, StoredTurn, call_text

BY_CHANCE = ("max_seconds", "budget", "cancelled", "recursion_limit")
"""Stop reasons that depend on the clock or on the caller, which a replay does not bring back."""

_NO_PAUSE = "no pause there"
_CUT_OFF = ("CancelledError(", "KeyboardInterrupt(", "ParentCommand(", "Halt(", "Barred(")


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


def is_open(turn: StoredTurn) -> bool:
    """Whether a turn says nothing of how the graph would have ended it."""
    return turn.status != "finished" or turn.stop_reason in BY_CHANCE


def call_key(call: Mapping[str, Any]) -> str:
    """The same for calls that differ only in their ids. As text, NaN is equal to itself."""
    return json.dumps([call["name"], call["args"]], sort_keys=True, default=str)


def keys_of(calls: Iterable[Mapping[str, Any]]) -> list[str]:
    return sorted(map(call_key, calls))


def in_words(calls: Iterable[Mapping[str, Any]]) -> str:
    return " and ".join(f"the call {call_text(call)}" for call in calls)


class Comparison:
    def __init__(
        self,
        stored: StoredTurn,
        played: StoredTurn,
        places: Mapping[str, Place],
        answers: bool,
        keys: Collection[str],
    ) -> None:
        """`places` are by the ids of the played tasks. `answers`: whether their words count.

        `keys` are those of the state whose writes are compared.
        """
        self._keys = keys
        self._stored, self._played, self._places, self._answers = stored, played, places, answers
        self._by_route = stored.is_ours == played.is_ours  # Another agent's nodes are not ours.
        self._step = 0
        steps = _in_order(stored)
        if stored.stop_reason in BY_CHANCE:  # Today, no guard need come after the last reply.
            last = max(
                (i for i, s in enumerate(steps) if s.models_reply and s.kind == "model"), default=0
            )
            steps[last:] = takewhile(lambda step: step.kind != "guard", steps[last:])
        self._ahead = [step for step in steps if self._by_route or step.reply or _pause_of(step)]
        """The stored steps that the played turn has yet to come to."""

    def first_difference(self) -> Difference | None:
        """As far as both turns went."""
        for new in _in_order(self._played):
            place = self._places.get(new.task_id)  # A task that never started has none.
            old = (
                place.step if place else next((s for s in self._ahead if s.node == new.node), None)
            )
            if not (old or self._ahead) and is_open(self._stored):
                return None
            self._step += new.kind == "model"
            if mismatch := self._in_route(old, new):
                return self._located(mismatch)
            if old and place and not place.is_spared and (inner := self._inside(old, new)):
                return inner
            if mismatch := next(self._in_step(old, new, place), None):
                return self._located(mismatch)
        return self._located(mismatch) if (mismatch := self._in_ending()) else None

    def _in_route(self, old: StoredStep | None, new: StoredStep) -> Mismatch | None:
        if old and any(step is old for step in self._ahead):
            if is_due := old.superstep == self._ahead[0].superstep:
                self._ahead = [step for step in self._ahead if step is not old]
        elif new.kind == "guard":
            is_due = bool(old) and not self._ahead
        else:  # Another agent's node may have no counterpart, but no call skips its approval.
            skips = new.kind == "tool" and any(map(_pause_of, self._ahead[:1]))
            is_due = not (self._by_route or skips)
        if is_due:
            return None
        is_ending = new.kind == "guard" and self._played.stop_reason and not new.pauses
        return self._instead(_ends(self._played) if is_ending else f"the node {new.node}", new)

    def _instead(self, found: str, new: StoredStep | None = None) -> Mismatch:
        """Today's graph does something else in the place of the next stored step."""
        due, stored = next(iter(self._ahead), None), self._stored
        by_guard = any(step and step.kind == "guard" for step in (due, new))
        if stored.stop_reason not in (None, self._played.stop_reason) and (
            by_guard or not (due and new)
        ):
            return Mismatch("stop_reason", _ends(stored), found)
        if due and not self._by_route and (pause := _pause_of(due)):
            return Mismatch("pause", pause, found)
        return Mismatch("route", f"the node {due.node}" if due else _ends(stored), found)

    def _in_step(
        self, old: StoredStep | None, new: StoredStep, place: Place | None
    ) -> Iterator[Mismatch]:
        # In a replay, nothing but an interrupt point stops a run without a trace.
        is_held, hold = new.stop in ("held", "unknown"), f"a pause before {new.node}"
        if old and is_held and old.stop is None:
            yield Mismatch("pause", _NO_PAUSE, hold)
        if old and not is_held and old.stop == "held":
            yield Mismatch("pause", hold, _NO_PAUSE)
        if place and place.is_spared:
            return
        if place and place.mismatch:
            yield place.mismatch
        is_at_end = (old and old.status != "finished") or (
            is_open(self._stored) and not self._ahead
        )
        if place and place.lacks_reply and not is_at_end:
            yield self._instead("a call of the model")
        if _came_to_its_end(new) and (not old or _came_to_its_end(old)):
            yield from _in_outcome(old, new)
        if old and old.status == new.status == "finished" and new.kind != "tool":
            for key in sorted(self._keys):
                if without_ids(old.update.get(key, ...)) != without_ids(new.update.get(key, ...)):
                    yield Mismatch("state", _write_of(old, key), _write_of(new, key))

    def _inside(self, old: StoredStep, new: StoredStep) -> Difference | None:
        unplayed = {id(turn): turn for turn in old.nested}
        for inner in new.nested:
            places = [self._places[s.task_id] for s in inner.visits if s.task_id in self._places]
            if places and (then := unplayed.pop(id(places[0].turn), None)):
                comparison = Comparison(then, inner, self._places, self._answers, self._keys)
                if found := comparison.first_difference():
                    return found
            elif old.status == "finished" and any(place.lacks_reply for place in places):
                return self._located(Mismatch("route", "no such run", f"a run of {inner.name}"))
        if unplayed and old.kind != "tool" and new.status == "finished":
            ran = f"the node {old.node} runs {next(iter(unplayed.values())).name}"
            return self._located(Mismatch("route", ran, "it does not"))
        return None

    def _in_ending(self) -> Mismatch | None:
        stored, played = self._stored, self._played
        if played.status != "finished" or (is_open(stored) and is_open(played)):
            return None
        if self._ahead:
            return self._instead(_ends(played))
        if is_open(stored):
            return None
        is_alike = not (self._by_route or stored.is_cut_short or played.is_cut_short)
        if stored.stop_reason != played.stop_reason and not is_alike:  # Another only says "done".
            return Mismatch("stop_reason", _ends(stored), _ends(played))
        by_us = any(NOTICE in reply.response_metadata for reply in stored.replies[-1:])
        is_comparable = self._answers and stored.stop_reason == played.stop_reason and not by_us
        if is_comparable and stored.answer != played.answer:
            return Mismatch.in_text("answer", "the answer", stored.answer, played.answer)
        return None

    def _located(self, mismatch: Mismatch) -> Difference:
        name = self._stored.name if self._stored.namespace else ""
        return Difference(*mismatch, max(self._step, 1), name)


def _in_outcome(old: StoredStep | None, new: StoredStep) -> Iterator[Mismatch]:
    if _error_type(new) not in ("", _error_type(old)):
        yield Mismatch("error", _reply_of(old) or f"the node {new.node}", str(new.error))
    if old and old.status == "failed":
        # A model or a tool that failed is not played again.
        if _error_type(old) and not _error_type(new) and old.kind not in ("model", "tool"):
            yield Mismatch("error", str(old.error), "no error")
        return
    calls = [keys_of(step.reply.tool_calls) for step in (old, new) if step and step.reply]
    if calls[1:] and calls[0] != calls[1]:
        yield Mismatch("call", _reply_of(old), _reply_of(new))
    if _pause_key(old) != _pause_key(new):
        yield Mismatch("pause", _pause_of(old) or _NO_PAUSE, _pause_of(new) or _NO_PAUSE)


def _in_order(turn: StoredTurn) -> list[StoredStep]:
    steps = (step for step in turn.visits if step.kind != "input")
    return sorted(steps, key=lambda step: (step.superstep, step.node))


def _ends(turn: StoredTurn) -> str:
    return f"the turn ends as {turn.ending}"


def _write_of(step: StoredStep, key: str) -> str:
    what = f"{key}={step.update[key]!r}" if key in step.update else f"no {key}"
    return f"the node {step.node} writes {what}"


def _reply_of(step: StoredStep | None) -> str:
    if not (step and step.reply):
        return ""
    return in_words(step.reply.tool_calls) or f"the answer {step.reply.text!r}"


def _pause_of(step: StoredStep | None) -> str:
    """A tool's own pause goes with the tool, which is not run."""
    if not (step and step.pauses) or step.kind == "tool":
        return ""
    calls = step.pauses[-1].calls
    return f"a pause for {in_words(calls)}" if calls else f"a pause in {step.node}"


def _pause_key(step: StoredStep | None) -> list[str] | None:
    return keys_of(step.pauses[-1].calls) if step and _pause_of(step) else None


def _came_to_its_end(step: StoredStep) -> bool:
    """With a result, a question or an error: it was neither held back nor cut off."""
    if step.status == "failed":
        return not str(step.error).startswith(_CUT_OFF)
    return step.status == "finished" or any(not pause.is_answered for pause in step.pauses)


def _error_type(step: StoredStep | None) -> str:
    """Of a step that failed by a fault of its own, and not by that of a graph inside it."""
    has_failed = step and step.status == "failed" and not step.nested
    return str(step.error).partition("(")[0] if step and has_failed else ""
