"""A tool's `Command` that leads elsewhere, in a round that has other calls.

LangGraph would act on it at once: the other calls' edges would still lead to the model, and a
command for the parent would drop their results and any second command. So the tools node holds
such a command back, and the agent node releases the round's commands as one.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langgraph.types import Command, Send

from glassloop.base.messages import last_round
from glassloop.base.upstream.nesting import ParentTask, update_of
from glassloop.base.upstream.tasks import gotos_of
from glassloop.nodes.run import Run
from glassloop.nodes.turn import hold


def held_back(
    calls: Sequence[ToolCall], outputs: Sequence[Any], thread: Sequence[Any], run: Run
) -> list[Any]:
    """The calls' outputs, in which each command that must wait leaves only its call's result."""
    is_alone = len(last_round(thread)[0]) == 1
    kept: list[Any] = []
    for call, output in zip(calls, outputs, strict=True):
        for item in output if isinstance(output, list) else [output]:
            is_elsewhere = isinstance(item, Command) and (item.goto or item.graph)
            # On a plain graph, even a lone `goto` would only add to the edge to the model.
            if not is_elsewhere or (is_alone and (item.graph or run.is_compiled)):
                kept.append(item)
            elif item.graph:
                kept += [_result_of(call, item), Command(update=hold([[call["id"], item]]))]
            else:
                waiting = [call["id"], Command(goto=item.goto)]
                kept += [replace(item, goto=()), Command(update=hold([waiting]))]
    return kept


def released(held: Sequence[Any], thread: Sequence[BaseMessage], run: Run) -> Command[Any]:
    """One command for the round. Those for the parent come before those for this graph."""
    calls, results = last_round(thread, skip_text=True)
    place = {call["id"]: index for index, call in enumerate(calls)}
    held = sorted(held, key=lambda entry: place.get(entry[0], len(place)))
    if not (outward := [(id, command) for id, command in held if command.graph]):
        return Command(goto=[route for _, command in held for route in gotos_of(command)])

    # Of handoffs to different nodes, the earliest call's is followed. Every `Send` is.
    chosen = next(filter(None, (_nodes(command) for _, command in outward)), [])
    sends = [r for _, command in outward for r in gotos_of(command) if isinstance(r, Send)]
    passed_over = {id for id, command in outward if _nodes(command) not in ([], chosen)}
    results = [_not_followed(r, chosen) if r.tool_call_id in passed_over else r for r in results]

    parent = ParentTask(run.config if run.is_compiled else {})
    writes: list[tuple[str, Any]] = []
    said: list[BaseMessage] = []
    for _, command in outward:
        messages, others = update_of(command)
        said += [message for message in messages if message not in said]
        # A key with no reducer takes one value in a step, so the earliest call's is kept.
        taken = {key for key, _ in writes if parent.replaces(key) or not parent.in_graph}
        writes += [(key, item) for key, item in others if key not in taken]
    if said:
        writes.append(("messages", _with_results(said, results)))
    merged = dict(writes) if len(dict(writes)) == len(writes) else writes
    sends = [_with_their_results(send, results) for send in sends]
    return Command(graph=outward[0][1].graph, update=merged, goto=[*chosen, *sends])


def _nodes(command: Command[Any]) -> list[str]:
    return [route for route in gotos_of(command) if isinstance(route, str)]


def _result_of(call: ToolCall, command: Command[Any]) -> ToolMessage:
    carried = [_carried(route) for route in gotos_of(command) if isinstance(route, Send)]
    for message in chain(update_of(command)[0], *carried):
        if isinstance(message, ToolMessage) and message.tool_call_id == call["id"]:
            return message.model_copy()
    text = f"Handed off to {', '.join(nodes)}." if (nodes := _nodes(command)) else "Handed back."
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"])


def _not_followed(result: ToolMessage, chosen: list[str]) -> ToolMessage:
    text = f"Not followed: an earlier call of this reply handed off to {', '.join(chosen)}."
    return result.model_copy(update={"content": text, "status": "error"})


def _carried(send: Send) -> list[Any]:
    messages = send.arg.get("messages") if isinstance(send.arg, dict) else None
    return messages if isinstance(messages, list) else []


def _with_their_results(send: Send, results: list[ToolMessage]) -> Send:
    """A `Send` that carries the reply also gets the results of the calls that are left in that."""
    said = _carried(send)
    ids = [call["id"] for call in last_round(said, skip_text=True)[0]]
    if not (theirs := [result for result in results if result.tool_call_id in ids]):
        return send
    twin = copy.copy(send)
    twin.arg = {**send.arg, "messages": _with_results(said, theirs)}
    return twin


def _with_results(said: list[BaseMessage], results: list[ToolMessage]) -> list[BaseMessage]:
    """What the commands tell the parent, with the whole round's results where they name any."""
    ids = {result.tool_call_id for result in results}
    rest = [m for m in said if getattr(m, "tool_call_id", None) not in ids]
    for index, message in enumerate(rest):
        if any(call["id"] in ids for call in getattr(message, "tool_calls", ())):
            return [*rest[: index + 1], *results, *rest[index + 1 :]]
    return [*results, *rest] if len(rest) < len(said) else said
