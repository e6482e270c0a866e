"""What the hosted providers have in common: native tool calls, strict rules, and own retries."""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from glassloop.base.io import Io
from glassloop.base.metadata_keys import CORRECTIONS, ROOM
from glassloop.models.backend import Backend, Setup
from glassloop.models.binding import without_tools
from glassloop.models.blocks import IMAGES, Block, Place, mime_type
from glassloop.models.identity_cache import IdentityCache
from glassloop.models.replies import broken_call, excerpt, is_empty
from glassloop.models.request import Request, Sent, Tool
from glassloop.models.toolbox import tool_name

M = TypeVar("M", bound=BaseMessage)

NO_REPLY = "(no reply)"

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TAKES_SCHEMAS = re.compile(r"\b(gpt-(4o|4\.1|[5-9])|claude-[a-z]+-(4-[5-9]|[5-9])|grok-[4-9])\b")
"""For a model that its client has no profile of, such as one with a date in its name."""
_SIGNED = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
"""The types of content block that Claude signs against all that came before them."""


class Hosted(Backend):
    recovers_calls = False
    signs_thinking = False

    def __init__(self, model: Any, setup: Setup) -> None:
        super().__init__(model, setup)
        self._renamed: IdentityCache[list[Tool]] = IdentityCache()

    async def has_native_output(self, with_tools: bool, io: Io) -> bool:
        if not getattr(self.model, "profile", None):
            return bool(_TAKES_SCHEMAS.search(self.name.lower()))
        return await super().has_native_output(with_tools, io)

    async def answer(self, request: Request, io: Io) -> AIMessage:
        """Bedrock cannot forbid calls, and some servers, Ollama's among them, ignore the choice."""
        reply = await self.with_aliases(request, io)
        if not (request.wrap_up and request.tool_choice == "none" and reply.tool_calls):
            return reply
        said = excerpt(json.dumps(reply.tool_calls, ensure_ascii=False, default=str))
        problem = "a tool call where none was allowed, so the tools were taken away"
        request.log.add(CORRECTIONS, problem=problem, reply=said, note=request.note)
        messages, bound = list(map(self._unsigned, request.messages)), without_tools(request.bound)
        bare = replace(request, messages=messages, tools=(), bound=bound)
        return self._unsigned(await super().answer(bare, io))

    async def invoke(self, sent: Sent, config: RunnableConfig, io: Io) -> Any:
        try:
            return await super().invoke(sent, config, io)
        except Exception as error:
            if self.is_bad_call(error):
                raise broken_call() from error
            raise

    def is_bad_call(self, error: Exception) -> bool:
        """Whether the server could not read the model's call. Groq says so through any client."""
        return "tool_use_failed" in f"{error} {getattr(error, 'body', '')}"

    async def with_aliases(self, request: Request, io: Io) -> AIMessage:
        """A tool whose name the provider would refuse, such as `files.read`, goes by an alias."""
        names = filter(None, map(tool_name, request.tools))
        real = {alias(name): name for name in names if alias(name) != name}
        if not real:
            return await super().answer(request, io)
        tools = self._renamed.get(request.tools, lambda: list(map(_aliased, request.tools)))
        choice = request.tool_choice
        choice = alias(choice) if choice in real.values() else choice
        reply = await super().answer(replace(request, tools=tools, tool_choice=choice), io)
        calls = [
            {**call, "name": real.get(call["name"], call["name"])} for call in reply.tool_calls
        ]
        return reply.model_copy(update={"tool_calls": calls})

    def acceptable(self, sent: Sent, request: Request) -> list[BaseMessage]:
        """No signature holds in a request that was shrunk, or from a reply to one."""
        is_shrunk = bool(request.token_limit)
        return [
            _acceptable(self._unsigned(m) if is_shrunk or ROOM in m.response_metadata else m)
            for m in super().acceptable(sent, request)
        ]

    def _unsigned(self, message: M) -> M:
        if not self.signs_thinking or message.type != "ai" or isinstance(message.content, str):
            return message
        kept = [b for b in message.content if isinstance(b, str) or b.get("type") not in _SIGNED]
        return message.model_copy(update={"content": kept})

    def place(self, block: Block, sent: Sent) -> Place:
        return super().place(block, sent) if self.takes(block) else None

    def takes(self, block: Block) -> bool:
        """Whether the provider's API has a form for this block."""
        kinds = {**dict.fromkeys(IMAGES, _PICTURES), "file": ("application/pdf",)}
        if block.get("type") in kinds:
            return mime_type(block) in (None, *kinds[block["type"]])
        return block.get("type") not in ("audio", "video")


def _acceptable(message: BaseMessage) -> BaseMessage:
    if isinstance(message, ToolMessage) and message.name and alias(message.name) != message.name:
        return message.model_copy(update={"name": alias(message.name)})
    if isinstance(message, AIMessage):
        calls = [{**call, "name": alias(call["name"])} for call in message.tool_calls]
        if calls != message.tool_calls:
            return message.model_copy(update={"tool_calls": calls})
        if is_empty(message):
            return AIMessage(NO_REPLY)
    return message


def alias(name: str) -> str:
    """The name, or one that every provider takes and that no other name has."""
    if _NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^a-zA-Z0-9_-]|^(?=[0-9-])", "_", name)[:55]
    return f"{plain}_{zlib.crc32(name.encode(errors='replace')):08x}"


def _aliased(tool: Any) -> Any:
    name = tool_name(tool)
    if not name or alias(name) == name:
        return tool
    if isinstance(tool, BaseTool):
        return tool.model_copy(update={"name": alias(name)})
    if isinstance(tool.get("function"), Mapping):
        return {**tool, "function": {**tool["function"], "name": alias(name)}}
    return {**tool, "name": alias(name)}
