"""OpenAI's two APIs, Azure's, and the many servers that imitate them."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openai
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_openai.chat_models.base import BaseChatOpenAI

from glassloop.base.io import Io
from glassloop.base.upstream.models import keeping_refusals, uses_responses_api
from glassloop.base.upstream.streams import is_stream
from glassloop.models.backend import Setup
from glassloop.models.binding import Binding
from glassloop.models.blocks import (
    MEDIA,
    Block,
    Place,
    is_whole_image,
    media_of,
    with_blocks_placed,
)
from glassloop.models.endings import refusal_blocks
from glassloop.models.providers import mistral
from glassloop.models.providers.hosted import Hosted
from glassloop.models.request import Request, Sent
from glassloop.models.retries import is_busy, status_of

OWN_HOSTS = (".openai.com", ".azure.com", ".azure.us", ".azure.cn")

_NOT_IN_NAME = re.compile(r"[\s<|\\/>]")
_UNPARSED_CALL = re.compile(
    r"pars\w+ (the )?(tool.call|input at pos)|expected peg-\w+ format", re.IGNORECASE
)
_BLIND = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)
_FLAGGED = re.compile(r"Invalid prompt: .*?(policy|safety)[^.]*\.?")
"""Its code, `invalid_prompt`, is also given to requests that are only malformed."""


class OpenAI(Hosted):
    no_calls = "none"

    def __init__(self, model: Any, setup: Setup) -> None:
        super().__init__(model, setup)
        client = model.root_client or model.root_async_client
        host = client.base_url.host if client else ""
        # DeepSeek, xAI and others have a subclass for their own API.
        package = model.__class__.__module__.partition(".")[0]
        is_own_class = package.startswith("langchain_") and package != "langchain_openai"
        self._is_imitation = not (is_own_class or host.endswith(OWN_HOSTS))
        self.recovers_calls = self._is_imitation

    @property
    def takes_json_mode(self) -> bool:
        """Only an open model needs it, and OpenAI's own API takes no list as a reply's schema."""
        return self._is_imitation and not (self.maker or uses_responses_api(self.model, {}))

    async def answer(self, request: Request, io: Io) -> AIMessage:
        """A tool's image that the server refuses would break the thread for good."""
        try:
            return await super().answer(request, io)
        except openai.APIError as error:
            if is_busy(error) or not _BLIND.search(str(error)) or not _has_media(request.messages):
                raise
            as_text = with_blocks_placed(request.messages, lambda block: None)
            return await super().answer(replace(request, messages=as_text), io)

    def bind(self, request: Request) -> Binding:
        if "response_format" in request.settings and not self.model.use_responses_api:
            request = replace(request, settings={"strict": True, **request.settings})
        if request.needs_usage and self.model.stream_usage is None:
            request = replace(request, model=self.model.model_copy(update={"stream_usage": True}))
        return super().bind(request)

    def acceptable(self, sent: Sent, request: Request) -> list[BaseMessage]:
        messages = list(map(_acceptable, super().acceptable(sent, request)))
        if self._is_imitation and not uses_responses_api(self.model, sent.options):
            messages = list(map(_result_as_string, messages))
        if mistral.FAMILY.search(self.name):
            return mistral.in_order(list(map(mistral.with_short_ids, messages)))
        return messages

    def place(self, block: Block, sent: Sent) -> Place:
        """Chat completions take only text from a tool, and an image only from the user."""
        place = super().place(block, sent)
        if block.get("type") not in MEDIA or uses_responses_api(self.model, sent.options):
            return place
        return "user" if place and is_whole_image(block) else None

    async def invoke(self, sent: Sent, config: RunnableConfig, io: Io) -> Any:
        """The client raises for a reply that cannot fit its schema, and for a filtered prompt."""
        if isinstance(sent.model, BaseChatOpenAI) and self._may_stream(config):
            if uses_responses_api(sent.model, sent.options):
                config = merge_configs(config, {"callbacks": [_RefusalBlocks()]})
            else:
                sent = replace(sent, model=keeping_refusals(sent.model))
        try:
            return await super().invoke(sent, config, io)
        except openai.LengthFinishReasonError as error:
            said, used = error.completion.choices[0].message.content, error.completion.usage
            cut = AIMessage(said or "", response_metadata={"finish_reason": "length"})
            if used:
                cut.usage_metadata = {
                    "input_tokens": used.prompt_tokens,
                    "output_tokens": used.completion_tokens,
                    "total_tokens": used.total_tokens,
                }
            return cut
        except openai.ContentFilterFinishReasonError:
            return AIMessage("", response_metadata={"finish_reason": "content_filter"})
        except (openai.APIError, ValueError) as error:  # A failed Response is a ValueError.
            body, flag = _body(error), _FLAGGED.search(str(error))
            if not (flag or body.get("code") == "content_filter"):
                raise
            words = body.get("message") or (flag[0] if flag else str(error))
            return AIMessage("", additional_kwargs={"refusal": words})

    def _may_stream(self, config: RunnableConfig) -> bool:
        callbacks = config.get("callbacks") or ()
        handlers: Any = getattr(callbacks, "handlers", callbacks)
        return self.model.streaming or any(map(is_stream, handlers))

    def is_bad_call(self, error: Exception) -> bool:
        """A compatible server reports its parser's failure as a fault of its own."""
        if self._is_imitation and status_of(error) in (None, 500):
            from glassloop.models.ollama.errors import UNPARSED_CALL

            body = _body(error)
            said = str(body.get("message") or error)
            is_ollamas = body.get("type") == "api_error" and UNPARSED_CALL.search(said)
            if is_ollamas or _UNPARSED_CALL.search(said):
                return True
        return super().is_bad_call(error)


class _RefusalBlocks(BaseCallbackHandler):
    """`stream_events(version="v3")` drops a refusal's block, but keeps `additional_kwargs`."""

    run_inline = True

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """For a handler without this, LangChain writes the whole thread out as text."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        for block in refusal_blocks(chunk.message) if chunk else ():
            chunk.message.additional_kwargs["refusal"] = block["refusal"]


def _has_media(messages: Sequence[BaseMessage]) -> bool:
    return any(media_of(message) for message in messages if isinstance(message, ToolMessage))


def _body(error: Exception) -> dict[str, Any]:
    body = getattr(error, "body", None)
    return body if isinstance(body, dict) else {}


def _acceptable(message: BaseMessage) -> BaseMessage:
    if message.name and _NOT_IN_NAME.search(message.name):
        message = message.model_copy(update={"name": _NOT_IN_NAME.sub("_", message.name)})
    if isinstance(message, AIMessage) and isinstance(message.content, list):
        return message.model_copy(update={"content": _with_calls_as_they_ran(message)})
    return message


def _result_as_string(message: BaseMessage) -> BaseMessage:
    """Some compatible servers refuse a list of blocks from a tool, which is what MCP tools give."""
    if not isinstance(message, ToolMessage) or isinstance(message.content, str):
        return message
    blocks = [{"text": block} if isinstance(block, str) else block for block in message.content]
    if any("text" not in block for block in blocks):
        return message
    return message.model_copy(update={"content": "\n".join(block["text"] for block in blocks)})


def _with_calls_as_they_ran(reply: AIMessage) -> list[Any]:
    """The Responses API is sent a reply's blocks, which do not follow an edit of its calls."""
    calls = {call["id"]: call for call in reply.tool_calls}
    unparsed = {call["id"] for call in reply.invalid_tool_calls}
    blocks: list[Any] = []
    block: Any
    for block in reply.content:
        match block:
            case {"type": "function_call", "call_id": id} if id not in unparsed:
                if call := calls.get(id):
                    arguments = block.get("arguments", "")
                    if not _says(arguments, call["args"]):
                        arguments = json.dumps(call["args"], ensure_ascii=False)
                    blocks.append({**block, "name": call["name"], "arguments": arguments})
            case {"type": "tool_call" | "invalid_tool_call", "id": id} if id not in unparsed:
                if call := calls.get(id):
                    blocks.append({**block, **call, "type": "tool_call"})
            case _:
                blocks.append(block)
    return blocks


def _says(text: str, value: Any) -> bool:
    try:
        return bool(json.loads(text) == value)
    except ValueError:
        return False
