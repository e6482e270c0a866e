"""Where a turn stands: how many steps it has taken, and what the latest came to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langchain_core.messages import ToolCall, ToolMessage

from glassloop.base.failures import outcome_unknown
from glassloop.base.frozen import replace
from glassloop.base.messages import last_round
from glassloop.base.metadata_keys import DURATION, NOT_RUN
from glassloop.base.repeats import add_round, fingerprint
from glassloop.base.tally import COUNT, TOTALS, TURN, with_count

T = TypeVar("T")

NEW = "new"
"""In a write to `TURN`: nothing that is stored carries over."""


@dataclass(frozen=True)
class Replied:
    """The model was called."""

    calls: bool
    outcome: str | None = None
    """How the turn ends once no call is open, if the reply decides that."""
    calls_allowed: int | None = None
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
    """Kept in the state as a plain dict, so it survives a resume. New input starts an empty one.

    The same dict has the meter's totals: see base/tally.py.
    """

    steps: int = 0
    tool_calls: int = 0
    last: Replied | AtLimit | Ended | None = None
    correction: str | None = None
    """Why the model must be asked again for its structured result."""
    retries: int = 0
    ready: Sequence[ToolMessage] = ()
    """Results that are settled without running their calls. The tools node delivers them."""
    approved: Sequence[Any] = ()
    """What is settled about the calls of this round: see `Record` in tools/decisions.py."""
    cut_off: Sequence[str] = ()
    """The ids of this round's calls that may have run before a crash and an `update_state`."""
    held: Sequence[Any] = ()
    """Commands of tools that lead elsewhere, and wait for the other calls of their round."""
    granted: Mapping[str, float] = field(default_factory=dict)
    """What a person has added to each limit."""
    recent: Sequence[int] = ()
    streaks: Sequence[int] = ()
    """With `recent`, what it takes to notice repeats."""
    visit: Sequence[Any] = ()
    clock: float = 0
    """On a plain `StateGraph`: where and when the agent node last ran."""
    after_review: Sequence[Any] = ()
    """While the nodes after the agent look at the guard's answer: the routes to take then."""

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
        return replace(_NEW_TURN, last=last, **{k: stored[k] for k in stored if k in _AS_THEY_ARE})

    def dump(self) -> dict[str, Any]:
        """Every checkpoint holds this, so what is empty is left out."""
        stored = {key: getattr(self, key) for key in _AS_THEY_ARE}
        match self.last:
            case Replied(calls, outcome, calls_allowed, blocked):
                stored.update(replied="calls" if calls else "text", outcome=outcome)
                stored.update(room=calls_allowed, blocked=blocked)
            case AtLimit(reason):
                stored.update(limit=reason)
            case Ended(outcome, by_guard):
                stored.update(outcome=outcome, stopped=by_guard)
        return {key: item for key, item in stored.items() if item or (key, item) in _ZEROS}

    @property
    def outcome(self) -> str | None:
        return self.last.outcome if isinstance(self.last, Replied | Ended) else None

    @property
    def blocked(self) -> str | None:
        return self.last.blocked if isinstance(self.last, Replied) else None

    @property
    def was_cut_short(self) -> bool:
        """A limit ended the model's reply while it was being written."""
        return bool(self.blocked) and self.blocked == self.outcome

    @property
    def lacks_reply(self) -> bool:
        """Whether the nodes after the agent have nothing to look at."""
        return isinstance(self.last, AtLimit | Ended) and not self.after_review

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
        """The turn with the tools' round counted, and nothing left of the step before it."""
        recent, streaks = self.recent, self.streaks
        if any(call["name"] in repeatable for call in calls):
            recent = streaks = ()
        elif calls:
            recent, streaks = add_round([*recent], [*streaks], fingerprint(calls, results))
        return replace(
            self,
            tool_calls=self.tool_calls + len(calls),
            last=None,
            correction=None if results else self.correction,  # a result has carried it
            ready=(),
            approved=(),
            cut_off=(),
            held=(),
            recent=recent,
            streaks=streaks,
        )

    def truthful(self, result: ToolMessage) -> ToolMessage:
        """The result, unless it says "not run" of a call that may have."""
        if NOT_RUN in result.response_metadata and result.tool_call_id in self.cut_off:
            return outcome_unknown({"id": result.tool_call_id, "name": result.name})
        return result


_NEW_TURN = Turn()
_AS_THEY_ARE = dict.fromkeys(name for name in Turn.__annotations__ if name != "last")
_ZEROS = [("steps", 0), ("room", 0)]


def seconds_of_round(results: Sequence[ToolMessage]) -> float:
    """Its calls ran side by side, so those of the slowest."""
    return float(max((result.response_metadata.get(DURATION, 0) for result in results), default=0))


def value(state: Any, key: str, default: Any = None) -> Any:
    """A key of a state, which may be a mapping, a pydantic model or a dataclass."""
    is_mapping = isinstance(state, (dict, Mapping))  # the first is much quicker to tell
    return state.get(key, default) if is_mapping else getattr(state, key, default)


def hold(commands: Sequence[Any]) -> dict[str, Any]:
    """The write that adds to `Turn.held`. Parallel calls can each make one."""
    return {TURN: {"hold": list(commands)}}


def used(call_ids: Sequence[str | None]) -> dict[str, Any]:
    """The write that takes these calls out of `Turn.approved` and `Turn.cut_off`."""
    return {TURN: {"used": list(call_ids)}}


def merge_turn(stored: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """The reducer of `TURN`. A `Turn` takes the place of the last, and the meter's totals stay.

    What `hold` and the meter write is added, and an empty write starts a new turn.
    """
    if "hold" in written:
        return {**stored, "held": [*stored.get("held", ()), *written["hold"]]}
    if "used" in written:
        return _without_calls(stored, written["used"])
    if not written or NEW in written:
        stored = {}
    if turn := {key: item for key, item in written.items() if key not in (COUNT, NEW)}:
        stored = {key: stored[key] for key in TOTALS if key in stored} | turn
    return with_count(stored, written[COUNT]) if COUNT in written else stored


def _without_calls(stored: dict[str, Any], ids: Collection[str]) -> dict[str, Any]:
    def id_of(record: Any) -> Any:  # before release 0.3 it was text: the id and a fingerprint
        return record.rpartition(" ")[0] if isinstance(record, str) else record["id"]

    rest = {
        "approved": [record for record in stored.get("approved", ()) if id_of(record) not in ids],
        "cut_off": [id for id in stored.get("cut_off", ()) if id not in ids],
    }
    return {key: item for key, item in (stored | rest).items() if item or key not in rest}


def latest(_: T, new: T) -> T:
    """The reducer of a turn's other keys. Unlike a plain key, it takes two writes at once."""
    return new
