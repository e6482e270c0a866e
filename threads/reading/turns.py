"""From a thread's checkpoints to its turns and steps, with each nested run in its place."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import zip_longest

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import START

from glassloop.base.messages import open_calls
from glassloop.base.metadata_keys import DURATION, STOP_REASON
from glassloop.base.upstream import stored_tasks
from glassloop.base.upstream.stored_tasks import Caller, StoredTask
from glassloop.threads.reading.answers import is_question, is_steered
from glassloop.threads.reading.branches import (
    Branch,
    changes,
    early_results,
    message_writes,
    time_of,
    whole_copy,
)
from glassloop.threads.reading.calls import Pause, StoredCall, has_failed
from glassloop.threads.reading.following import CallFollower, Change, MessageFollower
from glassloop.threads.reading.parallel import with_branch_names, with_own_times
from glassloop.threads.reading.records import (
    StepKind,
    StepStatus,
    Stop,
    StoredStep,
    StoredTurn,
    content_key,
)
from glassloop.threads.reading.usage import with_usage
from glassloop.threads.recovery import progress

Nested = Mapping[Caller, list[StoredTurn]]
"""The turns that the tasks of one graph ran."""

_MODEL_NODES = ("agent", "model")
_KINDS: dict[str, StepKind] = {"ai": "model", "tool": "tool"}
_REFUSED_ANSWER = re.compile(r"UsageError\(|\d+ validation error")


def turns_of(branches: Mapping[str, Branch]) -> list[StoredTurn]:
    """The turns of the thread's own graph. The innermost graphs are read first."""
    nested: dict[str, dict[Caller, list[StoredTurn]]] = defaultdict(lambda: defaultdict(list))
    for namespace in sorted(filter(None, branches), key=stored_tasks.depth, reverse=True):
        for first, turn in _Reader(nested[namespace]).turns(branches[namespace]):
            caller = stored_tasks.caller_of(first)
            nested[caller.namespace][caller].append(turn)
    turns = [turn for _, turn in _Reader(nested[""]).turns(branches[""])]
    return [*map(_closed, turns[:-1]), *turns[-1:]]


class _Reader:
    """Reads one branch from its start, since what is new in a step depends on all before it."""

    def __init__(self, nested: Nested) -> None:
        self._nested = nested
        self._messages, self._calls = MessageFollower(), CallFollower()
        self._followed: dict[str, set[str]] = defaultdict(set)
        """The tasks whose writes were followed, by the checkpoint that they are stored on."""
        self._early: set[Hashable] = set()
        """Results of calls whose task did not finish. Healing writes them again."""
        self._name = ""
        self._tool_nodes = {"tools"}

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
        steps = with_usage(self._steps(before, own))
        supersteps, earlier = _supersteps(before, own), tuple[BaseMessage, ...]()
        is_merged = not before and first.metadata.get("source") != "input"  # as pruning does
        if is_merged and steps and steps[0].kind == "input" and (earlier := steps[0].messages[:-1]):
            steps[0], supersteps = replace(steps[0], messages=steps[0].messages[-1:]), 0

        versions = before.checkpoint["channel_versions"] if before else {}
        written = {
            key: last["channel_values"].get(key)
            for key in ("step_count", "stop_reason")
            if last["channel_versions"].get(key) != versions.get(key)
        }
        counting = [step for step in steps if step.kind != "input" and "step_count" in step.update]
        only_passes_on = counting and all(s.nested and s.kind != "model" for s in counting)
        # A fork or an `update_state` may have dropped what was due after the last superstep.
        ran = [saved for saved in own if saved.metadata.get("source") in ("input", "loop")]
        was_left = ran and any(stored_tasks.tasks_of(ran[-1], None, before))
        is_over = not was_left and all(step.status == "finished" for step in steps)
        # On a plain graph, the model gate ends a turn by a reply that says why.
        work = [step for step in steps if step.node] or steps
        replies = [step.reply.response_metadata for step in work if step.reply and not step.nested]
        said = replies[-1].get(STOP_REASON) if replies else None
        stop_reason = (said or "done") if is_over else None
        if is_ours := "step_count" in written and not only_passes_on:
            step_count = written.get("step_count") or 0
            stop_reason = written.get("stop_reason") or stop_reason
        else:
            added = (m for step in steps if step.kind != "input" for m in step.messages)
            step_count = sum(isinstance(message, AIMessage) for message in added)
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

    def _steps(self, before: CheckpointTuple | None, own: Branch) -> list[StoredStep]:
        steps: list[StoredStep] = []
        unfinished: list[StoredStep] = []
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
            tasks = stored_tasks.tasks_of(saved, result, before)
            steps += self._given(saved)
            stop = _stop(tasks, saved, result)
            found = [self._step(task, saved, result, stop) for task in tasks]
            found = with_own_times(with_branch_names(found))
            done = [step for step in found if step.status == "finished"]
            steps += [replace(step, stop="edited") for step in done] if source == "update" else done
            left = [step for step in found if step.status != "finished"]
            is_edit = saved.metadata.get("source") == "update" and not progress.was_left(saved)
            if not (is_edit and unfinished and left and all(s.status == "pending" for s in left)):
                unfinished = left
        return steps + unfinished

    def _given(self, saved: CheckpointTuple) -> list[StoredStep]:
        """The step for what the caller wrote as it resumed the run from here."""
        if not (writes := tuple(stored_tasks.given_writes(saved))):
            return []
        self._followed[saved.checkpoint["id"]].add(stored_tasks.NO_TASK)
        change = self._follow(changes(item) for key, item in writes if key == "messages")
        when, start = time_of(saved), saved.checkpoint["id"]
        return [StoredStep("update", "", when, when, checkpoint_id=start, writes=writes, **change)]

    def _step(
        self,
        task: StoredTask,
        saved: CheckpointTuple,
        result: CheckpointTuple | None,
        stop: Stop | None,
    ) -> StoredStep:
        self._followed[saved.checkpoint["id"]].add(task.id)
        change = self._follow(
            [*map(changes, task.written("messages")), early := early_results(task)]
        )
        self._early.update(map(content_key, early))
        turns = [turn for caller in task.callers(saved) for turn in self._nested.get(caller, ())]
        pauses = _pauses(task, turns)
        status = "finished" if result else _status(task, saved, pauses, turns)
        calls = self._calls_of(task, saved, change["messages"], pauses)
        nested = self._named(turns, calls[0].call["name"] if len(calls) == 1 else task.node)
        is_refusal = task.paused and status != "failed" and _REFUSED_ANSWER.match(task.error or "")
        error = None if is_refusal else task.error
        went_wrong = task.was_handled or any(has_failed(one.result) for one in calls)
        if status == "finished" and not went_wrong:
            nested = tuple(map(_handed_off, nested))
        started, seconds = time_of(saved), _seconds(task, change["messages"], saved, result)
        ends = [started + timedelta(seconds=seconds or 0), *(turn.ended for turn in nested)]
        step = StoredStep(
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
            pauses=pauses,
            error=error,
            refusal=task.error if is_refusal else None,
            nested=nested,
            stop=stop,
            **change,
        )
        kind = _kind(step, task, "step_count" in saved.checkpoint["channel_versions"])
        if kind == "tool":
            self._tool_nodes.add(task.node)
        return replace(step, kind=kind)

    def _follow(
        self, writes: Iterable[Sequence[BaseMessage]], copy: Sequence[BaseMessage] = ()
    ) -> Change:
        change = self._messages.follow(writes, copy)
        self._calls.follow(change["messages"], change["edits"])
        return change

    def _calls_of(
        self,
        task: StoredTask,
        saved: CheckpointTuple,
        messages: Sequence[BaseMessage],
        pauses: Sequence[Pause],
    ) -> tuple[StoredCall, ...]:
        """A tools node that an edge leads to is sent no calls: it takes those that are open."""
        calls = task.calls or (self._calls.answered_by(messages) if task.node != START else [])
        if not (task.calls or task.finished) and (task.parts or task.node in self._tool_nodes):
            calls = [*calls, *self._calls.open_calls]
        state = saved.checkpoint["channel_values"]
        edited = (_as_decided(stored_tasks.as_edited(call, state), pauses) for call in calls)
        return self._calls.paired(edited, messages)

    def _untold(
        self, parent: CheckpointTuple | None, saved: CheckpointTuple, *, has_input: bool
    ) -> list[StoredStep]:
        """The steps for what a checkpoint holds that no stored run of a node accounts for."""
        source, copy, when = saved.metadata.get("source"), whole_copy(saved), time_of(saved)
        is_update = source == "update"
        followed = self._followed[parent.checkpoint["id"] if parent else ""]
        writes = message_writes(parent, followed) if parent and (copy is None or is_update) else []
        change = self._follow(writes, copy or ())
        if self._early:
            new = (
                message for message in change["messages"] if content_key(message) not in self._early
            )
            change["messages"] = tuple(new)
            self._early.clear()
        if source != "loop" and (parent or is_update):
            kind: StepKind = "repair" if source == "input" else "update"
            stored = (parent.pending_writes or ()) if parent and is_update else ()
            own = tuple((key, item) for task, key, item in stored if task not in followed)
            calls = self._answered(change["messages"])
            step = StoredStep(kind, "", when, when, writes=own, calls=calls, **change)
            return [step] if any(change.values()) or step.update or "messages" in dict(own) else []

        messages, steps = change["messages"], []
        asked = max((i + 1 for i, m in enumerate(messages) if is_question(m)), default=0)
        if asked and not has_input:
            steps.append(StoredStep("input", "", when, when, messages=messages[:asked]))
            messages = messages[asked:]
        for message in messages:
            kind = "steer" if is_steered(message) else _KINDS.get(message.type, "node")
            seconds, calls = message.response_metadata.get(DURATION), self._answered([message])
            steps.append(
                StoredStep(kind, "", when, when, seconds, calls=calls, messages=(message,))
            )
        return steps

    def _answered(self, messages: Sequence[BaseMessage]) -> tuple[StoredCall, ...]:
        return self._calls.paired(self._calls.answered_by(messages), messages)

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
    is_fork = saved.metadata.get("source") == "fork"
    if is_fork or not result or any(task.paused or task.error for task in tasks):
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

    def left(step: StoredStep) -> StoredStep:
        """An agent node passes on a handoff that waited for other calls, and asks no model."""
        kind: StepKind = "node" if step.kind == "model" else step.kind
        calls = step.calls
        if step.kind == "node" and (asked := open_calls(turn.messages)):  # a first run of its tools
            kind, calls = "tool", tuple(map(StoredCall, asked))
        nested = tuple(map(_handed_off, step.nested))
        return replace(step, status="handed_off", kind=kind, calls=calls, nested=nested)

    return replace(turn, steps=tuple(left(s) if s.status == "pending" else s for s in turn.steps))


def _closed(turn: StoredTurn) -> StoredTurn:
    """For a turn that a later one has followed: nothing in it waits any more."""

    def closed(step: StoredStep) -> StoredStep:
        if step.status == "finished":
            return step
        status = "closed" if step.status in ("paused", "held") else step.status
        return replace(step, status=status, nested=tuple(map(_closed, step.nested)))

    return replace(turn, steps=tuple(map(closed, turn.steps)), is_latest=False)


def _seconds(
    task: StoredTask,
    messages: Sequence[BaseMessage],
    saved: CheckpointTuple,
    result: CheckpointTuple | None,
) -> float | None:
    if task.node == START:
        return None
    only = messages[0] if len(messages) == 1 else None
    seconds: float | None = only.response_metadata.get(DURATION) if only else None
    is_exact = isinstance(only, ToolMessage) and seconds is not None
    if result and not is_exact and not stored_tasks.was_resumed(saved, result):
        return (time_of(result) - time_of(saved)).total_seconds()
    return seconds


def _status(
    task: StoredTask, saved: CheckpointTuple, pauses: Sequence[Pause], nested: list[StoredTurn]
) -> StepStatus:
    """For a task of a superstep that has no result. An error does not end a wait."""
    if task.finished:
        return "finished"
    if not all(p.is_answered for p in pauses) or any(t.status == "paused" for t in nested):
        return "paused"
    if task.error:
        return "failed"
    return "held" if progress.is_paused(saved) else "pending"


def _pauses(task: StoredTask, nested: list[StoredTurn]) -> tuple[Pause, ...]:
    """A nested graph's question is stored on each task around it as well."""
    approvals = [Pause(question, True, answer) for question, answer in task.approvals]
    inner = [pause for turn in nested for step in turn.all_steps() for pause in step.pauses]
    theirs = [pause.question for pause in (*inner, *approvals)]
    # As text, since NaN is not equal to itself.
    own = [question for question in task.questions if repr(question) not in map(repr, theirs)]
    question = own[0] if own else None
    pauses = [Pause(None, True, answer) for answer in task.answers]
    crashed_after_answer = task.error and pauses
    if own and not (task.finished or crashed_after_answer):
        return (*approvals, *pauses, *map(Pause, own))
    return (*approvals, *pauses[:-1], *(replace(last, question=question) for last in pauses[-1:]))


def _as_decided(call: ToolCall, pauses: Sequence[Pause]) -> ToolCall:
    """With the edit of a person whom the call's own step has asked."""
    for decision in (decision for pause in pauses for decision in pause.decisions):
        if decision.edited and decision.call["name"] == call["name"]:
            return {**call, "name": decision.edited["name"], "args": decision.edited["args"]}
    return call


def _kind(step: StoredStep, task: StoredTask, is_ours: bool) -> StepKind:
    """A node's role is not stored, so it is told from what the node was given and what it did."""
    if step.node == START:
        return "input"
    written = [message for write in task.written("messages") for message in changes(write)]
    if written and not step.nested and all(map(is_steered, written)):
        return "steer"
    if is_ours and step.node == "guard":
        return "guard"
    asks_approval = any(pause.calls for pause in step.pauses) and not task.calls
    if asks_approval or (is_ours and step.node == "approve"):
        return "approval"
    if task.calls or (step.calls and all(isinstance(m, ToolMessage) for m in step.made)):
        return "tool"
    replies = [message for message in step.made if isinstance(message, AIMessage)]
    if step.node in _MODEL_NODES and not step.nested and (replies or step.status != "finished"):
        return "model"
    return "model" if any(m.usage_metadata or m.response_metadata for m in replies) else "node"
