"""From the message that a model sent to the one that the thread keeps."""

import uuid
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.messages.tool import tool_call

from glassloop.base.metadata_keys import RECOVERED, STOP_REASON
from glassloop.models.text.reader import Reading
from glassloop.models.text.shapes import Call
from glassloop.models.toolbox import Toolbox

REASONING = "reasoning_content"
"""The key of `additional_kwargs` under which LangChain looks for a model's thinking."""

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
        calls = [{**call, "args": tools.fit(call["name"], call["args"])} for call in raw.tool_calls]
        unchanged = repr(calls) == repr(raw.tool_calls)  # 1 == 1.0 == True, but not as arguments.
        return reply if unchanged else reply.model_copy(update={"tool_calls": calls})
    if reading.calls and not reading.broken:
        reply = reply.model_copy(update={"tool_calls": tool_calls(reading.calls, tools)})
        return marked(reply, RECOVERED, reading.dialect)
    return reply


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


def tool_calls(calls: Iterable[Call], tools: Toolbox) -> list[ToolCall]:
    return [
        tool_call(name=name, args=tools.fit(name, args), id=f"call_{uuid.uuid4().hex[:24]}")
        for name, args in calls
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
