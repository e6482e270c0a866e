"""What the tools and nodes of a stored turn returned, rebuilt from what they wrote."""

import copy
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.graph import END
from langgraph.types import Command, Send

from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import read_state
from glassloop.experiments.replay.compare import call_key
from glassloop.experiments.replay.places import Place
from glassloop.experiments.subjects import Graph
from glassloop.threads.reading import (
    StoredCall,
    StoredStep,
    StoredTurn,
    content_key,
    has_run,
    was_invalid,
)

_JUMPS = {"end": END, "model": "agent"}


@dataclass
class Found:
    """A stored call that passed the gate."""

    step: StoredStep
    stored: StoredCall
    taker: tuple[str, str | None] | None = None
    """The task and the call that it was last given to."""


class Outputs:
    def __init__(self, turn: StoredTurn) -> None:
        self._calls: dict[str, list[Found]] = {}
        for step in (step for step in turn.all_steps() if step.kind == "tool"):
            has_begun = step.nested or step.status == "handed_off"
            for one in step.calls:
                if has_run(one.result) or was_invalid(one.result) or (has_begun and not one.result):
                    self._calls.setdefault(call_key(one.call), []).append(Found(step, one))
        self._edges: set[tuple[str, str]] = set()
        self._routed: set[str] = set()

    def learn_routes(self, today: Graph) -> None:
        graphs = [today, *(graph for _, graph in today.get_subgraphs(recurse=True))]
        builders = [graph.builder for graph in graphs if hasattr(graph, "builder")]
        self._edges = self._edges.union(*(builder.edges for builder in builders))
        self._routed |= {node for b in builders for node, routers in b.branches.items() if routers}

    def find(self, call: ToolCall, place: Place) -> Found | None:
        """One with these arguments: this very call, or else the earliest that is left."""
        me = place.namespace, call["id"]

        def rank(one: Found) -> tuple[bool, ...]:
            is_own = one.stored.call["id"] == call["id"]
            is_here = is_own and one.step is place.step
            return one.taker != me, one.taker is not None, not is_here, not is_own

        if found := min(self._calls.get(call_key(call), ()), key=rank, default=None):
            found.taker = me
        return found

    def of_tool(self, found: Found, call: ToolCall, place: Place) -> Any:
        """What the tool returned, as the output of `call`. None if that is not stored."""
        step, stored, outer = found.step, found.stored.result, place.went_on_in
        if stored is None:
            if not (step.status == "handed_off" and outer and outer.step):
                return None
            goto = self._own_routes(outer.step, outer.turn)  # It is stored where it arrived.
            update = _as_of_today(update_of(outer.step), place)
            return Command(graph=Command.PARENT, update=update, goto=goto)
        result = stored.model_copy(deep=True, update={"tool_call_id": call["id"], "id": None})
        holds = (item.get("hold", ()) for key, item in step.writes if key == TURN)
        held = next((c for hold in holds for id, c in hold if id == stored.tool_call_id), None)
        if held and held.graph:  # It had to wait for the other calls of its round.
            update = _as_of_today(copy.deepcopy(held.update), place)
            return Command(graph=held.graph, update=update, goto=held.goto)
        onward = held.goto if held else []
        update = {"messages": [result]}
        if found.stored is step.calls[-1]:  # All else that its step wrote goes with one call.
            update = _as_of_today(update_of(step), place)
            ids = {one.call["id"] for one in step.calls} | {call["id"]}
            others = [m for m in update["messages"] if getattr(m, "tool_call_id", 0) not in ids]
            update["messages"] = [result, *others]
            onward = onward or self._tool_routes(step, place.turn)
        is_plain = not (onward or update["messages"][1:] or update.keys() - {"messages"})
        return result if is_plain else Command(update=update, goto=onward)

    def of_node(self, step: StoredStep, place: Place, is_ours: bool) -> Any:
        if step.returned is not None:
            return copy.deepcopy(step.returned)
        keys, turn = {*step.update, "messages"}, place.turn
        writes = [(key, copy.deepcopy(item)) for key, item in step.writes if key in keys]
        # Another agent's routes lead to nodes that this one lacks. A jump is in the state.
        is_alike = turn is None or turn.is_ours == is_ours
        goto = self._own_routes(step, turn) if is_alike and step.node not in self._routed else []
        if is_ours and not goto and (jump := _JUMPS.get(step.update.get("jump_to", ""))):
            goto = [jump]
        return Command(update=_as_of_today(writes, place), goto=goto)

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


def _as_of_today(update: Any, place: Place) -> Any:
    """A stored update names messages and calls by their ids of then. Give it those of today."""
    if not (update and place.turn and place.step):
        return update
    before = [step for step in place.turn.steps if step.started < place.step.started]
    removed = {message.id for step in before for message in step.removed}
    then = [message for step in before for message in step.messages if message.id not in removed]
    now = read_state(get_config(), ["messages"], own_writes=False).get("messages", [])
    twins, call_ids = {}, dict[str, str]()
    for old, new in zip(reversed(then), reversed(now), strict=False):
        if old.type != getattr(new, "type", None):
            break
        twins[old.id or content_key(old)] = old, new
        calls = (sorted(getattr(m, "tool_calls", ()), key=call_key) for m in (old, new))
        call_ids = {a["id"]: b["id"] for a, b in zip(*calls, strict=False)} | call_ids

    def moved(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(moved, item))
        if not isinstance(item, BaseMessage):
            return item
        if twin := twins.get(item.id or "") or twins.get(content_key(item)):
            is_same = content_key(twin[0]) == content_key(item)
            return twin[1] if is_same else item.model_copy(update={"id": twin[1].id})
        if isinstance(item, ToolMessage) and item.tool_call_id in call_ids:
            return item.model_copy(update={"tool_call_id": call_ids[item.tool_call_id]})
        return item

    writes = update.items() if isinstance(update, dict) else update
    return type(update)([(key, moved(item) if key == "messages" else item) for key, item in writes])
