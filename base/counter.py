"""The callback through which every LangChain model that is called in a run reaches its meter."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig

from glassloop.base.frozen import replace
from glassloop.base.usage import Usage, identify

_RELIABLE = ["glassloop", "models", "reliable", "Reliable"]
"""LangChain's id for the model that only calls another, whose call is the one that counts."""


class Counted(Protocol):
    """What the callback needs of a `Meter`."""

    level: int

    @property
    def needs_usage(self) -> bool: ...
    def count_call(self, usage: Usage) -> None: ...
    def check_wanted(self) -> None: ...


_COUNTED_BY: WeakValueDictionary[UUID, "UsageCallback"] = WeakValueDictionary()
"""A nested run inherits the callbacks of the runs around it. Only the innermost counts a call."""


@dataclass
class _Call:
    serialized: Any
    metadata: Mapping[str, Any]
    prompt: list[Any]
    tools: Any
    outer: "_Call | None"
    """That of a model which makes this call, and may pass its usage on as its own."""
    inner_tokens: int = 0
    streamed: list[str] = field(default_factory=list)


_LATEST: ContextVar[tuple[Any, Any]] = ContextVar("glassloop_model_calls", default=(None, None))
"""The ids of the last two calls that began in this context. The first may still be under way."""


class UsageCallback(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, meter: Counted) -> None:
        self._meter = meter
        self._calls: dict[UUID, _Call] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **given: Any
    ) -> None:
        self._meter.check_wanted()
        if (serialized or {}).get("id") == _RELIABLE:
            return
        tools = (given.get("invocation_params") or {}).get("tools")
        if _LATEST.get()[1] != run_id:
            _LATEST.set((_LATEST.get()[1], run_id))
        metadata, outer = given.get("metadata") or {}, self._calls.get(_LATEST.get()[0])
        if outer and outer.streamed:  # this call comes from whoever reads that stream
            outer = None
        self._calls[run_id] = _Call(serialized, metadata, messages[0], tools, outer)
        if _COUNTED_BY.setdefault(run_id, self)._meter.level < self._meter.level:
            _COUNTED_BY[run_id] = self

    def on_llm_start(self, serialized: Any, prompts: list[Any], **given: Any) -> None:
        self.on_chat_model_start(serialized, [prompts], **given)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        if call := self._calls.get(run_id):
            call.streamed.append(str(token))
        self._meter.check_wanted()

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        call = self._calls.pop(run_id, None)
        if call is None or _COUNTED_BY.get(run_id) is not self:
            return
        del _COUNTED_BY[run_id]
        reply = _reply_in(response) or AIMessage("".join(call.streamed))
        usage = self._usage(call, reply)
        if call.outer:
            call.outer.inner_tokens += usage.total_tokens if usage else call.inner_tokens
        if usage and usage.total_tokens != call.inner_tokens:
            model, price = identify(call.metadata, call.serialized, reply.response_metadata)
            usage = replace(usage, model=model)
            self._meter.count_call(usage.at(price) if price else usage)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        """A stream that broke off has cost what it sent."""
        self.on_llm_end(given.get("response") or LLMResult(generations=[]), run_id=run_id)

    def end_all(self) -> None:
        """Count what the calls under way have streamed, since nobody will wait for their end."""
        for run_id in reversed([*self._calls]):
            self.on_llm_end(LLMResult(generations=[]), run_id=run_id)

    def _usage(self, call: _Call, reply: AIMessage) -> Usage | None:
        if (reported := reply.usage_metadata) and reported.get("total_tokens"):
            return Usage.reported(reported)
        if call.inner_tokens or "total_cost" in (reported or ()):  # which marks LangChain's cache
            return None
        if not (self._meter.needs_usage and (reply.content or reply.tool_calls)):
            return None
        read = count_tokens_approximately(call.prompt) + len(str(call.tools or "")) // 4
        return Usage(read, count_tokens_approximately([reply]), is_estimate=True)


def with_callback(config: RunnableConfig, handler: BaseCallbackHandler) -> RunnableConfig:
    """The config with one more handler. `merge_configs` would copy all of it three times."""
    callbacks = config.get("callbacks") or []
    if not isinstance(callbacks, BaseCallbackManager):
        return {**config, "callbacks": [*callbacks, handler]}
    callbacks = callbacks.copy()
    callbacks.add_handler(handler)
    return {**config, "callbacks": callbacks}


def _reply_in(response: LLMResult) -> AIMessage | None:
    """Where a call gives several choices, each has the usage of all."""
    for choice in chain.from_iterable(response.generations):
        reply = getattr(choice, "message", None)
        return reply if isinstance(reply, AIMessage) else AIMessage(choice.text)
    return None
