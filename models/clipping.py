"""What a message costs in tokens, and shorter copies that tell the model what is missing."""

import json
import string
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from glassloop.models.blocks import media_of, rewritten
from glassloop.models.replies import REASONING

MESSAGE_TOKENS = 8
IMAGE_TOKENS = 768
MIN_TOKENS = 64
"""Nothing is clipped to less."""

_RESULT_NOTE = "\n[Result clipped: {} characters left out. Ask for a smaller part.]\n"
_NOTE = "\n[{} characters are not shown here, to save space.]\n"
_COUNTED = ("text", "image", "tool_use", "tool_call", "function_call")
"""Blocks that are counted as a reply's text, media or calls. The others count as their JSON."""
_WORDY = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))


def tokens(text: str) -> int:
    """An estimate. Letters pack four to a token; digits, signs and other scripts pack worse."""
    data = text.encode(errors="replace")
    dense = data.translate(None, _WORDY)
    foreign = len(dense.translate(None, _ASCII))
    return (len(data) - len(dense)) // 4 + (len(dense) - foreign) + foreign // 3 + 1


def call_tokens(call: ToolCall) -> int:
    return tokens(call["name"] + _json(call["args"])) + MESSAGE_TOKENS


def message_tokens(message: BaseMessage) -> int:
    size = tokens(message.text) + MESSAGE_TOKENS + IMAGE_TOKENS * len(media_of(message))
    if not isinstance(message, AIMessage):
        return size
    thinking = message.additional_kwargs.get(REASONING) or ""
    others = [b for b in message.content if isinstance(b, dict) and b.get("type") not in _COUNTED]
    size += sum(tokens(text) for text in (thinking, *map(_json, others)) if text)
    return size + sum(map(call_tokens, message.tool_calls))


def without_thinking(reply: AIMessage) -> AIMessage:
    extras = {key: value for key, value in reply.additional_kwargs.items() if key != REASONING}
    return reply.model_copy(update={"additional_kwargs": extras})


def clipped(message: BaseMessage, share: int) -> BaseMessage:
    """The start and the end of a result or of a user's message, with a note in between."""
    text, media = str(message.text), media_of(message)
    if IMAGE_TOKENS * len(media) > share - MIN_TOKENS:
        media = []
    share -= MESSAGE_TOKENS + IMAGE_TOKENS * len(media)
    text = _ends(text, share, _RESULT_NOTE if isinstance(message, ToolMessage) else _NOTE)
    return rewritten(message, text, media)


def clipped_reply(reply: AIMessage, allowance: int) -> AIMessage:
    """A reply whose long text and long arguments share the allowance."""
    values = [str(reply.text), *(v for call in reply.tool_calls for v in call["args"].values())]
    long = sum(tokens(_json(value)) > MIN_TOKENS for value in values)
    share = max(allowance // max(long, 1), MIN_TOKENS)

    def short(value: Any) -> Any:
        text = value if isinstance(value, str) else _json(value)
        return _ends(text, share, _NOTE) if tokens(text) > share else value

    calls = [
        {**call, "args": {key: short(value) for key, value in call["args"].items()}}
        for call in reply.tool_calls
    ]
    return reply.model_copy(update={"content": short(str(reply.text)), "tool_calls": calls})


def _ends(text: str, share: int, note: str) -> str:
    keep = len(text)
    while True:
        tail = keep // 4
        shorter = text[: keep - tail] + note.format(len(text) - keep) + text[len(text) - tail :]
        if (size := tokens(shorter)) <= share or not keep:
            return shorter
        keep = int(keep * 0.95 * share / size)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
