"""From a thread's checkpoints to its turns and steps, with each nested run in its place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from itertools import zip_longest

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import START

from glassloop.base.metadata_keys import DURATION
from glassloop.base.upstream import stored_tasks
from glassloop.base.upstream.stored_tasks import Caller, StoredTask
from glassloop.nodes.state import TURN
from glassloop.threads.reading.branches import (
    Branch,
    changes,
    message_writes,
    time_of,
    whole_copy,
)
from glassloop.threads.reading.ledger import Ledger
from glassloop.threads.reading.records import (
    Kind,
    Pause,
    Status,
    Step,
    Stop,
    StoredTurn,
    has_failed,
)
from glassloop.threads.recovery import progress

Nested = Mapping[Caller, list[StoredTurn]]
"""The turns that the tasks of one graph ran."""

_MODEL_NODES = ("agent", "model")
_KINDS: dict[str, Kind] = {"ai": "model", "tool": "tool"}


def turns_of(branches: Mapping[str, Branch]) -> list[StoredTurn]:
    """The turns of the thread's own graph. The innermost graphs are read first."""
    nested: dict[str, dict[Caller, list[StoredTurn]]] = defaultdict(lambda: defaultdict(list))
    for namespace in sorted(filter(None, branches), key=stored_tasks.depth, reverse=True):
        for first, turn in _Reader(nested[namespace]).turns(branches[namespace]):
            caller = stored_tasks.caller_of(first)
            nested[caller.namespace][caller].append(turn)
    return [turn for _, turn in _Reader(nested[""]).turns(branches[""])]


class _Reader:
    """Reads one branch from its start, since what is new in a step depends on all before it."""

    def __init__(self, nested: Nested) -> None:
        self._nested = nested
        self._ledger = Ledger()
        self._entered: dict[str, set[str]] = defaultdict(set)
        """The tasks whose writes the ledger has, by the checkpoint that they are stored on."""
        self._name = ""

    def turns(self, branch: Branch) -> Iterator[tuple[CheckpointTuple, StoredTurn]]:
        """Each turn, after its first checkpoint."""
        starts = [i for i, one in enumerate(branch) if not i or _starts_turn(branch[i - 1], one)]
        seed: tuple[BaseMessage, ...] = ()
        for start, end in zip(starts, [*starts[1:], len(branch)], strict=True):
            turn = self._turn(branch[start - 1] if start else None, branch[start:end])
            if not start and branch[end:] and _is_seed(branch[:end]):
                seed = tuple(turn.messages)
            elif turn.steps or turn.supersteps:
                yield branch[start], replace(turn, earlier=seed) if seed else turn
                seed = ()

    def _turn(self, before: CheckpointTuple | None, own: Branch) -> StoredTurn:
        first, last = own[0], own[-1].checkpoint
        self._name = stored_tasks.agent_name(first)
        steps = self._steps(before, own)
        supersteps, earlier = _supersteps(before, own), tuple[BaseMessage, ...]()
        is_merged = not before and first.metadata.get("source") != "input"  # as pruning does
        if is_merged and steps and steps[0].kind == "input" and (earlier := steps[0].messages[:-1]):
            steps[0], supersteps = replace(steps[0], messages=steps[0].messages[-1:]), 0

        books = before.checkpoint["channel_versions"].get(TURN) if before else None
        if is_ours := last["channel_versions"].get(TURN) != books:
            step_count = last["channel_values"].get("step_count", 0)
            stop_reason = last["channel_values"].get("stop_reason")
        else:
            added = (m for step in steps if step.kind != "input" for m in step.messages)
            step_count = sum(isinstance(message, AIMessage) for message in added)
            stop_reason = "done" if all(step.status == "finished" for step in steps) else None
        return StoredTurn(
            time_of(first),
            time_of(own[-1]),
            tuple(steps),
            step_count,
            stop_reason,
            supersteps,
            is_ours,
            self._name,
            stored_tasks.namespace_of(first),
            first.checkpoint["id"],
            first.checkpoint["channel_values"].get(START),
            earlier,
        )

    def _steps(self, before: CheckpointTuple | None, own: Branch) -> list[Step]:
        steps: list[Step] = []
        unfinished: list[Step] = []
        for parent, saved, after in zip_longest([before, *own[:-1]], own, own[1:]):
            steps += self._untold(
                parent, saved, has_input=any(s.kind == "input" for s in steps[:3])
            )
            source = after.metadata.get("source") if after else None
            if source == "fork":
                continue  # the fork runs these tasks anew
            if after and _skips(saved, after):
                unfinished = []
                continue
            result = after if source == "loop" else None
            tasks = list(stored_tasks.tasks_of(saved, result, before))
            steps += self._given(saved)
            stop = _stop(tasks, saved, result)
            found = [self._step(task, saved, result, stop) for task in tasks]
            steps += [step for step in found if step.status == "finished"]
            left = [step for step in found if step.status != "finished"]
            is_edit = saved.metadata.get("source") == "update" and not progress.was_left(saved)
            if not (is_edit and unfinished and left and all(s.status == "pending" for s in left)):
                unfinished = left
        return steps + unfinished

    def _given(self, saved: CheckpointTuple) -> list[Step]:
        """The step for what the caller wrote as it resumed the run from here."""
        if not (writes := tuple(stored_tasks.given_writes(saved))):
            return []
        self._entered[saved.checkpoint["id"]].add(stored_tasks.NO_TASK)
        change = self._ledger.enter(changes(item) for key, item in writes if key == "messages")
        when, start = time_of(saved), saved.checkpoint["id"]
        return [Step("update", "", when, when, checkpoint_id=start, writes=writes, **change)]

    def _step(
        self,
        task: StoredTask,
        saved: CheckpointTuple,
        result: CheckpointTuple | None,
        stop: Stop | None,
    ) -> Step:
        self._entered[saved.checkpoint["id"]].add(task.id)
        change = self._ledger.enter(map(changes, task.written("messages")))
        only = change["messages"][0] if len(change["messages"]) == 1 else None
        seconds = only.response_metadata.get(DURATION) if only and task.node != START else None
        is_exact = isinstance(only, ToolMessage) and seconds is not None
        started = time_of(saved)
        if result and not is_exact and not stored_tasks.was_resumed(saved, result):
            seconds = (time_of(result) - started).total_seconds()
        status: Status = "finished"
        if not (result or task.finished):
            silent: Status = "waiting" if progress.is_paused(saved) else "pending"
            status = "failed" if task.error else "paused" if task.paused else silent
        turns = [turn for caller in task.callers(saved) for turn in self._nested.get(caller, ())]
        state = saved.checkpoint["channel_values"]
        calls = tuple(stored_tasks.as_edited(call, state) for call in task.calls)
        nested = self._named(turns, calls[0]["name"] if len(calls) == 1 else task.node)
        if status == "finished" and not task.error and not any(map(has_failed, change["messages"])):
            nested = tuple(map(_handed_off, nested))
        ends = [started + timedelta(seconds=seconds or 0), *(turn.ended for turn in nested)]
        step = Step(
            "node",
            task.node,
            started,
            time_of(result) if result else max(ends),
            seconds,
            status,
            superstep=saved.metadata["step"] + 1,
            checkpoint_id=saved.checkpoint["id"],
            task_id=task.id,
            writes=tuple(task.writes),
            went_to=task.went_to,
            sent=None if task.calls else task.sent,
            send_index=task.send_index,
            calls=calls,
            pauses=_pauses(task, nested),
            error=task.error,
            nested=nested,
            stop=stop,
            **change,
        )
        return replace(step, kind=_kind(step, TURN in saved.checkpoint["channel_versions"]))

    def _untold(
        self, parent: CheckpointTuple | None, saved: CheckpointTuple, *, has_input: bool
    ) -> list[Step]:
        """The steps for what a checkpoint holds that no stored run of a node accounts for."""
        source, copy, when = saved.metadata.get("source"), whole_copy(saved), time_of(saved)
        is_update = source == "update"
        entered = self._entered[parent.checkpoint["id"] if parent else ""]
        writes = message_writes(parent, entered) if parent and (copy is None or is_update) else []
        change = self._ledger.enter(writes, copy or ())
        if source != "loop" and (parent or is_update):
            kind: Kind = "repair" if source == "input" else "update"
            stored = (parent.pending_writes or ()) if parent and is_update else ()
            own = tuple((key, item) for task, key, item in stored if task not in entered)
            step = Step(kind, "", when, when, writes=own, **change)
            return [step] if any(change.values()) or step.update else []

        messages, steps = change["messages"], []
        asked = max((i + 1 for i, m in enumerate(messages) if m.type == "human"), default=0)
        if asked and not has_input:
            steps.append(Step("input", "", when, when, messages=messages[:asked]))
            messages = messages[asked:]
        for message in messages:
            kind, seconds = (
                _KINDS.get(message.type, "node"),
                message.response_metadata.get(DURATION),
            )
            steps.append(Step(kind, "", when, when, seconds, messages=(message,)))
        return steps

    def _named(self, turns: list[StoredTurn], otherwise: str) -> tuple[StoredTurn, ...]:
        """In order. A graph without a name of its own is stored under that of the one around it."""
        named = (t if t.name not in ("", self._name) else replace(t, name=otherwise) for t in turns)
        return tuple(sorted(named, key=lambda turn: turn.started))


def _starts_turn(before: CheckpointTuple, saved: CheckpointTuple) -> bool:
    """New input has a checkpoint of its own, unless only the run's end was stored."""
    source = saved.metadata.get("source")
    if source != "loop":
        return source == "input"
    had_input = START in before.checkpoint["channel_values"]
    return not had_input and stored_tasks.took_input(before, saved)


def _is_seed(first: Branch) -> bool:
    """Whether `update_state` wrote all of these, on a thread that was new and not just pruned."""
    are_updates = all(saved.metadata.get("source") == "update" for saved in first)
    return are_updates and first[0].metadata["step"] <= 0


def _stop(
    tasks: list[StoredTask], saved: CheckpointTuple, result: CheckpointTuple | None
) -> Stop | None:
    if saved.metadata.get(progress.NOTE) == progress.PAUSED:
        return "held"
    if not result or any(task.paused or task.error for task in tasks):
        return "own"
    return "unknown" if stored_tasks.was_resumed(saved, result) else None


def _skips(before: CheckpointTuple, saved: CheckpointTuple) -> bool:
    """Whether there were supersteps between the two that were not stored."""
    is_loop = saved.metadata.get("source") == "loop"
    return is_loop and saved.metadata["step"] > before.metadata["step"] + 1


def _supersteps(before: CheckpointTuple | None, own: Branch) -> int:
    count, step = 0, before.metadata["step"] if before else -2
    for saved in own:
        if saved.metadata.get("source") == "loop":
            count += saved.metadata["step"] - step
        step = saved.metadata["step"]
    taking_the_input = 1 if own[0].metadata.get("source") == "input" else 2
    return max(count - taking_the_input, 0)


def _handed_off(turn: StoredTurn) -> StoredTurn:
    """For a turn whose caller went on. A task that sends a command to the parent stores nothing."""
    if turn.stop_reason:
        return turn

    def left(step: Step) -> Step:
        """An agent node passes on a handoff that waited for other calls, and asks no model."""
        kind: Kind = "node" if step.kind == "model" else step.kind
        nested = tuple(map(_handed_off, step.nested))
        return replace(step, status="handed_off", kind=kind, nested=nested)

    return replace(turn, steps=tuple(left(s) if s.status == "pending" else s for s in turn.steps))


def _pauses(task: StoredTask, nested: tuple[StoredTurn, ...]) -> tuple[Pause, ...]:
    """A nested graph's question is stored on each task around it as well."""
    inner = (step for outer in nested for _, turn in outer.walk() for step in turn.steps)
    theirs = [pause.question for step in inner for pause in step.pauses]
    question = next((one for one in task.questions if one not in theirs), None)
    pauses = [Pause(None, True, answer) for answer in task.answers]
    if (
        task.paused
        and not task.finished
        and not task.error
        and (question is not None or not theirs)
    ):
        return (*pauses, Pause(question))
    return (*pauses[:-1], *(replace(last, question=question) for last in pauses[-1:]))


def _kind(step: Step, is_ours: bool) -> Kind:
    """A node's role is not stored, so it is told from what the node was given and what it did."""
    if step.node == START:
        return "input"
    if is_ours and step.node == "guard":
        return "guard"
    gave_results = step.made and all(isinstance(message, ToolMessage) for message in step.made)
    if step.calls or (gave_results and (step.node == "tools" or not step.nested)):
        return "tool"
    questions = (pause.question for pause in step.pauses if isinstance(pause.question, Mapping))
    if (is_ours and step.node == "approve") or any("action_requests" in one for one in questions):
        return "approval"
    replies = [message for message in step.made if isinstance(message, AIMessage)]
    if step.node in _MODEL_NODES and not step.nested and (replies or step.status != "finished"):
        return "model"
    return "model" if any(m.usage_metadata or m.response_metadata for m in replies) else "node"
