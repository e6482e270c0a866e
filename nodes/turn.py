"""The books of one turn: what it has spent, and what its latest step came to."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from langchain_core.messages import ToolCall, ToolMessage

from glassloop.base.messages import StandIn, last_round
from glassloop.base.metadata_keys import DURATION
from glassloop.base.repeats import add_round, fingerprint
from glassloop.nodes.limits import Spent

T = TypeVar("T")

TURN = "_turn"


@dataclass(frozen=True)
class Replied:
    """The model was called."""

    calls: bool
    outcome: str | None = None
    """How the turn ends once no call is open, if the reply decides that."""
    room: int | None = None
    """How many of its calls `max_tool_calls` lets run."""
    blocked: str | None = None
    """The limit that lets none of them run."""


@dataclass(frozen=True)
class AtLimit:
    """The model was not called, and the guard has yet to deal with that."""

    reason: str


@dataclass(frozen=True)
class Ended:
    """The model was not called, because the turn is over."""

    outcome: str
    by_guard: bool = False
    """Then it is over for good: no route leads back into the loop."""


@dataclass(frozen=True)
class Turn:
    """Kept in the state as a plain dict, so it survives a resume. New input starts an empty one."""

    spent: Spent = field(default_factory=Spent)
    last: Replied | AtLimit | Ended | None = None
    correction: str | None = None
    """Why the model must be asked again for its structured result."""
    retries: int = 0
    ready: Sequence[ToolMessage] = ()
    """Results that are settled without running their calls. The tools node delivers them."""
    approved: Sequence[str] = ()
    """The calls that a person has let through, each as its id and a digest of the rest."""
    held: Sequence[Any] = ()
    """Commands of tools that lead elsewhere, and wait for the other calls of their round."""
    granted: Mapping[str, float] = field(default_factory=dict)
    """What a person has added to each limit."""
    recent: Sequence[int] = ()
    streaks: Sequence[int] = ()
    """With `recent`, what it takes to notice repeats."""
    clock: float = 0
    """When `spent.seconds` was last brought up to date."""
    visit: Sequence[Any] = ()
    """On a plain `StateGraph`: where the agent node last ran, to tell one turn from the next."""

    @classmethod
    def of(cls, state: Any) -> "Turn":
        return cls.load(value(state, TURN) or {})

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> "Turn":
        """With `dump`, the only code that knows the stored keys. It ignores unknown ones."""
        get = stored.get
        last: Replied | AtLimit | Ended | None = None
        if get("limit"):
            last = AtLimit(stored["limit"])
        elif get("replied") and not get("stopped"):
            last = Replied(get("replied") == "calls", get("outcome"), get("room"), get("blocked"))
        elif get("outcome"):
            last = Ended(stored["outcome"], by_guard=get("stopped", False))
        spent = Spent(get("steps", 0), get("tool_calls", 0), get("tokens", 0), get("seconds", 0))
        return cls(spent, last, **{key: stored[key] for key in _AS_THEY_ARE if key in stored})

    def dump(self) -> dict[str, Any]:
        """Every checkpoint holds this, so what is empty is left out."""
        spent = dict(list(vars(self.spent).items())[:4])
        stored = {"tokens": spent.pop("total_tokens"), **spent}
        stored |= {key: getattr(self, key) for key in _AS_THEY_ARE}
        match self.last:
            case Replied(calls, outcome, room, blocked):
                stored.update(replied="calls" if calls else "text", outcome=outcome)
                stored.update(room=room, blocked=blocked)
            case AtLimit(reason):
                stored.update(limit=reason)
            case Ended(outcome, by_guard):
                stored.update(outcome=outcome, stopped=by_guard)
        return {key: item for key, item in stored.items() if item or (key, item) == ("room", 0)}

    @property
    def outcome(self) -> str | None:
        return self.last.outcome if isinstance(self.last, Replied | Ended) else None

    @property
    def blocked(self) -> str | None:
        return self.last.blocked if isinstance(self.last, Replied) else None

    @property
    def is_stopped(self) -> bool:
        return isinstance(self.last, Ended) and self.last.by_guard

    def round_in(self, messages: Sequence[Any]) -> tuple[list[ToolCall], list[ToolMessage]]:
        """The calls and results since the latest reply, those that a hook added included."""
        if isinstance(self.last, Replied) and (
            self.last.calls or (messages and isinstance(messages[-1], ToolMessage))
        ):
            return last_round(messages, skip_text=True)
        return [], []

    def after_round(
        self, calls: list[ToolCall], results: list[ToolMessage], repeatable: Collection[str]
    ) -> "Turn":
        """The books with the tools' round entered, and nothing left of the step before it."""
        recent, streaks = self.recent, self.streaks
        if any(call["name"] in repeatable for call in calls):
            recent = streaks = ()
        elif calls:
            recent, streaks = add_round([*recent], [*streaks], fingerprint(calls, results))
        return replace(
            self,
            spent=self.spent.plus(tool_calls=len(calls)),
            last=None,
            correction=None if results else self.correction,  # a result has carried it
            ready=(),
            approved=(),
            held=(),
            recent=recent,
            streaks=streaks,
        )

    def timed(self, run_started: float, results: Sequence[ToolMessage] = ()) -> "Turn":
        """With the time since the last count. The pause before a resumed run is left out."""
        now = time.time()
        in_tools = max((r.response_metadata.get(DURATION, 0) for r in results), default=0)
        seconds = max(now - max(self.clock, run_started), in_tools)
        return replace(self, spent=self.spent.plus(seconds=seconds), clock=now)

    def stand_in(self, otherwise: StandIn) -> StandIn:
        """The result for a call that will not run: the one that is ready, if there is one."""
        ready = {result.tool_call_id: result for result in self.ready}
        return lambda call: ready.get(call["id"]) or otherwise(call)


_AS_THEY_ARE = [name for name in Turn.__annotations__ if name not in ("spent", "last")]


def value(state: Any, key: str, default: Any = None) -> Any:
    """A key of a state, which may be a mapping, a pydantic model or a dataclass."""
    return state.get(key, default) if isinstance(state, Mapping) else getattr(state, key, default)


def hold(commands: Sequence[Any]) -> dict[str, Any]:
    """The write that adds to `Turn.held`. Parallel calls can each make one."""
    return {TURN: {"hold": list(commands)}}


def booked(stored: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """The reducer of the books: a write takes their place, unless it comes from `hold`."""
    if "hold" in written:
        return {**stored, "held": [*stored.get("held", ()), *written["hold"]]}
    return written


def latest(_: T, new: T) -> T:
    """The reducer of a turn's other keys. Unlike a plain key, it takes two writes at once."""
    return new
