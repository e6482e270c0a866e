"""The words in which the picture, the timeline and the page tell of a turn."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langgraph.graph import END

from glassloop.base.notices import WHY
from glassloop.base.text import dollars
from glassloop.base.usage import Usage
from glassloop.diagrams.picture import DrawnNode, counted, duration, plain
from glassloop.threads.reading import (
    Decision,
    Pause,
    StoredStep,
    StoredTurn,
    by_agent,
    call_text,
    has_failed,
)

UNFINISHED = {
    "paused": "waits for a person",
    "held": "was next, and has not run",
    "closed": "waited, until a later message closed the turn",
    "pending": "did not finish, and may have started",
    "handed_off": "handed off to the graph around it",
}

_DECIDED = {"approve": "approved", "edit": "edited", "reject": "rejected", "respond": "answered"}


def why(reason: str) -> str:
    return WHY.get(reason, "a rule of its own ended the turn")


def outcome(turn: StoredTurn) -> str:
    """How the turn ended, as a sentence without its full stop."""
    after = f" after {counted(turn.step_count, 'step')}" if turn.step_count else ""
    if step := turn.stopped_at:
        match turn.status:
            case "paused":
                where = "before" if step.status == "held" else "in"
                return plain(f"Paused {where} {step.node}{after}")
            case "closed":
                return plain(f"Paused at {step.node}{after}, and closed by a later message")
            case "crashed":
                return plain(f"Crashed in {step.node}{after}: {step.error}")
            case "cancelled":
                return plain(f"Cancelled in {step.node}{after}")
        return f"Handed off{after}"
    if turn.stop_reason is None:
        nodes = ", ".join(dict.fromkeys(s.node for s in turn.visits if s.status == "pending"))
        return plain(f"Unfinished{after}" + (f": {nodes} did not finish" if nodes else ""))
    if turn.is_cut_short:
        return plain(f"Stopped{after}: {why(turn.stop_reason)} ({turn.stop_reason})")
    return f"Done{after}" + ("" if turn.stop_reason == "done" else f" ({turn.stop_reason})")


def how_to_go_on(turn: StoredTurn) -> str:
    """For a thread's latest turn, if it has not ended."""
    if not turn.is_latest or turn.status == "finished":
        return ""
    waiting = [pause for s in turn.all_steps() for pause in s.pauses if not pause.is_answered]
    given, hint = "None", ""
    if turn.status == "paused" and waiting[1:]:
        given, hint = "Command(resume={id: answer})", ", with the ids from get_state().interrupts"
    elif turn.status == "paused" and waiting and waiting[0].calls:
        given = 'Command(resume={"decisions": [{"type": "approve"}]})'
        hint = ", with one decision for each call"
    elif turn.status == "paused" and waiting:
        given = "Command(resume=answer)"
    start = "If it no longer runs, go on" if turn.status == "unfinished" else "Go on"
    return f"{start} with invoke({given}, config){hint}. A new message closes this turn instead."


def spent(turn: StoredTurn) -> str:
    """The calls, tokens, cost and time of a turn, with those of the agents inside it."""
    total = _spent([inner for _, inner in turn.walk()], turn.seconds)
    return f"{total} with its pauses" if turn.was_resumed and turn.seconds else total


def agents_in(turn: StoredTurn) -> list[str]:
    """A line for each agent inside a turn. The times of its runs are added up."""
    lines = []
    for name, own in by_agent(inner for path, inner in turn.walk() if path).items():
        ends = Counter(inner.ending for inner in own).items()
        how = ", ".join(f"{end} ×{times}" if own[1:] else end for end, times in ends)
        steps = counted(sum(inner.step_count for inner in own), "step")
        cost = _spent(own, sum(inner.seconds or 0 for inner in own) or None)
        cost += " in all" if own[1:] else ""
        lines.append(plain(f"{name}: {steps}, {cost} ({how})"))
    return lines


def tokens(usages: Iterable[Usage], *, in_and_out: bool = False) -> str:
    """With their cost, where that is known. Empty if there were none."""
    total = Usage.total(usages)
    if not total.total_tokens:
        return ""
    text = counted(total.total_tokens, "token")
    if in_and_out:
        text = f"{total.input_tokens:,} tokens in, {total.output_tokens:,} out"
    text += f", {dollars(total.cost)}" if total.cost is not None else ""
    return f"about {text}" if total.is_estimate else text


def question_in(pause: Pause, step: StoredStep) -> Any:
    """Of the guard's question, the part that is written for a person."""
    is_guards = step.kind == "guard" and isinstance(pause.question, Mapping)
    return pause.question.get("message", pause.question) if is_guards else pause.question


def verb_for(decision: Decision) -> str:
    return _DECIDED.get(decision.type, plain(decision.type))


def decided(decision: Decision) -> str:
    """What a person said, with the call in full."""
    text = f"{verb_for(decision)} {call_text(decision.call)}"
    text += f" to {call_text(decision.edited)}" if decision.edited else ""
    return f"{text}: {plain(decision.message)}" if decision.message else text


def steps_to_show(turn: StoredTurn) -> list[StoredStep]:
    """Each of several tools nodes is sent a call. Those that left it to another did nothing."""
    answered = {one.call["id"] for step in turn.steps for one in step.calls if one.result}

    def left_it(step: StoredStep) -> bool:
        is_idle = step.status == "finished" and not (step.messages or step.nested or step.pauses)
        return is_idle and any(one.call["id"] in answered for one in step.calls)

    return [step for step in turn.steps if not left_it(step)]


def targets(step: StoredStep) -> str:
    return ", ".join(DrawnNode(name).title for name in dict.fromkeys(step.went_to or [END]))


def named(name: str, step: StoredStep) -> str:
    """With the input of its branch, where several ran side by side."""
    return f"{name}[{step.branch}]" if step.branch else name


def _spent(turns: Sequence[StoredTurn], seconds: float | None) -> str:
    results = [result for turn in turns for result in turn.results]
    failed = sum(map(has_failed, results))
    parts = [
        counted(len(results), "tool call") + (f" ({failed} failed)" if failed else ""),
        tokens(usage for turn in turns for usage in turn.usages),
        "" if seconds is None else duration(seconds),
    ]
    return ", ".join(filter(None, parts))
