"""Message content in the forms that Ollama's client takes: text, and images given as data."""

import base64
import os
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from glassloop.base.metadata_keys import NOTE
from glassloop.models.blocks import IMAGES, Block, placeholder, rewritten, source


def sendable(message: BaseMessage, has_vision: bool) -> BaseMessage:
    may_be_path = not isinstance(message, ToolMessage)
    return in_one_piece(message, lambda block: has_vision and _image(block, may_be_path))


def in_one_piece(message: BaseMessage, image_url: Callable[[Block], Any]) -> BaseMessage:
    """The message as one text and its images. A block with no `image_url` becomes a placeholder."""
    if isinstance(message, AIMessage):
        # Its other blocks are thinking and calls, which travel in fields of their own.
        metadata = {NOTE: message.response_metadata.get(NOTE)}
        return message.model_copy(
            update={"content": str(message.text), "response_metadata": metadata}
        )
    if isinstance(message.content, str):
        return message
    texts, images = [], []
    for block in message.content:
        if isinstance(block, str):
            texts.append(block)
        elif image := image_url(block):
            images.append({"type": "image_url", "image_url": image})
        else:
            texts.append(placeholder(block)["text"])
    return rewritten(message, "\n".join(texts), images)


def _image(block: Block, may_be_path: bool) -> str | None:
    """An image's base64 data or path. A tool's result cannot have a local file read."""
    if block.get("type") not in IMAGES or not (given := source(block)):
        return None
    if os.path.isfile(given):
        return given if may_be_path else None
    data = given.partition(",")[2] if given.startswith("data:") else given
    try:
        return data if base64.b64decode(data, validate=True) else None
    except ValueError:
        return None
