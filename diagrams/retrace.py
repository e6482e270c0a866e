"""Retracing a turn from the state that `invoke` returned, for a graph that stores nothing.

The messages say when the model, the tools and the guard ran. Other nodes leave no trace, so
they are filled in only where the graph has one way through them.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import cache, partial
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.graph import END, START

from glassloop.base.errors import UsageError
from glassloop.base.fates import Refused, fate_of
from glassloop.base.messages import as_messages
from glassloop.base.metadata_keys import DURATION, NOTICE, STOP_REASON
from glassloop.diagrams.picture import Picture
from glassloop.diagrams.reasons import REPLY
from glassloop.threads.reading import StoredStep, StoredTurn, is_question

Stop = tuple[str, list[BaseMessage]]
"""A node that is known to have run, and what it wrote."""


def retrace(picture: Picture, result: Any) -> StoredTurn:
    state = getattr(result, "value", result)  # the form of `invoke(..., version="v2")`
    if not isinstance(state, Mapping) or not state.get("messages"):
        raise _needs_thread("run= takes the state that invoke returned, with its messages")
    models = picture.of_kind("model") or [n for n in ("model", "agent") if n in picture.nodes]
    tools, guards = picture.of_kind("tools"), picture.of_kind("guard")
    if len(models) != 1 or len(tools) > 1 or picture.nodes[models[0]].inside:
        raise _needs_thread("This graph is not one agent's loop, so its messages omit its path")
    if any((guard, models[0]) in picture.edges for guard in guards):
        raise _needs_thread("The messages do not say when a person granted more")
    reason = state.get("stop_reason", "done")
    if reason is None or "__interrupt__" in state:
        raise _needs_thread("This turn is unfinished")

    messages = _latest_turn(as_messages(list(state["messages"])), state.get("step_count"))
    stops = _stops(messages, models[0], tools, guards, is_ours="stop_reason" in state)
    between = cache(partial(_only_way, picture, {*models, *tools, *guards}))
    path: list[Stop] = []
    for (node, written), (following, _) in pairwise([(START, []), *stops, (END, [])]):
        replied = any(m.type == "ai" and NOTICE not in m.response_metadata for m in written)
        is_direct = node == models[0] and not written and (node, following) in picture.edges
        passed = [] if is_direct else between(node, following, replied)
        path += [(node, written), *((name, []) for name in passed)]
    never, onward = datetime.min, [(node,) for node, _ in path[1:]]
    steps = tuple(
        StoredStep(
            "node",
            node,
            never,
            never,
            _seconds(written),
            "finished",
            i,
            str(i),
            went_to=went_to,
            messages=tuple(written),
        )
        for i, ((node, written), went_to) in enumerate(zip(path, [*onward, ()], strict=True))
    )
    question = StoredStep("input", "", never, never, messages=tuple(messages[:1]))
    replies = sum(node == models[0] and bool(written) for node, written in stops)
    return StoredTurn(never, never, (question, *steps), replies, reason)


def _latest_turn(messages: list[BaseMessage], steps: int | None) -> list[BaseMessage]:
    """From the question on. A critic's message is no question: more steps lie before it."""
    replies = 0
    for index in reversed(range(len(messages))):
        replies += isinstance(messages[index], AIMessage) and not _is_guards(messages[index])
        if is_question(messages[index]) and replies >= (steps or 0):
            return messages[index:]
    if replies < (steps or 0):
        raise _needs_thread("Some of this turn's messages were removed")
    return messages


def _stops(
    messages: list[BaseMessage], model: str, tools: list[str], guards: list[str], *, is_ours: bool
) -> list[Stop]:
    stops: list[Stop] = []
    for message in messages:
        if isinstance(message, ToolMessage) and tools and stops:
            if stops[-1][0] != tools[0]:
                stops.append((tools[0], []))
            stops[-1][1].append(message)
        elif guards and _is_guards(message):
            last = stops[-1][1] if stops else []
            if last and all(map(_was_refused_at_the_end, last)):
                stops.pop()  # the guard answered these calls
            elif not stops or stops[-1][0] != model:
                stops.append((model, []))  # it saw the limit, and called no model
            stops.append((guards[0], [message]))
        elif isinstance(message, AIMessage):
            stops.append((model, [message]))
    if is_ours and stops and stops[-1][0] in tools:
        stops.append((model, []))
    return stops


def _was_refused_at_the_end(message: BaseMessage) -> bool:
    refusals = Refused("limit"), Refused("ended")
    return isinstance(message, ToolMessage) and fate_of(message) in refusals


def _is_guards(message: BaseMessage) -> bool:
    reason = message.response_metadata.get(STOP_REASON)
    return reason not in (None, "bad_output", "truncated", "refused")  # these are the model's


def _only_way(picture: Picture, known: set[str], start: str, end: str, replied: bool) -> list[str]:
    """The nodes between two known ones. Some are passed only after a reply."""
    unknown = picture.nodes.keys() - known
    leading = {node for node in unknown if end in picture.reach(node, without=known - {end})}
    way: list[str] = []
    while True:
        here = way[-1] if way else start
        options = [to for at, to in picture.edges if at == here and to in {end, *leading}]
        if not way:
            fit = [n for n in options if (REPLY in picture.edges[start, n].reasons) == replied]
            options = fit or options
        if len(options) != 1:
            raise _needs_thread(f"The messages do not say how the run got from {start} to {end}")
        if options == [end]:
            return way
        way += options


def _seconds(messages: list[BaseMessage]) -> float | None:
    times = (message.response_metadata.get(DURATION) for message in messages)
    return max((seconds for seconds in times if seconds is not None), default=None)


def _needs_thread(cause: str) -> UsageError:
    return UsageError(
        f"{cause}. Run the graph with a checkpointer, such as InMemorySaver(), and pass thread=."
    )
