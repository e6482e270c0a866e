"""What a stored run consists of: turns, their steps, and the turns of the agents inside them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeGuard

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from glassloop.base.metadata_keys import DURATION, NOT_RUN, UNKNOWN

Kind = Literal["input", "model", "tool", "guard", "approval", "node", "update", "repair"]
"""An update came from `update_state`, or from the `Command` with which a run was resumed.
A repair closed the calls that an earlier turn left open."""

Status = Literal["finished", "paused", "failed", "waiting", "pending", "handed_off"]
"""Waiting: an interrupt point holds it back. Pending: it left no result, and may have begun.
Handed off: it left none either, and the graph around it went on, as on `Command.PARENT`."""

Stop = Literal["held", "own", "unknown"]
"""Held: by an agent's interrupt point. Own: a task paused or failed, or the turn went no further.
Unknown: the run was taken up again, after an interrupt point or a crash that left no trace."""


class Edit(NamedTuple):
    old: BaseMessage
    new: BaseMessage


@dataclass(frozen=True)
class Pause:
    question: Any
    """None for all but a step's last: LangGraph stores only that one."""
    is_answered: bool = False
    answer: Any = None


@dataclass(frozen=True)
class Step:
    """One run of a node, where each `Send` is one; or a change to the thread that no node made."""

    kind: Kind
    node: str
    """Empty if no node ran, or if it is not stored which one did."""
    started: datetime
    ended: datetime
    seconds: float | None = None
    """A tool call's own time, or else its superstep's. Never a wait for a person."""
    status: Status = "finished"
    superstep: int | None = None
    """The same for steps that ran side by side. None if this is no stored run of a node."""
    checkpoint_id: str = ""
    """The checkpoint that it started from. An update has one only if a `Command` made it."""
    task_id: str = ""
    writes: tuple[tuple[str, Any], ...] = ()
    """All that its task stored, by channel."""
    went_to: tuple[str, ...] = ()
    sent: Any = None
    """What a `Send` gave it, unless that was calls."""
    send_index: int | None = None
    """Which of its superstep's `Send`s that was."""
    calls: tuple[ToolCall, ...] = ()
    """Those that it was sent, with a person's edits."""
    messages: tuple[BaseMessage, ...] = ()
    """Those that it added to the thread, as it wrote them."""
    edits: tuple[Edit, ...] = ()
    removed: tuple[BaseMessage, ...] = ()
    pauses: tuple[Pause, ...] = ()
    """Its own. Those of a nested agent are on that agent's steps."""
    error: str | None = None
    """What it raised. A finished step was run again, or handed over to an error handler."""
    nested: tuple["StoredTurn", ...] = ()
    """The turns of the graphs that it ran: as a node, as a tool, or from its own code."""
    stop: Stop | None = None
    """Why the run stopped at its superstep, if it did."""

    @property
    def was_cancelled(self) -> bool:
        """By Ctrl-C, or by whoever had started the run."""
        return (self.error or "").startswith(("CancelledError(", "KeyboardInterrupt("))

    @property
    def update(self) -> dict[str, Any]:
        """What it wrote to the state's public keys, but for `messages`."""
        others = ((key, item) for key, item in self.writes if key != "messages")
        return {key: item for key, item in others if not key.startswith(("_", "branch:", "join:"))}

    @cached_property
    def made(self) -> tuple[BaseMessage, ...]:
        """Its messages, less those that it only handed on from the input or a nested agent."""
        if self.kind == "input":
            return ()
        inner = {mark(message) for turn in self.nested for message in turn.messages}
        return tuple(m for m in self.messages if not (inner and mark(m) in inner))

    @property
    def reply(self) -> BaseMessage | None:
        """The last message of a model among those that it made."""
        return next((message for message in reversed(self.made) if message.type == "ai"), None)


@dataclass(frozen=True)
class StoredTurn:
    """All that followed from one input to one graph, across pauses and resumes."""

    started: datetime
    ended: datetime
    steps: tuple[Step, ...]
    step_count: int = 0
    """As `max_steps` counts. For another's graph, the replies that it added to its thread."""
    stop_reason: str | None = None
    """None if the turn is unfinished. For another's graph, "done" if it ran to its end."""
    supersteps: int = 0
    """0 if they are unknown, because the thread was pruned."""
    is_ours: bool = False
    """A glassloop agent ran it."""
    name: str = ""
    """The agent's. A nested graph that has none goes by that of its tool or its node."""
    namespace: str = ""
    checkpoint_id: str = ""
    """Its first."""
    input: Any = None
    """As the graph was given it. None if that is not stored."""
    earlier: tuple[BaseMessage, ...] = ()
    """What the thread held before, if no stored turn wrote it."""

    @property
    def is_cut_short(self) -> bool:
        """It ended, but with no answer of its own accord."""
        return self.stop_reason not in (None, "done", "return_direct")

    @property
    def ending(self) -> str:
        """The stop reason, or why there is none."""
        is_left = any(step.status == "handed_off" for step in self.steps)
        return self.stop_reason or ("handed off" if is_left else "unfinished")

    @property
    def question(self) -> BaseMessage | None:
        """The user's last message in the input. A nested agent may be given a whole thread."""
        given = (m for step in self.steps if step.kind == "input" for m in step.messages[::-1])
        return next((message for message in given if message.type == "human"), None)

    @property
    def is_agent(self) -> bool:
        """A model replied in this graph itself, or would have."""
        return self.is_ours or any(step.kind == "model" for step in self.steps)

    @property
    def visits(self) -> list[Step]:
        """The route, from `START` on. Pruning, and `durability="exit"`, leave none."""
        return [step for step in self.steps if step.superstep is not None]

    @property
    def messages(self) -> list[BaseMessage]:
        """Those that this turn added, the question included, even if they were removed later."""
        return [message for step in self.steps for message in step.messages]

    @property
    def replies(self) -> list[AIMessage]:
        """Its own, without those of the agents inside it. The same goes for the next two."""
        return [m for step in self.steps for m in step.made if isinstance(m, AIMessage)]

    @property
    def results(self) -> list[ToolMessage]:
        """Those of the calls that ran."""
        return [m for step in self.steps for m in step.made if has_run(m)]

    @property
    def tokens(self) -> int:
        return sum(m.usage_metadata["total_tokens"] for m in self.replies if m.usage_metadata)

    @property
    def seconds(self) -> float | None:
        return seconds_in(self.visits)

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "StoredTurn"]]:
        """This turn and all that are nested in it, each after the names that lead there."""
        yield path, self
        for step in self.steps:
            for turn in step.nested:
                yield from turn.walk((*path, turn.name))


def by_agent(turns: Iterable[StoredTurn]) -> dict[str, list[StoredTurn]]:
    """Those of the turns that are an agent's, by its name."""
    found: dict[str, list[StoredTurn]] = {}
    for turn in turns:
        if turn.is_agent:
            found.setdefault(turn.name, []).append(turn)
    return found


def seconds_in(visits: Iterable[Step]) -> float | None:
    """The time that steps took, where those of one superstep ran side by side."""
    timed = (visit for visit in visits if visit.seconds is not None)
    supersteps = groupby(timed, lambda visit: visit.checkpoint_id)
    longest = [max(visit.seconds or 0 for visit in together) for _, together in supersteps]
    return sum(longest) if longest else None


def has_run(message: BaseMessage) -> TypeGuard[ToolMessage]:
    """Whether this is a tool's result, and no stand-in for a call that left none."""
    stands_in = {NOT_RUN, UNKNOWN} & message.response_metadata.keys()
    was_timed = DURATION in message.response_metadata and NOT_RUN not in stands_in
    return isinstance(message, ToolMessage) and (was_timed or not stands_in)


def has_failed(message: BaseMessage) -> TypeGuard[ToolMessage]:
    return has_run(message) and message.status == "error"


def mark(message: BaseMessage) -> tuple[str, str, str]:
    """What tells a message from others before it has an id, which may come after it is stored."""
    calls = message.tool_calls if isinstance(message, AIMessage) else ""
    return message.type, str(message.content), str(getattr(message, "tool_call_id", calls))
