"""A turn's question and its answer, among a thread's messages."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from glassloop.base.messages import last_round
from glassloop.base.metadata_keys import RETURN_DIRECT, STEERED


def final_answer(result: Mapping[str, Any]) -> str:
    """The answer of the latest turn as text. It is empty while the turn is unfinished."""
    result = getattr(result, "value", result)  # the form of `invoke(..., version="v2")`
    messages = result.get("messages") or []
    reason = result.get("stop_reason", "done")
    if reason is None or not messages:
        return ""
    if reason == "return_direct":
        results = last_round(messages, skip_text=True)[1]
        direct = [r for r in results if RETURN_DIRECT in r.response_metadata]
        return "\n".join(r.text for r in direct or results[-1:])
    if (structured := result.get("structured_response")) is not None:
        from pydantic_core import to_json

        return to_json(structured, fallback=str).decode()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return str(message.text)
        if message.type == "human" and result.get("step_count") == 0:
            break  # a node ended the turn before any reply, and what is left is an earlier turn's
        if isinstance(message, ToolMessage) and RETURN_DIRECT in message.response_metadata:
            return str(message.text)
    return ""


def is_steered(message: BaseMessage) -> bool:
    """Whether a person sent it into a turn that was under way."""
    return bool(message.response_metadata.get(STEERED))


def is_question(message: BaseMessage) -> bool:
    """Whether a turn may have begun with it."""
    return message.type == "human" and not is_steered(message)
