"""What the page says about one step, section by section."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base import metadata_keys as keys
from glassloop.base.fates import AnsweredByPerson, Rejected, Unknown, fate_of
from glassloop.diagrams.page.content import (
    Content,
    Json,
    as_text,
    fields_of,
    paragraphs,
    thinking_of,
)
from glassloop.diagrams.page.wording import begins_step, untaken_input, why_no_reply, written_by
from glassloop.diagrams.picture import counted, duration
from glassloop.diagrams.wording import UNFINISHED, outcome, question_in, spent, verb_for, why
from glassloop.threads.reading import (
    Decision,
    Pause,
    RecordedRequest,
    StoredStep,
    StoredTurn,
    call_text,
    changes,
    has_failed,
    has_run,
)

Tone = Literal["plain", "ours", "bad", "pause", "missing"]
Recorded = Mapping[str, Sequence[RecordedRequest]]
"""The requests of one graph's tasks, by the task's id."""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Json] = ()
    """Each is one of: `text`, `code`, `fields`, `message`, `request`, or `beside` for two parts."""
    tone: Tone = "plain"
    tag: str = ""
    """A word for it in the list of steps."""


def text(value: Any, label: str = "") -> Json:
    return {"text": as_text(value), "label": label}


def code(value: Any, label: str = "") -> Json:
    return {"code": as_text(value), "label": label}


def beside(*parts: Json) -> Json:
    return {"beside": parts}


def ours(tag: str, title: str, *parts: Json) -> Section:
    return Section(title, parts, "ours", tag)


def missing(title: str, why: str) -> Section:
    return Section(title, [text(why)], "missing")


class Sections:
    """Describes the steps of a thread, in their order."""

    def __init__(self, content: Content) -> None:
        self._content = content

    def of(self, step: StoredStep, turn: StoredTurn, sent: Recorded) -> list[Section]:
        requests = list(self._requests(step, turn, sent))  # first, as they hold earlier messages
        return [
            *_standing(step, turn),
            *(section for pause in step.pauses for section in _pause(pause, step, turn)),
            *self._given(step, turn),
            *self._work(step, turn),
            *self._changes(step, turn),
            *requests,
        ]

    def _shown(self, messages: Sequence[BaseMessage]) -> list[Json]:
        return [{"message": self._content.message(message)} for message in messages]

    def _any(self, value: Any) -> list[Json]:
        items = value if isinstance(value, list) and value else [value]
        are_messages = all(isinstance(item, BaseMessage) for item in items)
        return self._shown(items) if are_messages else [_value(value)]

    def _given(self, step: StoredStep, turn: StoredTurn) -> Iterator[Section]:
        if step.kind == "input":
            if turn.earlier:
                title = (
                    f"{counted(len(turn.earlier), 'earlier message')}, whose steps are not stored"
                )
                yield Section(title, self._shown(turn.earlier), "missing")
            if step.messages:
                yield Section("Input", self._shown(step.messages))
        if step is turn.steps[0] and (given := untaken_input(turn)) is not None:
            yield Section("Input", self._any(given))
        if step.sent is not None:
            yield Section("Sent to this node", [_value(step.sent)])

    def _work(self, step: StoredStep, turn: StoredTurn) -> Iterator[Section]:
        """The agents that it ran and the messages that it made, each result after its call."""
        calls = step.calls if step.kind == "tool" else ()
        left = {id(message): message for message in step.made}
        for one in calls:
            title = f"Arguments of {one.call['name']}" if calls[1:] else "Arguments"
            if one.original:
                yield Section(title, [_edit(one.original, one.call)], tag="edited")
            else:
                yield Section(title, [_arguments(one.call, whole=False)])
            if calls[1:] and (result := left.pop(id(one.result), None)):
                yield from self._made(result, step, turn)
        yield from map(_nested, step.nested)
        for message in left.values():
            yield from self._made(message, step, turn)

    def _made(self, message: BaseMessage, step: StoredStep, turn: StoredTurn) -> Iterator[Section]:
        metadata, content = message.response_metadata, self._content
        index = (
            content.reply(message) if isinstance(message, AIMessage) else content.message(message)
        )
        body = {"message": index, "bare": True}
        if reason := metadata.get(keys.STOP_REASON):
            yield ours(as_text(reason), "Ended the turn", text(f"{reason}: {why(reason)}."))
        if cause := metadata.get(keys.WRAP_UP_FAILED):
            yield Section("The wrap-up failed", [code(cause)], "bad")
        if isinstance(message, AIMessage) and _is_notice(message):
            yield ours("", "Wrote this in place of an answer", body)
        elif isinstance(message, AIMessage):
            if thinking := thinking_of(message):
                yield Section("Thinking", [{**text(thinking), "quiet": True}])
            if keys.CUT_SHORT in metadata or reason == "truncated":
                yield Section("Reply, as far as it came", [body], "pause", "cut short")
            else:
                yield Section("Reply", [body])
        elif not isinstance(message, ToolMessage):
            title = "A person steered the turn" if step.kind == "steer" else "Added to the thread"
            yield Section(title, self._shown([message]))
        elif turn.is_ours and step.kind == "model" and keys.UNKNOWN not in metadata:
            tag = "corrected" if message.status == "error" else ""
            yield ours(tag, f"Answered the call of {message.name} itself", body)
        elif has_failed(message):
            yield Section("Error", [body], "bad", "failed")
        elif has_run(message):
            yield Section("Result", [body])
        else:
            yield _without_a_run(message, step, body)
        if isinstance(message, AIMessage):
            yield from _interventions(message)

    def _changes(self, step: StoredStep, turn: StoredTurn) -> Iterator[Section]:
        if turn.is_ours and step.node in ("agent", "guard") and _rewrites(step):
            what = text("Each call must have one result, directly after it.")
            yield ours("healed", "Put the thread in order", what)
        for old, new in step.edits:
            before, after = self._shown([old, new])
            pair = beside({**before, "label": "Before"}, {**after, "label": "After"})
            yield Section("Edited a message", [pair], tag="edited")
        if step.removed:
            title = f"Removed {counted(len(step.removed), 'message')} from the thread"
            yield Section(title, self._shown(step.removed), tag="removed")
        if written := written_by(step, turn):
            title = "Values given" if step.kind == "input" else "Wrote to the state"
            yield Section(title, [_fields(written)])
        if step.returned is not None:
            yield Section("Returned", self._any(step.returned))

    def _requests(
        self, step: StoredStep, turn: StoredTurn, recorded: Recorded
    ) -> Iterator[Section]:
        replies = [message for message in step.made if isinstance(message, AIMessage)]
        requests = recorded.get(step.task_id, ())
        self._content.add_notes(request.note for request in requests)
        self._content.add_notes(note for reply in replies for note in _corrections(reply))
        sent = [call for request in requests for call in request.calls]
        is_loops = begins_step(step, turn) or step.kind == "guard"
        conversation = turn.namespace, "" if is_loops else step.node  # a critic has its own
        for number, call in enumerate(sent, 1):
            which = f", call {number} of {len(sent)}" if sent[1:] else ""
            title = f"Sent to the model{which}" + (" (it failed)" if call.failed else "")
            yield Section(title, [{"request": self._content.request(call, conversation)}])
        is_models = any(keys.NOTICE not in reply.response_metadata for reply in replies)
        may_have_asked = step.kind == "model" and step.status in ("failed", "pending")
        if not sent and (may_have_asked or (is_models and step.kind in ("model", "guard"))):
            cause = "Not recorded. create_agent and reliable keep it with record=True."
            is_lost = recorded or not step.node
            yield missing(
                "Sent to the model", "No call is stored for this step." if is_lost else cause
            )


def _without_a_run(result: ToolMessage, step: StoredStep, body: Json) -> Section:
    """For a result that no tool gave."""
    own = (one.call for one in step.calls if one.result is result and step.kind != "tool")
    parts = [*(code(call_text(call)) for call in own), body]
    match fate_of(result):
        case AnsweredByPerson():
            return Section(
                "A person answered, and the call did not run", parts, "pause", "answered"
            )
        case Rejected():
            return Section("A person rejected the call", parts, "pause", "rejected")
        case Unknown():
            tag, title = "unknown", "Answered a call whose outcome is unknown"
        case _:
            tag, title = "not run", "Answered a call which did not run"
    return ours("healed" if step.kind == "repair" else tag, title, *parts)


def _standing(step: StoredStep, turn: StoredTurn) -> Iterator[Section]:
    """What kept the step from going as usual."""
    if step.was_cancelled:
        yield Section("Cancelled", [text("The run was cancelled during this step.")], "pause")
    elif step.error:
        title = "Crashed" if step.status == "failed" else "Crashed, and the run went on"
        yield Section(title, [code(step.error)], "bad", "crashed")
    if step.status in ("held", "closed", "pending"):
        yield Section("Unfinished", [text(f"This step {UNFINISHED[step.status]}.")], "pause")
    if step.refusal and step.pauses:
        yield Section("Refused an answer, and kept waiting", [code(step.refusal)], "pause")
    if cause := why_no_reply(step):
        yield ours("", "Went on without a reply", text(f"{cause[0].upper()}{cause[1:]}."))
    if step.status == "handed_off":
        yield Section("Handed off", [text("The graph around this one went on from here.")])
    if not step.node and step.kind not in ("update", "repair"):
        why = 'The thread was pruned, or ran with durability="exit", so only its messages are left.'
        yield missing("The route is not stored", why)


def _interventions(reply: AIMessage) -> Iterator[Section]:
    """All that glassloop did on the way to a reply."""
    metadata = reply.response_metadata
    if dialect := metadata.get(keys.RECOVERED):
        raw = code(metadata.get(keys.RAW_TEXT, "(not stored)"), "The model wrote")
        calls = code("\n".join(map(call_text, reply.tool_calls)), "Read as")
        yield ours("recovered", f"Recovered a call from text ({dialect})", beside(raw, calls))
    for repair in metadata.get(keys.REPAIRED, ()):
        what = f"the argument {repair['argument']}" if repair["argument"] else "a call"
        pair = beside(code(repair["before"], "The model wrote"), code(repair["after"], "Made into"))
        yield ours("repaired", f"Repaired {what}", pair)
    for retry in metadata.get(keys.RETRIES, ()):
        when = f"after {duration(retry['wait_s'])}" if retry["wait_s"] else "at once"
        yield ours("retried", f"Tried again {when}", code(retry["error"]))
    for correction in metadata.get(keys.CORRECTIONS, ()):
        note = correction["note"]
        told = text(note, "It was told") if note else text("It was not asked again.")
        pair = beside(code(correction["reply"] or "(nothing)", "The model wrote"), told)
        problem = text(f"It was {correction['problem']}.")
        yield ours("corrected", "Threw a reply away", problem, pair)
    if shrunk := metadata.get(keys.SHRUNK):
        yield ours("shrunk", "Shrank the request to fit", text(shrunk))
    shown = {part for note in _corrections(reply) for part in paragraphs(note)}
    rest = [part for part in paragraphs(metadata.get(keys.NOTE) or "") if part not in shown]
    if any(rest):
        yield ours("note", "Told the model", text("\n\n".join(rest)))


def _rewrites(step: StoredStep) -> bool:
    written = (m for key, write in step.writes if key == "messages" for m in changes(write))
    return any(message.id == REMOVE_ALL_MESSAGES for message in written)


def _is_notice(reply: AIMessage) -> bool:
    """Whether we wrote it: at a limit, or on giving up a model that corrections did not help."""
    corrections = reply.response_metadata.get(keys.CORRECTIONS, ())
    return keys.NOTICE in reply.response_metadata or any(not one["note"] for one in corrections)


def _corrections(reply: AIMessage) -> list[str]:
    """What the model was told about the replies before this one."""
    return [one["note"] for one in reply.response_metadata.get(keys.CORRECTIONS, ()) if one["note"]]


def _pause(pause: Pause, step: StoredStep, turn: StoredTurn) -> Iterator[Section]:
    answer = _value(pause.answer) if pause.is_answered else text("None was given.")
    if pause.decisions:
        parts = list(map(_decision, pause.decisions))
    elif pause.calls:
        parts = [_arguments(call, f"Asks about {call['name']}") for call in pause.calls]
        parts.append({**answer, "label": "Answer"})
    else:
        asked = question_in(pause, step)
        question = text(asked) if step.kind == "guard" else _value(asked)
        question = text("Not stored.") if asked is None else question
        parts = [beside({**question, "label": "Question"}, {**answer, "label": "Answer"})]
    if turn.is_ours and step.kind in ("approval", "guard"):
        yield ours("asked", "Asked a person", *parts)
    else:
        yield Section("Paused for a person", parts, "pause", "asked")


def _decision(decision: Decision) -> Json:
    if decision.edited:
        return _edit(decision.call, decision.edited)
    call = _arguments(decision.call, f"{verb_for(decision).capitalize()}: {decision.call['name']}")
    return beside(call, text(decision.message, "The person said")) if decision.message else call


def _edit(before: ToolCall, after: ToolCall) -> Json:
    """Both forms in full. The second one's label names what was changed."""
    old, new = dict(fields_of(before["args"])), dict(fields_of(after["args"]))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    changed = ["the tool"] * (before["name"] != after["name"]) + changed
    return beside(
        _arguments(before, f"The model asked for {before['name']}"),
        _arguments(
            after, f"Edited to {after['name']} (changed: {', '.join(changed) or 'nothing'})"
        ),
    )


def _arguments(call: ToolCall, label: str = "", *, whole: bool = True) -> Json:
    """Nothing that a person decides on is folded away."""
    shown = _fields(call["args"]) if call["args"] else text("None.")
    return {**shown, "label": as_text(label), "whole": whole}


def _nested(turn: StoredTurn) -> Section:
    told = text(f"{outcome(turn)}. {spent(turn)}.")
    return Section(f"Ran {turn.name}", [told], "bad" if turn.is_cut_short else "plain")


def _fields(values: Mapping[str, Any]) -> Json:
    return {"fields": fields_of(values)}


def _value(value: Any) -> Json:
    return _fields(value) if isinstance(value, Mapping) and value else code(value)
