"""Mistral, whose servers are strict about the order of roles and the form of ids."""

import hashlib
import re

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_openai_image_block,
)

from glassloop.models.blocks import Block, is_whole_image
from glassloop.models.providers.hosted import Hosted
from glassloop.models.request import Request, Sent

FAMILY = re.compile(r"(mi[sx]|minis|codes|devs|magis|pix)tral", re.IGNORECASE)
"""The models that other servers, such as vLLM, hold to the same rules."""

AFTER_RESULTS = "I have the results."


class Mistral(Hosted):
    no_calls = "none"

    def acceptable(self, sent: Sent, request: Request) -> list[BaseMessage]:
        return in_order(list(map(_with_image_urls, super().acceptable(sent, request))))

    def takes(self, block: Block) -> bool:
        if block.get("type") == "image" and not is_whole_image(block):
            return False
        return block.get("type") != "file" and super().takes(block)


def _with_image_urls(message: BaseMessage) -> BaseMessage:
    """The client puts a user's images in the API's form, but not a tool's."""
    if not isinstance(message, ToolMessage) or isinstance(message.content, str):
        return message
    content = [
        convert_to_openai_image_block(b) if isinstance(b, dict) and b.get("type") == "image" else b
        for b in message.content
    ]
    return message.model_copy(update={"content": content})


def in_order(messages: list[BaseMessage]) -> list[BaseMessage]:
    """A user's message may not follow a tool's result, so a reply goes between them."""
    ordered: list[BaseMessage] = []
    for message in messages:
        if isinstance(message, HumanMessage) and ordered and isinstance(ordered[-1], ToolMessage):
            ordered.append(AIMessage(AFTER_RESULTS))
        ordered.append(message)
    return ordered


def with_short_ids(message: BaseMessage) -> BaseMessage:
    """Each call's id as nine letters or digits. Mistral's own client sees to that itself."""
    if isinstance(message, ToolMessage):
        return message.model_copy(update={"tool_call_id": _short(message.tool_call_id)})
    if isinstance(message, AIMessage):
        calls = [{**call, "id": _short(call["id"] or "")} for call in message.tool_calls]
        return message.model_copy(update={"tool_calls": calls})
    return message


def _short(given: str) -> str:
    is_short = re.fullmatch(r"[a-zA-Z0-9]{9}", given)
    return given if is_short else hashlib.sha256(given.encode()).hexdigest()[:9]
