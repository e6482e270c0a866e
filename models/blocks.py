"""The blocks of a tool's result, each sent where the model can take it, or else as text."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

Block = dict[str, Any]
Place = Literal["result", "user"] | None
"""Where a block is sent: in the tool's message, in a user's message after it, or nowhere."""

IMAGES = ("image", "image_url")
MEDIA = (*IMAGES, "audio", "video", "file")


def place_by_profile(block: Block, profile: Mapping[str, Any]) -> Place:
    """A block stays in the result unless the model's profile rules that out."""
    kind = {"image_url": "image", "file": "pdf"}.get(block.get("type", ""), block.get("type"))
    needs = [f"{kind}_inputs", *([f"{kind}_url_inputs"] if link(block) else ())]
    if block.get("type") in MEDIA and any(profile.get(need) is False for need in needs):
        return None
    if profile.get(f"{kind}_tool_message") is False:
        return "user" if kind == "image" else None
    return "result"


def with_blocks_placed(
    messages: Sequence[BaseMessage], place: Callable[[Block], Place]
) -> list[BaseMessage]:
    """A round's results must stay together, so the images that leave them follow the last."""
    placed: list[BaseMessage] = []
    moved: list[str | Block] = []
    for at, message in enumerate(messages, 1):
        if isinstance(message.content, list) and isinstance(message, ToolMessage):
            kept: list[str | Block] = []
            for block in message.content:
                if isinstance(block, str) or (where := place(block)) == "result":
                    kept.append(block)
                elif where == "user":
                    label = f"[image {len(moved) // 2 + 1} of the tool results]"
                    kept.append({"type": "text", "text": f"{label} is in the next message."})
                    moved += [{"type": "text", "text": label}, block]
                else:
                    kept.append(placeholder(block))
            message = message.model_copy(update={"content": kept})
        placed.append(message)
        if moved and not (at < len(messages) and isinstance(messages[at], ToolMessage)):
            placed.append(HumanMessage(moved))
            moved = []
    return placed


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


def is_whole_image(block: Block) -> bool:
    """Whether it can be written as a URL: it is a link, or data of a known type."""
    return block.get("type") in IMAGES and bool(link(block) or (source(block) and mime_type(block)))


def media_of(message: BaseMessage) -> list[Block]:
    blocks = message.content if isinstance(message.content, list) else ()
    return [block for block in blocks if isinstance(block, dict) and block.get("type") in MEDIA]


def rewritten(message: BaseMessage, text: str, media: Sequence[Block] | None = None) -> BaseMessage:
    """A copy with other text, and with these media or else the same."""
    media = media_of(message) if media is None else media
    content = [{"type": "text", "text": text}, *media] if media else text
    return message.model_copy(update={"content": content})


def mime_type(block: Block) -> str | None:
    stated = re.match(r"data:([^;,]+)", source(block))
    return stated[1] if stated else block.get("mime_type")
