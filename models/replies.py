"""From the message that a model sent to the one that the thread keeps."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    InvalidToolCall,
    ToolCall,
    message_chunk_to_message,
)
from langchain_core.messages.tool import tool_call

from glassloop.base.errors import UsageError
from glassloop.base.metadata_keys import RAW_TEXT, RECOVERED, REPAIRED, STOP_REASON
from glassloop.models.endings import ending, refusal_blocks
from glassloop.models.text.reader import Reading
from glassloop.models.text.shapes import Call
from glassloop.models.toolbox import Toolbox

REASONING = "reasoning_content"
"""The key of `additional_kwargs` under which LangChain looks for a model's thinking."""

EXCERPT = 2000
"""The most characters of a raw text or value that are stored."""

_SILENT_BLOCKS = ("text", "reasoning", "reasoning_content", "thinking", "redacted_thinking")


class BadOutput(Exception):
    """A reply that cannot be used. The model is told, and asked again."""

    def __init__(self, what: str, correction: str, empty: AIMessage | None = None) -> None:
        super().__init__(what)
        self.correction, self.empty = correction, empty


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
    if message.usage_metadata and "total_tokens" not in message.usage_metadata:
        return message.model_copy(update={"usage_metadata": None})  # The cache adds only a cost.
    return message


def cleaned(raw: AIMessage, reading: Reading, tools: Toolbox, place: int) -> AIMessage:
    """The reply without thinking or markup in its text, and with its calls ready to run."""
    reply = raw if reading.text == raw.text else with_text(raw, reading.text)
    if thinking := "\n\n".join(filter(None, reading.thinking)):
        earlier = raw.additional_kwargs.get(REASONING) or ""
        extras = {**raw.additional_kwargs, REASONING: earlier + thinking}
        reply = reply.model_copy(update={"additional_kwargs": extras})
    match ending(raw):
        case "truncated", _:
            return truncated(reply)
        case "refused", words:
            return ended(reply, "refused", words)
        case "void", reason:
            raise BadOutput(
                f"a reply that the provider declared void ({reason})",
                "Your reply was malformed, and no call in it ran. Answer or make the call again.",
            )
        case "failed", reason:
            raise IncompleteStreamError(f"the reply broke off, with the finish reason {reason}")
    if raw.tool_calls or raw.invalid_tool_calls:
        return with_calls(reply, [*raw.tool_calls, *raw.invalid_tool_calls], tools)
    if reading.calls and not reading.broken:
        seed = raw.id and f"{raw.id} {place} {raw.text!r}"
        reply = with_calls(reply, tool_calls(reading.calls, seed), tools)
        return marked(marked(reply, RECOVERED, reading.dialect), RAW_TEXT, excerpt(raw.text))
    return reply


def with_calls(
    reply: AIMessage, calls: Sequence[ToolCall | InvalidToolCall], tools: Toolbox
) -> AIMessage:
    """The reply with these calls, mended where they have one meaning, and a list of the repairs."""
    valid, invalid, repairs = [], [], []
    for call in calls:
        if mended := tools.mend(call):
            valid.append(mended)
            if mended["name"] != call["name"] or repr(mended["args"]) != repr(call["args"]):
                repairs += _repairs(call, mended)
        else:
            invalid.append(call)
    if repairs:
        reply = marked(reply, REPAIRED, repairs)
    elif valid == reply.tool_calls:
        return reply
    return reply.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid})


def _repairs(old: Mapping[str, Any], new: ToolCall) -> list[dict[str, Any]]:
    changes: list[tuple[str | None, Any, Any]]
    if old["name"] != new["name"] or not isinstance(old["args"], dict):
        before, after = ({"name": call["name"], "args": call["args"]} for call in (old, new))
        changes = [(None, before, after)]
    else:
        changes = [(key, old["args"].get(key), value) for key, value in new["args"].items()]
    return [
        {"call_id": old["id"], "argument": key, "before": _shown(was), "after": _shown(now)}
        for key, was, now in changes
        if repr(was) != repr(now)  # 1 == True
    ]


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
    if reading.call_in_thinking:
        raise BadOutput(
            "a tool call in the thinking only",
            "Your tool call was inside your thinking, so it did not run. Make the call now, after "
            "your thinking.",
        )
    if is_empty(reply):
        raise BadOutput("an empty reply", "Your reply was empty. Answer the question now.", reply)


def is_empty(reply: AIMessage) -> bool:
    if reply.tool_calls or reply.invalid_tool_calls or reply.text.strip():
        return False
    says_more = any(
        b.get("type") not in _SILENT_BLOCKS for b in reply.content if isinstance(b, dict)
    )
    return not (says_more or any(map(reply.additional_kwargs.get, ("audio", "parsed"))))


def tool_calls(calls: Iterable[Call], seed: str | None = None) -> list[ToolCall]:
    """With a seed the ids are the same each time, so that a cached reply leads to a cached one."""
    ids = (uuid.uuid5(uuid.NAMESPACE_OID, f"{seed} {n}") if seed else uuid.uuid4() for n in count())
    return [
        tool_call(name=name, args=args, id=f"call_{next(ids).hex[:24]}") for name, args in calls
    ]


def truncated(reply: AIMessage) -> AIMessage:
    return ended(reply, "truncated", "The model hit its token limit before it answered.")


def ended(reply: AIMessage, reason: str, if_silent: str) -> AIMessage:
    """A reply that ends the turn, with the text so far and no calls: they may be incomplete."""
    text = str(reply.text) if reply.text.strip() else if_silent
    extras = {k: v for k, v in reply.additional_kwargs.items() if k in (REASONING, "refusal")}
    blocks = [{"type": "text", "text": text}, *refusal_blocks(reply)]  # middleware looks for those
    content = text if isinstance(reply.content, str) else blocks
    update = {"content": content, "additional_kwargs": extras}
    bare = reply.model_copy(update={**update, "tool_calls": [], "invalid_tool_calls": []})
    return marked(bare, STOP_REASON, reason)


def final_text(reply: AIMessage) -> str:
    """The text after the last tool that the server ran. What comes before it is no answer."""
    blocks = reply.content_blocks
    ran = [at for at, block in enumerate(blocks) if block["type"] == "server_tool_result"]
    return "".join(b["text"] for b in blocks[max(ran, default=0) :] if b["type"] == "text")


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
