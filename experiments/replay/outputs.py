"""What the tools and nodes of a stored turn returned, rebuilt from what they wrote."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.graph import END
from langgraph.types import Command, Send

from glassloop.experiments.replay.places import Place
from glassloop.experiments.subjects import Graph
from glassloop.nodes.turn import TURN, Turn, booked
from glassloop.threads.reading import StoredStep, StoredTurn, has_run, was_invalid

_JUMPS = {"end": END, "model": "agent"}


@dataclass
class Result:
    call: ToolCall
    step: StoredStep
    message: ToolMessage | None
    """None if the tool handed off, or an agent inside it did not come to its end."""
    taker: tuple[str, str | None] | None = None
    """The task and the call that it was last given to."""


class Outputs:
    def __init__(self, turn: StoredTurn, today: Graph) -> None:
        self._results = [found for _, inner in turn.walk() for found in _results_of(inner)]
        graphs = [today, *(graph for _, graph in today.get_subgraphs(recurse=True))]
        builders = [graph.builder for graph in graphs if hasattr(graph, "builder")]
        self._is_ours = TURN in today.channels
        self._edges = {edge for builder in builders for edge in builder.edges}
        self._routed = {node for b in builders for node, routers in b.branches.items() if routers}

    def find(self, call: ToolCall, place: Place) -> Result | None:
        """A result for these arguments: this very call's, or else the earliest that is left."""
        me, what = (place.namespace, call["id"]), (call["name"], call["args"])
        alike = (r for r in self._results if (r.call["name"], r.call["args"]) == what)

        def rank(result: Result) -> tuple[bool, ...]:
            return result.taker != me, result.taker is not None, result.call["id"] != call["id"]

        if found := min(alike, key=rank, default=None):
            found.taker = me
        return found

    def of_tool(self, found: Result, call: ToolCall, place: Place) -> Any:
        """What the tool returned, as the output of `call`. None if that is not stored."""
        step, stored, outer = found.step, found.message, place.went_on_in
        if stored is None:
            if not (step.status == "handed_off" and outer and outer.step):
                return None
            goto = self._own_routes(outer.step, outer.turn)  # it is stored where it arrived
            return Command(graph=Command.PARENT, update=update_of(outer.step), goto=goto)
        result = stored.model_copy(deep=True, update={"tool_call_id": call["id"], "id": None})
        if len(step.calls) != 1:  # what else the step wrote cannot be laid to one call
            return result
        held = _held_by(step)
        if held and held.graph:
            return copy.deepcopy(held)
        onward = held.goto if held else self._tool_routes(step, place.turn)
        if not (onward or step.made[1:] or step.update or step.removed or step.edits):
            return result
        update = update_of(step)
        messages = [result if _answers(m, stored.tool_call_id) else m for m in update["messages"]]
        return Command(update={**update, "messages": messages}, goto=onward)

    def of_node(self, step: StoredStep, turn: StoredTurn | None) -> Command[Any]:
        keys = {*step.update, "messages"}
        writes = [(key, copy.deepcopy(item)) for key, item in step.writes if key in keys]
        # Another agent's routes lead to nodes that this one lacks. A jump is in the state.
        is_alike = turn is None or turn.is_ours == self._is_ours
        goto = self._own_routes(step, turn) if is_alike and step.node not in self._routed else []
        if self._is_ours and not goto and (jump := _JUMPS.get(step.update.get("jump_to", ""))):
            goto = [jump]
        return Command(update=writes, goto=goto)

    def _tool_routes(self, step: StoredStep, turn: StoredTurn | None) -> list[Any]:
        if turn and turn.is_ours and not step.went_to:  # our loop has an edge out of its tools
            return [END]
        return [] if step.node in self._routed else self._own_routes(step, turn)

    def _own_routes(self, step: StoredStep, turn: StoredTurn | None) -> list[Any]:
        """Where a step went by a `Command`. That is not stored apart from where its edges led."""
        usual = {end for start, end in self._edges if start == step.node}
        for other in turn.visits if turn and step.kind == "tool" else ():
            usual.add(other.node)  # the way to the model
            if other.kind == "model":
                break
        sends = [item for _, item in step.writes if isinstance(item, Send)]
        usual |= {send.node for send in sends}
        return [*(node for node in step.went_to if node not in usual), *sends]


def update_of(step: StoredStep, but: Collection[str] = ()) -> dict[str, Any]:
    written = (item for key, item in step.writes if key == "messages")
    messages = [m for item in written for m in (item if isinstance(item, list) else [item])]
    others = {key: item for key, item in step.update.items() if key not in but}
    return copy.deepcopy({**others, "messages": messages})


def _results_of(turn: StoredTurn) -> Iterator[Result]:
    """Each call that was started, with the arguments that it ran with."""
    calls: dict[str | None, ToolCall] = {}
    for step in turn.visits:
        for message in (*step.messages, *(edit.new for edit in step.edits)):
            calls |= {call["id"]: call for call in getattr(message, "tool_calls", ())}
        calls |= {c.call["id"]: c.call for c in step.calls}
        results = {
            m.tool_call_id: m
            for m in step.messages
            if isinstance(m, ToolMessage)
            and (
                step.kind == "approval" or (step.kind == "tool" and (has_run(m) or was_invalid(m)))
            )
        }
        has_begun = step.nested or step.status == "handed_off"
        for call_id in results or [c.call["id"] for c in step.calls if has_begun]:
            if call_id in calls:
                yield Result(calls[call_id], step, results.get(call_id or ""))


def _held_by(step: StoredStep) -> Command[Any] | None:
    """The command of a tool that had to wait for the other calls of its round."""
    books = (Turn.load(booked({}, item)) for key, item in step.writes if key == TURN)
    return next((command for turn in books for _, command in turn.held), None)


def _answers(message: Any, call_id: str | None) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call_id
