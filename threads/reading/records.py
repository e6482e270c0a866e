"""What a stored run consists of: turns, their steps, and the turns of the agents inside them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.graph import END

from glassloop.base.metadata_keys import NOTICE
from glassloop.base.usage import Usage
from glassloop.threads.reading.answers import final_answer, is_question
from glassloop.threads.reading.calls import Pause, StoredCall, has_run

StepKind = Literal[
    "input", "steer", "model", "tool", "guard", "approval", "node", "update", "repair"
]
"""A steering step added a message that a person sent into the turn.
An update came from `update_state`, or from the `Command` with which a run was resumed.
A repair closed the calls that an earlier turn left open."""

StepStatus = Literal["finished", "paused", "held", "closed", "failed", "pending", "handed_off"]
"""Paused: it waits for a person's answer. Held: an interrupt point keeps it from starting.
Closed: it was one of those two, until a later message ended its turn.
Pending: it left no result, and may have begun.
Handed off: it left none either, and the graph around it went on, as on `Command.PARENT`."""

TurnStatus = Literal[
    "finished", "paused", "closed", "crashed", "cancelled", "handed off", "unfinished"
]
"""Unfinished: it still runs, or its process died."""

Stop = Literal["held", "own", "edited", "unknown"]
"""Held: by an agent's interrupt point. Own: by a pause, an error or a fork, or it went no further.
Edited: `update_state` ended the superstep, and the steps in it that had not finished are gone.
Unknown: the run was taken up again, after an interrupt point or a crash that left no trace."""

_TURN_STATUS: dict[StepStatus, TurnStatus] = {
    "paused": "paused",
    "held": "paused",
    "failed": "crashed",
    "closed": "closed",
    "handed_off": "handed off",
}
"""What an unfinished step makes of its turn. The first that applies counts."""


class Edit(NamedTuple):
    old: BaseMessage
    new: BaseMessage


@dataclass(frozen=True)
class StoredStep:
    """One run of a node, where each `Send` is one; or a change to the thread that no node made."""

    kind: StepKind
    node: str
    """Empty if no node ran, or if it is not stored which one did."""
    started: datetime
    ended: datetime
    seconds: float | None = None
    """Never a wait for a person."""
    status: StepStatus = "finished"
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
    branch: str = ""
    """If its node ran several times side by side: what sets this run's input apart."""
    calls: tuple[StoredCall, ...] = ()
    """Those that it was to run, or that it gave a result to."""
    messages: tuple[BaseMessage, ...] = ()
    """Those that it added to the thread, as it wrote them."""
    edits: tuple[Edit, ...] = ()
    removed: tuple[BaseMessage, ...] = ()
    pauses: tuple[Pause, ...] = ()
    """Its own. Those of a nested agent are on that agent's steps."""
    error: str | None = None
    """What it raised. A finished step was run again, or handed over to an error handler."""
    refusal: str | None = None
    """Why it refused a malformed answer, and kept waiting."""
    nested: tuple["StoredTurn", ...] = ()
    """The turns of the graphs that it ran: as a node, as a tool, or from its own code."""
    usages: tuple[Usage, ...] = ()
    """One for each of its model calls, without those of the agents inside it.
    Among steps that ran side by side, only the sum is exact."""
    shares_time: bool = False
    """Its own time is not stored, and `seconds` is that of the slowest step beside it."""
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

    @property
    def returned(self) -> Any:
        """What the function of an `@entrypoint` gave back."""
        return dict(self.writes).get(END)

    @cached_property
    def made(self) -> tuple[BaseMessage, ...]:
        """Its messages, less those that it only handed on from the input or a nested agent."""
        if self.kind == "input":
            return ()
        inner = {content_key(message) for turn in self.nested for message in turn.messages}
        return tuple(m for m in self.messages if not (inner and content_key(m) in inner))

    @property
    def reply(self) -> AIMessage | None:
        """The last `AIMessage` among those that it made."""
        return next((m for m in reversed(self.made) if isinstance(m, AIMessage)), None)

    @property
    def models_reply(self) -> AIMessage | None:
        """That reply, unless it is a notice that glassloop wrote."""
        return None if self.reply and NOTICE in self.reply.response_metadata else self.reply

    def walk(self) -> Iterator["StoredStep"]:
        """This step, and all that ran inside it."""
        yield self
        for turn in self.nested:
            yield from turn.all_steps()


@dataclass(frozen=True)
class StoredTurn:
    """All that followed from one input to one graph, across pauses and resumes."""

    started: datetime
    ended: datetime
    steps: tuple[StoredStep, ...]
    step_count: int = 0
    """As `max_steps` counts. For another's graph, the replies that it added to its thread."""
    stop_reason: str | None = None
    """None if the turn is unfinished. "done" also if it ran to its end and gave no reason."""
    supersteps: int = 0
    """0 if they are unknown, because the thread was pruned."""
    is_ours: bool = False
    """A glassloop agent ran it, or a loop on `AgentState` that counts its own steps."""
    name: str = ""
    """The agent's. A nested graph that has none goes by that of its tool or its node."""
    namespace: str = ""
    checkpoint_id: str = ""
    """Its first."""
    input: Any = None
    """As the graph was given it. None if that is not stored."""
    earlier: tuple[BaseMessage, ...] = ()
    """What the thread held before, if no stored turn wrote it."""
    is_latest: bool = True
    """No later input has followed it, so it can go on if it is unfinished."""

    @property
    def stopped_at(self) -> StoredStep | None:
        """The step that paused, failed or handed off, and kept the turn from its end."""
        steps = (step for status in _TURN_STATUS for step in self.steps if step.status == status)
        return min(steps, key=lambda step: step.was_cancelled, default=None)

    @property
    def status(self) -> TurnStatus:
        if step := self.stopped_at:
            is_cancelled = step.status == "failed" and step.was_cancelled
            return "cancelled" if is_cancelled else _TURN_STATUS[step.status]
        return "finished" if self.stop_reason else "unfinished"

    @property
    def is_cut_short(self) -> bool:
        """It ended, but with no answer of its own accord."""
        return self.stop_reason not in (None, "done", "return_direct")

    @property
    def ending(self) -> str:
        """The stop reason, or why there is none."""
        return self.stop_reason or self.status

    @property
    def question(self) -> BaseMessage | None:
        """The user's last message in the input. A nested agent may be given a whole thread."""
        given = (m for step in self.steps if step.kind == "input" for m in step.messages[::-1])
        return next(filter(is_question, given), None)

    @property
    def answer(self) -> str:
        """As `final_answer` gave it when the run ended, before any later `update_state`."""
        state: dict[str, Any] = {}
        thread: dict[Any, BaseMessage] = {}
        for step in self.visits or self.steps:
            if isinstance(step.returned, str):
                return step.returned
            state |= step.update
            thread |= {message.id or id(message): message for message in step.messages}
            thread |= {new.id: new for _, new in step.edits if new.id in thread}
            for message in step.removed:
                thread.pop(message.id or id(message), None)
        ending = {"stop_reason": self.stop_reason, "step_count": self.step_count}
        return final_answer({**state, **ending, "messages": list(thread.values())})

    @property
    def is_agent(self) -> bool:
        """A model replied in this graph itself, or would have."""
        return self.is_ours or any(step.kind == "model" for step in self.steps)

    @property
    def visits(self) -> list[StoredStep]:
        """The route, from `START` on. Pruning, and `durability="exit"`, leave none."""
        return [step for step in self.steps if step.superstep is not None]

    @property
    def messages(self) -> list[BaseMessage]:
        """Those that this turn added, the question included, even if they were removed later."""
        return [message for step in self.steps for message in step.messages]

    @property
    def replies(self) -> list[AIMessage]:
        """Its own, without those of the agents inside it. The same goes for the next three."""
        return [m for step in self.steps for m in step.made if isinstance(m, AIMessage)]

    @property
    def results(self) -> list[ToolMessage]:
        """Those of the calls that ran."""
        return [m for step in self.steps for m in step.made if has_run(m)]

    @property
    def usages(self) -> list[Usage]:
        return [usage for step in self.steps for usage in step.usages]

    @property
    def tokens(self) -> int:
        return sum(usage.total_tokens for usage in self.usages)

    @property
    def seconds(self) -> float | None:
        """By the clock, from the input to the end of its last step. Pauses are part of it."""
        if not any(step.kind == "input" for step in self.visits):
            return None
        return (max(step.ended for step in self.visits) - self.started).total_seconds()

    @property
    def was_resumed(self) -> bool:
        """Whether `seconds` holds a time in which the run stood still."""
        last = self.visits[-1].superstep if self.visits else None
        return any(
            step.stop and (self.stop_reason or step.superstep != last) for step in self.visits
        )

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "StoredTurn"]]:
        """This turn and all that are nested in it, each after the names that lead there."""
        yield path, self
        for step in self.steps:
            for turn in step.nested:
                yield from turn.walk((*path, turn.name))

    def all_steps(self) -> Iterator[StoredStep]:
        """Its steps, each followed by all that ran inside it."""
        return (inner for step in self.steps for inner in step.walk())


def by_agent(turns: Iterable[StoredTurn]) -> dict[str, list[StoredTurn]]:
    """Those of the turns that are an agent's, by its name."""
    found: dict[str, list[StoredTurn]] = {}
    for turn in turns:
        if turn.is_agent:
            found.setdefault(turn.name, []).append(turn)
    return found


def content_key(message: BaseMessage) -> tuple[str, str, str]:
    """What tells a message from others before it has an id, which may come after it is stored."""
    calls = message.tool_calls if isinstance(message, AIMessage) else ""
    return message.type, str(message.content), str(getattr(message, "tool_call_id", calls))
