"""A thread's messages, and their invariant: each call has exactly one result, directly after it.

Hosted providers reject a thread for good once that fails.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langchain_core.messages.tool import tool_call
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.failures import is_placeholder, malformed, outcome_unknown

Placeholder = Callable[[Mapping[str, Any]], ToolMessage]
"""Makes the result of a call that has none."""

NO_ID = "call_noid_"
"""How the id starts that we give to a call that came without one."""

_ROLES = {"human", "user", "ai", "assistant", "system", "developer"}


class _Paired(list[BaseMessage]):
    """A thread that this step has checked already."""


def as_messages(written: Any) -> list[BaseMessage]:
    """One write, in any of LangChain's forms, as a list of whole messages."""
    items = written if isinstance(written, list) and not _is_pair(written) else [written]
    return [message_chunk_to_message(message) for message in convert_to_messages(items)]


def _is_pair(items: list[Any]) -> bool:
    """A lone `("ai", "text")` comes back from storage as a list, and is still one message."""
    is_role = len(items) == 2 and isinstance(items[0], str) and items[0] in _ROLES
    return is_role and isinstance(items[1], str | list)


def last_round(
    messages: Sequence[Any], *, skip_text: bool = False
) -> tuple[list[ToolCall], list[ToolMessage]]:
    """The calls of the latest reply (or of the latest one with calls), and the results so far."""
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            results.append(message)
        elif isinstance(message, AIMessage) and (message.tool_calls or not skip_text):
            return message.tool_calls, results[::-1]
    return [], []


def last_reply(messages: Sequence[Any]) -> AIMessage | None:
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message
    return None


def open_calls(messages: Sequence[Any]) -> list[ToolCall]:
    """The calls of the latest reply that have no result yet."""
    calls, results = last_round(messages)
    answered = {result.tool_call_id for result in results}
    return [call for call in calls if call["id"] not in answered]


def starts_with(messages: list[Any], start: list[Any]) -> bool:
    """It takes next to no time while they are the same objects. In doubt it says no."""
    try:
        return messages[: len(start)] == start
    except Exception:  # an artifact that does not compare, such as an array
        return False


def is_paired(messages: Sequence[Any]) -> bool:
    """Whether the invariant holds."""
    waiting: list[str | None] = []
    for message in messages:
        kind = message.type
        if kind == "tool":
            if message.tool_call_id not in waiting:
                return False
            waiting.remove(message.tool_call_id)
        elif waiting:
            return False
        elif kind == "ai":
            for call in _calls(message) if message.invalid_tool_calls else message.tool_calls:
                waiting.append(call["id"])
    return not waiting


def mend(
    messages: Sequence[BaseMessage], placeholder: Placeholder = outcome_unknown
) -> list[BaseMessage]:
    """Move each result to its call, drop doubles, and give the missing ones a placeholder.

    A result whose call is nowhere stays where it is: it is the user's data.
    """
    rounds: list[tuple[BaseMessage, dict[str | None, ToolMessage]]] = []
    owner: dict[str | None, dict[str | None, ToolMessage]] = {}
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in owner:
            results = owner[message.tool_call_id]
            if message.tool_call_id not in results or not is_placeholder(message):
                results[message.tool_call_id] = message
        else:
            rounds.append((message, {}))
            owner.update({call["id"]: rounds[-1][1] for call in _calls(message)})
    mended: list[BaseMessage] = []
    for message, results in rounds:
        mended.append(message)
        mended += [results.get(call["id"]) or placeholder(call) for call in _calls(message)]
    return mended


def repair(
    messages: list[BaseMessage],
    placeholder: Placeholder,
    *,
    can_rewrite: bool,
    checked: list[BaseMessage] | None = None,
) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The mended thread, and the write that makes the stored one so, as far as its reducer can.

    A caller that comes back in each step keeps the list `checked`. Only the rest is read.
    """
    checked = [] if checked is None else checked
    if not starts_with(messages, checked):
        checked.clear()
    new = messages[len(checked) :]
    if not all(isinstance(message, BaseMessage) for message in new):
        # An `Overwrite`, or a reducer of the user's own, has left tuples as they were written.
        return repair(as_messages(list(messages)), placeholder, can_rewrite=can_rewrite)
    if is_paired(new):
        checked += new
        return _Paired(messages), []
    thread = mend(messages, placeholder)
    if thread[: len(messages)] == messages:
        return thread, thread[len(messages) :]
    return thread, [RemoveMessage(REMOVE_ALL_MESSAGES), *thread] if can_rewrite else []


def sendable(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The messages in a form that every provider takes: mended, and stray results as text."""
    if isinstance(messages, _Paired) or is_paired(messages):
        return messages
    sent: list[BaseMessage] = []
    expected: set[str | None] = set()
    for message in mend(messages):
        if not isinstance(message, ToolMessage):
            expected = {call["id"] for call in _calls(message)}
        elif message.tool_call_id not in expected:
            message = HumanMessage(f"Result of {message.name or 'a tool'}: {message.text}")
        sent.append(message)
    return sent


def with_sound_calls(message: AIMessage) -> tuple[AIMessage, list[ToolMessage]]:
    """Give each call an id of its own, and turn unparseable calls into calls that have failed.

    Providers disagree about whether an invalid call needs a result. An ordinary one always does.
    """
    ids = {call["id"] for call in message.tool_calls if call["id"] is not None}
    if len(ids) == len(message.tool_calls) and not message.invalid_tool_calls:
        return message, []
    taken: set[str] = set()

    def unique(given: str | None) -> str:
        chosen = given if given is not None and given not in taken else _new_id(given)
        taken.add(chosen)
        return chosen

    calls = [
        tool_call(name=c["name"], args=c["args"], id=unique(c["id"])) for c in message.tool_calls
    ]
    failures = []
    for broken in message.invalid_tool_calls:
        calls.append(tool_call(name=broken["name"] or "unknown", args={}, id=unique(broken["id"])))
        text = (
            f"Error: the arguments could not be parsed: {str(broken['args'])[:200]}\n"
            "Make the call again, with its arguments as one valid JSON object."
        )
        failures.append(malformed(calls[-1], text))
    return message.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []}), failures


def _new_id(given: str | None) -> str:
    return f"{NO_ID if given is None else 'call_'}{uuid.uuid4().hex[:24]}"


def _calls(message: BaseMessage) -> list[Mapping[str, Any]]:
    """Every call that a provider wants a result for, the unparseable ones included."""
    if not isinstance(message, AIMessage):
        return []
    calls: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls]
    return [call for call in calls if call["id"] is not None]
