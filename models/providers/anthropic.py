"""Anthropic, which signs thinking against all that came before it, and may pause a reply."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage

from glassloop.base.io import Io
from glassloop.models.backend import Clean
from glassloop.models.providers.hosted import Hosted
from glassloop.models.replies import truncated
from glassloop.models.request import Request, Sent

MAX_PAUSES = 10


class Anthropic(Hosted):
    no_calls = {"type": "none"}  # noqa: RUF012
    signs_thinking = True

    async def ask(
        self, request: Request, sent: Sent, io: Io, vet: Clean | None = None
    ) -> AIMessage:
        """A reply that paused for the server's tools or to compact is sent back, and goes on."""
        reply, messages = await super().ask(request, sent, io, vet), sent.messages
        for _ in range(MAX_PAUSES):
            if not _is_paused(reply):
                return reply
            more = replace(sent, messages=[*messages, reply], reply=None)
            rest = await super().ask(request, more, io, vet)
            reply = rest.model_copy(update={"content": [*_blocks(reply), *_blocks(rest)]})
        return truncated(reply) if _is_paused(reply) else reply


def _is_paused(reply: AIMessage) -> bool:
    reason = reply.response_metadata.get("stop_reason")
    return reason in ("pause_turn", "compaction") and not reply.tool_calls


def _blocks(reply: AIMessage) -> list[Any]:
    is_text = isinstance(reply.content, str)
    return [{"type": "text", "text": reply.content}] if is_text else list(reply.content)
