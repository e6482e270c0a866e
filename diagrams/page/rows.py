"""The page's list of steps: a row for each, with those of nested agents after their caller's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from langchain_core.messages import AIMessage, ToolCall
from langgraph.graph import END

from glassloop.base.metadata_keys import STOP_REASON
from glassloop.diagrams.overlay import drawn_in, outcome, ways, why
from glassloop.diagrams.page.content import Content
from glassloop.diagrams.page.sections import Section, Sections, decisions_in
from glassloop.diagrams.picture import Node, Picture, counted, duration, plain
from glassloop.diagrams.timeline import UNFINISHED
from glassloop.nodes.results import call_text
from glassloop.threads.records import Step, StoredTurn, has_failed
from glassloop.threads.sent import Sent

SentIn = Callable[[str], Mapping[str, Sequence[Sent]]]
"""From a namespace to the model calls of each of its tasks."""

_WITHOUT_NODE = {"model": "reply", "update": "update_state", "repair": "glassloop", "node": "added"}


@dataclass(frozen=True)
class Row:
    kind: str
    title: str
    summary: str
    parent: int | None
    """The row of the step that ran this one's graph."""
    agent: str
    seconds: float | None
    time: str
    facts: list[tuple[str, str]]
    problem: str
    """What went wrong here, if anything did."""
    waits: bool
    lit: list[str]
    """The ids, in the picture, of its node and of the edges that it took."""
    sections: list[Section]


class Rows:
    def __init__(self, picture: Picture, sent_in: SentIn) -> None:
        self.rows: list[Row] = []
        self.content = Content()
        self._picture, self._ids, self._sent_in = picture, picture.ids(), sent_in
        self._sections = Sections(self.content)

    def add(self, turn: StoredTurn) -> None:
        self._add(turn, turn.started, None, self._picture)

    def _add(
        self, turn: StoredTurn, start: datetime, parent: int | None, level: Picture | None
    ) -> None:
        """`level` is the part of the picture that shows this turn's graph, if any does."""
        sent = self._sent_in(turn.namespace) if turn.is_ours else {}
        around = [] if parent is None else self.rows[parent].lit[:1]
        for step in turn.steps:
            node = level.nodes.get(step.node) if level else None
            sections = self._sections.of(step, turn, sent.get(step.task_id, ()))
            calls = self._sections.calls_of(step)
            is_timed = step.seconds is not None and step.kind != "input"
            self.rows.append(
                Row(
                    step.kind,
                    plain(_title(step, turn, calls, is_nested=parent is not None), 60),
                    plain(_summary(step, calls)),
                    parent,
                    plain(turn.name, 60),
                    step.seconds if is_timed else None,
                    duration(step.seconds or 0) if is_timed else "",
                    _facts(step, start),
                    plain(_problem(step, turn)),
                    step.status in UNFINISHED and not step.nested,
                    self._lit(level, node, step) if level and node else around,
                    sections,
                )
            )
            index = len(self.rows) - 1
            for inner in step.nested:
                inside = node.inside if node and drawn_in(node, [inner]) else None
                self._add(inner, start, index, inside)

    def _lit(self, level: Picture, node: Node, step: Step) -> list[str]:
        targets = (level.nodes[to] for _, to in ways(level, step) if to in level.nodes)
        edges = (f"{self._ids[node]}--{self._ids[target]}" for target in dict.fromkeys(targets))
        return [self._ids[node], *edges]


def _title(step: Step, turn: StoredTurn, calls: list[ToolCall], *, is_nested: bool) -> str:
    if step.kind == "input":
        return f"to {turn.name}" if is_nested else "input"
    if step.kind == "tool" and len(calls) == 1:
        return calls[0]["name"]
    return step.node or _WITHOUT_NODE.get(step.kind, step.kind)


def _summary(step: Step, calls: list[ToolCall]) -> str:
    if step.nested:
        own = [step.node, *(call["name"] for call in calls)]
        names = ["" if turn.name in own else f"{turn.name}: " for turn in step.nested]
        return "; ".join(name + outcome(t) for name, t in zip(names, step.nested, strict=True))
    if step.status in UNFINISHED:
        return " ".join([*map(call_text, calls), UNFINISHED[step.status]])
    if step.status == "failed":
        return "was cancelled" if step.was_cancelled else step.error or ""
    if decisions := [one for pause in step.pauses for one in decisions_in(pause)]:
        return ", ".join(decisions)
    for message in (step.messages if step.kind == "input" else step.made)[-1:]:
        asked = message.tool_calls if isinstance(message, AIMessage) else []
        return ", ".join(map(call_text, asked)) or str(message.text)[:1000] or "(no text)"
    if step.kind == "input" or not step.node:
        return ", ".join(step.update)
    return "→ " + ", ".join(Node(name).title for name in dict.fromkeys(step.went_to or [END]))


def _problem(step: Step, turn: StoredTurn) -> str:
    """What a nested agent's own steps already tell is not told again."""
    inner = [one for outer in step.nested for _, t in outer.walk() for one in t.steps]
    if step.error and not any(one.error == step.error for one in inner):
        return f"{step.node} " + (
            "was cancelled" if step.was_cancelled else f"crashed: {step.error}"
        )
    for message in step.made:
        if has_failed(message):
            return f"{message.name or 'A tool'} failed: {message.text[:1000]}"
    reasons = [message.response_metadata.get(STOP_REASON) for message in step.made]
    if turn.is_cut_short and step is turn.steps[-1]:
        reasons.append(turn.stop_reason)
    if reason := next(filter(None, reasons), None):
        return f"{turn.name or 'The agent'} stopped: {why(reason)}"
    return ""


def _facts(step: Step, start: datetime) -> list[tuple[str, str]]:
    facts = [("node", Node(step.node).title)] if step.node else []
    if step.node and step.status == "finished":
        targets = dict.fromkeys(step.went_to or [END])
        facts.append(("went to", ", ".join(Node(name).title for name in targets)))
        facts.append(("started at", duration((step.started - start).total_seconds())))
    if step.seconds is not None and step.kind != "input":
        facts.append(("took", duration(step.seconds)))
    for message in step.made:
        if isinstance(message, AIMessage) and (usage := message.usage_metadata):
            tokens = f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out"
            facts.append(("tokens", tokens))
        if name := message.response_metadata.get("model_name"):
            facts.append(("model", plain(name, 60)))
    if len(step.calls) > 1:
        facts.append(("ran", counted(len(step.calls), "call")))
    return facts
