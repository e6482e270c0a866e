"""Under a live model, a stored output has to name today's replies and calls, not those of then."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.config import get_config
from langgraph.types import Command

from glassloop.base.messages import as_messages
from glassloop.base.upstream.tasks import read_state
from glassloop.experiments.replay.places import Place


def as_of_today(output: Any, place: Place) -> Any:
    if not (isinstance(output, Command) and output.update):
        return output
    is_dict = isinstance(output.update, dict)
    writes = [
        (key, _messages(item, place) if key == "messages" else item)
        for key, item in (output.update.items() if is_dict else output.update)
    ]
    return replace(output, update=dict(writes) if is_dict else writes)


def _messages(written: Any, place: Place) -> list[BaseMessage]:
    """The messages that a task wrote. The replies before it are paired from the latest back."""
    thread = read_state(get_config(), ["messages"], own_writes=False).get("messages", [])
    steps = list(place.turn.steps if place.turn else ())
    before = steps[: next((i for i, step in enumerate(steps) if step is place.step), 0)]
    then = [m for step in before for m in step.made if isinstance(m, AIMessage)]
    now = [m for m in as_messages(thread) if isinstance(m, AIMessage)]
    replies, ids = {}, {}
    for old, new in zip(reversed(then), reversed(now), strict=False):
        replies[old.id] = new
        left = list(new.tool_calls)
        for call in old.tool_calls:
            alike = (c for c in left if (c["name"], c["args"]) == (call["name"], call["args"]))
            if twin := next(alike, None):
                left.remove(twin)
                ids[call["id"]] = twin["id"]

    def moved(message: BaseMessage) -> BaseMessage:
        if isinstance(message, ToolMessage) and message.tool_call_id in ids:
            return message.model_copy(update={"tool_call_id": ids[message.tool_call_id]})
        return replies.get(message.id, message) if message.id else message

    return [moved(message) for message in as_messages(written)]
