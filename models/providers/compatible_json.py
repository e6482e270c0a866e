"""`tool_calling="json"` on a server that imitates OpenAI's, such as vLLM's or llama.cpp's."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, convert_to_openai_image_block

from glassloop.base.io import Io
from glassloop.models.backend import Backend, Clean
from glassloop.models.binding import Binding, without_tools
from glassloop.models.blocks import Block, is_whole_image
from glassloop.models.ollama.content import in_one_piece
from glassloop.models.ollama.json_mode import JsonMode
from glassloop.models.providers.openai import OpenAI
from glassloop.models.request import Request, Sent
from glassloop.models.window import fit_window


class CompatibleJson(OpenAI, JsonMode):
    async def with_aliases(self, request: Request, io: Io) -> AIMessage:
        """The server is sent no tools, so any name will do."""
        return await Backend.answer(self, request, io)

    def bind(self, request: Request) -> Binding:
        own, settings = without_tools(request.bound), without_tools(request.settings)
        return super().bind(replace(request, tools=(), bound=own, settings=settings, wrap_up=False))

    async def ask(
        self, request: Request, sent: Sent, io: Io, vet: Clean | None = None
    ) -> AIMessage:
        """`sent` has our notes as a user's messages, where they would seem to begin a turn."""
        messages, limit = request.messages, request.token_limit
        fitted = fit_window(messages, limit).messages if limit else messages
        thread = [in_one_piece(message, _image_url) for message in fitted]
        tools = request.tools or request.bound.get("tools") or ()
        request = replace(request, model=sent.model, tools=tools, bound=sent.options)
        if not self.functions(request):
            return await self.in_words(request, thread, io)
        return await self.in_json(request, thread, io)

    def held_to(self, schema: dict[str, Any], request: Request, has_way_out: bool) -> Binding:
        """In `extra_body`, since the client would try to parse the list as a structured result."""
        options = {key: item for key, item in request.bound.items() if key != "response_format"}
        form = {"type": "json_schema", "json_schema": {"name": "calls", "schema": schema}}
        own = options.get("extra_body") or self.model.extra_body or {}
        return request.model, {**options, "extra_body": {**own, "response_format": form}}


def _image_url(block: Block) -> Any:
    if block.get("type") == "image" and is_whole_image(block):
        block = convert_to_openai_image_block(block)
    return block.get("image_url")
