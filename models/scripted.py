"""A chat model that plays a script, for tests and experiments."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PrivateAttr

from glassloop.base.errors import UsageError

Call = Mapping[str, Any]
Reply = str | Call | Sequence[Call] | AIMessage | BaseException
Line = Reply | Callable[[list[BaseMessage]], Reply]


class ScriptedModel(BaseChatModel):
    """Plays the given replies, one for each call.

    A reply is text, a call (`{"name": ..., "args": {...}}`), a list of calls, an `AIMessage`,
    an exception to raise, or a function from the model's input to one of those. With
    `loop=True` the script starts again at its end.
    """

    replies: list[Any]
    loop: bool = False
    inputs: list[list[BaseMessage]] = Field(default_factory=list, repr=False, exclude=True)
    """What the model was sent, call by call."""
    offered: list[list[str]] = Field(default_factory=list, repr=False, exclude=True)
    """The names of the tools that it was offered, call by call."""
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, replies: Iterable[Line], *, loop: bool = False, **kwargs: Any) -> None:
        script = [replies] if isinstance(replies, str | Mapping | AIMessage) else list(replies)
        super().__init__(**{"replies": script, "loop": loop, **kwargs})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._play(messages, kwargs))])

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._play(messages, kwargs)
        words = re.findall(r"\S+\s*|\s+", reply.content) if isinstance(reply.content, str) else []
        for word in words[:-1]:
            yield ChatGenerationChunk(message=AIMessageChunk(content=word, id=reply.id))
        yield ChatGenerationChunk(message=_last_chunk(reply, words[-1] if words else reply.content))

    def _play(self, messages: list[BaseMessage], kwargs: Mapping[str, Any]) -> AIMessage:
        tools = [tool.get("function", tool) for tool in kwargs.get("tools", ())]
        with self._lock:
            position = len(self.inputs)
            self.inputs.append(messages)
            self.offered.append([tool.get("name") or tool["type"] for tool in tools])
        if position >= len(self.replies) and not (self.loop and self.replies):
            raise UsageError(
                f"The scripted model was called {position + 1} times, but its script has "
                f"{len(self.replies)} replies. Add a reply, or pass loop=True."
            )
        line = self.replies[position % len(self.replies)]
        return _as_message(line(messages) if callable(line) else line)


def _as_message(reply: Reply) -> AIMessage:
    if isinstance(reply, BaseException):
        raise reply
    if isinstance(reply, AIMessage):
        return reply.model_copy(deep=True)
    if isinstance(reply, str):
        return AIMessage(reply)
    calls = [
        tool_call(
            name=call["name"],
            args=dict(call.get("args", {})),
            id=call.get("id") or f"call_{uuid.uuid4().hex[:12]}",
        )
        for call in ([reply] if isinstance(reply, Mapping) else reply)
    ]
    return AIMessage("", tool_calls=calls)


def _last_chunk(reply: AIMessage, content: Any) -> AIMessageChunk:
    """The end of a streamed reply, with everything that is not text."""
    calls = [(call["name"], json.dumps(call["args"]), call["id"]) for call in reply.tool_calls]
    # A chunk's parser would mend cut-off JSON; the prefix keeps an invalid call invalid.
    invalid = [(call["name"], f"!{call['args']}", call["id"]) for call in reply.invalid_tool_calls]
    return AIMessageChunk(
        content=content,
        id=reply.id,
        tool_call_chunks=[
            tool_call_chunk(name=name, args=args, id=id, index=index)
            for index, (name, args, id) in enumerate([*calls, *invalid])
        ],
        additional_kwargs=reply.additional_kwargs,
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )
