"""Content blocks that a model cannot take are sent as text, so that they cannot break a thread."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

Block = dict[str, Any]

_NEEDS = {
    "image": ("image_inputs", "image_tool_message"),
    "image_url": ("image_inputs", "image_tool_message"),
    "audio": ("audio_inputs",),
    "video": ("video_inputs",),
    "file": ("pdf_inputs", "pdf_tool_message"),
}
"""For each type of block in a tool's result, the entries of a model's profile that rule it out."""


def for_profile(messages: Sequence[BaseMessage], profile: Any) -> Sequence[BaseMessage]:
    """The messages, less the blocks in tool results that the model's profile rules out."""
    if not isinstance(profile, Mapping):
        return messages

    def takes(block: Block) -> bool:
        needs = _NEEDS.get(block.get("type", ""), ())
        if "image_inputs" in needs and link(block):
            needs += ("image_url_inputs",)
        return all(profile.get(need) is not False for need in needs)

    return [
        with_placeholders(message, takes)
        if isinstance(message.content, list) and isinstance(message, ToolMessage)
        else message
        for message in messages
    ]


def with_placeholders(message: BaseMessage, takes: Callable[[Block], bool]) -> BaseMessage:
    content = [
        block if isinstance(block, str) or takes(block) else placeholder(block)
        for block in message.content
    ]
    return message.model_copy(update={"content": content})


def placeholder(block: Block) -> Block:
    if isinstance(block.get("text"), str):
        return {"type": "text", "text": block["text"]}
    kind = str(block.get("type", "content")).removesuffix("_url")
    where = f": {link(block)[:200]}" if link(block) else ""
    return {"type": "text", "text": f"[{kind} that this model cannot read{where}]"}


def without_made_up_id(block: str | Block) -> str | Block:
    """LangChain gives a random id to each block that it makes, such as those of an MCP result."""
    if isinstance(block, str) or not str(block.get("id")).startswith("lc_"):
        return block
    return {key: value for key, value in block.items() if key != "id"}


def source(block: Block) -> str:
    """A block's URL, path or data, in any of LangChain's formats."""
    given = block.get("image_url") or block.get("url") or block.get("base64") or block.get("data")
    given = given.get("url") if isinstance(given, dict) else given
    return given if isinstance(given, str) else ""


def link(block: Block) -> str:
    return source(block) if "://" in source(block)[:16] else ""


def media_of(message: BaseMessage) -> list[Block]:
    blocks = message.content if isinstance(message.content, list) else ()
    return [block for block in blocks if isinstance(block, dict) and block.get("type") in _NEEDS]


def images_of(message: BaseMessage) -> list[Block]:
    if isinstance(message.content, str):
        return []
    return [block for block in message.content if isinstance(block, dict) and "image_url" in block]


def rewritten(message: BaseMessage, text: str) -> BaseMessage:
    """A copy with other text and the same images."""
    images = images_of(message)
    content = [{"type": "text", "text": text}, *images] if images else text
    return message.model_copy(update={"content": content})


def mime_type(block: Block) -> str | None:
    stated = re.match(r"data:([^;,]+)", source(block))
    return stated[1] if stated else block.get("mime_type")
