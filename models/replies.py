"""From the message that a model sent to the one that the thread keeps."""

import json
import uuid
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, message_chunk_to_message
from langchain_core.messages.tool import tool_call

from glassloop.base.errors import UsageError
from glassloop.base.metadata_keys import RAW_TEXT, RECOVERED, REPAIRED, STOP_REASON
from glassloop.models.text.reader import Reading
from glassloop.models.text.shapes import Call
from glassloop.models.toolbox import Toolbox

REASONING = "reasoning_content"
"""The key of `additional_kwargs` under which LangChain looks for a model's thinking."""

EXCERPT = 2000
"""The most characters of a raw text or value that are stored."""

_FINISH_KEYS = ("done_reason", "finish_reason", "stop_reason", "stopReason")
_TOKEN_LIMITS = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_SILENT_BLOCKS = ("text", "reasoning", "thinking", "redacted_thinking")


class BadOutput(Exception):
    """A reply that cannot be used. The model is told, and asked again."""

    def __init__(self, what: str, correction: str, empty: AIMessage | None = None) -> None:
        super().__init__(what)
        self.correction, self.empty = correction, empty


def empty_reply(reply: AIMessage) -> BadOutput:
    return BadOutput("an empty reply", "Your reply was empty. Answer the question now.", reply)


def broken_call() -> BadOutput:
    return BadOutput(
        "a tool call that could not be read",
        "Your tool call was cut off or malformed. Send the whole call again, with valid JSON.",
    )


def as_reply(output: object) -> AIMessage:
    if isinstance(output, str):
        return AIMessage(str(output))
    message = message_chunk_to_message(output) if isinstance(output, BaseMessage) else output
    if not isinstance(message, AIMessage):
        raise UsageError(
            f"The model returned a {type(output).__name__}, not an AIMessage. Pass a chat model "
            "with no output parser; for structured output, use response_format."
        )
    return message


def cleaned(raw: AIMessage, reading: Reading, tools: Toolbox) -> AIMessage:
    """The reply without thinking or markup in its text, and with its calls ready to run."""
    reply = raw if reading.text == raw.text else with_text(raw, reading.text)
    if thinking := "\n\n".join(filter(None, reading.thinking)):
        earlier = raw.additional_kwargs.get(REASONING) or ""
        extras = {**raw.additional_kwargs, REASONING: earlier + thinking}
        reply = reply.model_copy(update={"additional_kwargs": extras})
    if is_cut_short(raw):
        return truncated(reply)
    if raw.tool_calls or raw.invalid_tool_calls:
        return with_calls(reply, raw.tool_calls, tools)
    if reading.calls and not reading.broken:
        reply = with_calls(reply, tool_calls(reading.calls), tools)
        return marked(marked(reply, RECOVERED, reading.dialect), RAW_TEXT, excerpt(raw.text))
    return reply


def with_calls(reply: AIMessage, calls: list[ToolCall], tools: Toolbox) -> AIMessage:
    """The reply with these calls, their arguments fitted to the tools' schemas."""
    fitted = [{**call, "args": tools.fit(call["name"], call["args"])} for call in calls]
    repairs = [
        {"call_id": old["id"], "argument": key, "before": _shown(was), "after": _shown(now)}
        for old, new in zip(calls, fitted, strict=True)
        for key, was, now in _changes(old["args"], new["args"])
    ]
    if repairs:
        reply = marked(reply, REPAIRED, repairs)
    elif calls is reply.tool_calls:
        return reply
    return reply.model_copy(update={"tool_calls": fitted})


def _changes(old: Any, new: Any) -> list[tuple[str, Any, Any]]:
    pairs = [(key, old.get(key), new.get(key)) for key in {**old, **new}]
    return [(key, was, now) for key, was, now in pairs if repr(was) != repr(now)]  # 1 == True


def _shown(value: Any) -> str:
    return excerpt(json.dumps(value, ensure_ascii=False, default=str))


def excerpt(text: str) -> str:
    half = EXCERPT // 2
    return str(text) if len(text) <= EXCERPT else f"{text[:half]} […] {text[-half:]}"


def check_usable(reply: AIMessage, reading: Reading) -> None:
    if reply.tool_calls or reply.invalid_tool_calls or STOP_REASON in reply.response_metadata:
        return
    if reading.broken:
        raise broken_call()
    if reply.text.strip():
        return
    # The standard blocks show a refusal that a provider reports only in the metadata.
    blocks: list[Any] = [*(b for b in reply.content if isinstance(b, dict)), *reply.content_blocks]
    says_more = any(block.get("type") not in _SILENT_BLOCKS for block in blocks)
    extras = any(reply.additional_kwargs.get(key) for key in ("refusal", "audio", "parsed"))
    if not (says_more or extras):
        raise empty_reply(reply)


def tool_calls(calls: Iterable[Call]) -> list[ToolCall]:
    return [
        tool_call(name=name, args=args, id=f"call_{uuid.uuid4().hex[:24]}") for name, args in calls
    ]


def is_cut_short(reply: AIMessage) -> bool:
    """Whether the provider says that the token limit ended the reply."""
    metadata = reply.response_metadata
    reasons = [metadata[key] for key in _FINISH_KEYS if key in metadata]
    if isinstance(details := metadata.get("incomplete_details"), dict):
        reasons.append(details.get("reason"))
    return any(str(getattr(each, "name", each)).lower() in _TOKEN_LIMITS for each in reasons)


def truncated(reply: AIMessage) -> AIMessage:
    """The text so far, and no calls: their arguments may be incomplete."""
    text = (
        str(reply.text)
        if reply.text.strip()
        else "The model hit its token limit before it answered."
    )
    extras = {key: value for key, value in reply.additional_kwargs.items() if key == REASONING}
    content = text if isinstance(reply.content, str) else [{"type": "text", "text": text}]
    update = {"content": content, "additional_kwargs": extras}
    bare = reply.model_copy(update={**update, "tool_calls": [], "invalid_tool_calls": []})
    return marked(bare, STOP_REASON, "truncated")


def marked(reply: AIMessage, mark: str, value: object) -> AIMessage:
    return reply.model_copy(update={"response_metadata": {**reply.response_metadata, mark: value}})


def with_text(message: AIMessage, text: str) -> AIMessage:
    """A copy with other text, in the place of the first text block if the content is a list."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": text})
    blocks: list[Any] = []
    for block in message.content:
        if isinstance(block, dict) and block.get("type") != "text":
            blocks.append(block)
        elif text:
            blocks.append({**block, "text": text} if isinstance(block, dict) else text)
            text = ""
    if text:
        blocks.append({"type": "text", "text": text})
    return message.model_copy(update={"content": blocks})
