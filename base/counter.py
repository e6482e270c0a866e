"""The callback through which every LangChain model that is called in a run reaches its meter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult

from glassloop.base.usage import Usage, identify

PASSES_ON = "glassloop_passes_on"
"""In the metadata of a model that only calls another, whose call is the one that counts."""


class Counted(Protocol):
    """What the callback needs of a `Meter`."""

    level: int

    @property
    def needs_usage(self) -> bool: ...
    def count_call(self, usage: Usage) -> None: ...
    def check_wanted(self) -> None: ...


_COUNTED_BY: WeakValueDictionary[UUID, "Counter"] = WeakValueDictionary()
"""A nested run inherits the callbacks of the runs around it. Only the innermost counts a call."""


@dataclass(frozen=True)
class _Call:
    serialized: Any
    metadata: Mapping[str, Any]
    prompt: list[Any]
    tools: Any


class Counter(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, meter: Counted) -> None:
        self._meter = meter
        self._calls: dict[UUID, _Call] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **given: Any
    ) -> None:
        self._meter.check_wanted()
        if PASSES_ON in (given.get("metadata") or {}):
            return
        tools = (given.get("invocation_params") or {}).get("tools")
        self._calls[run_id] = _Call(serialized, given.get("metadata") or {}, messages[0], tools)
        if _COUNTED_BY.setdefault(run_id, self)._meter.level < self._meter.level:
            _COUNTED_BY[run_id] = self

    def on_llm_start(self, serialized: Any, prompts: list[Any], **given: Any) -> None:
        self.on_chat_model_start(serialized, [prompts], **given)

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        self._meter.check_wanted()

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        call = self._calls.pop(run_id, None)
        if call is None or _COUNTED_BY.get(run_id) is not self:
            return
        del _COUNTED_BY[run_id]
        if usage := self._usage(call, response):
            model, price = identify(call.metadata, call.serialized)
            usage = replace(usage, model=model)
            self._meter.count_call(usage.at(price) if price else usage)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        """A stream that broke off has cost what it sent."""
        self.on_llm_end(given.get("response") or LLMResult(generations=[]), run_id=run_id)

    def _usage(self, call: _Call, response: LLMResult) -> Usage | None:
        # Where a call gives several choices, each has the usage of all.
        first = next((choice for choices in response.generations for choice in choices), None)
        reply = first and (getattr(first, "message", None) or AIMessage(first.text))
        if not isinstance(reply, AIMessage):
            return None
        if (reported := reply.usage_metadata) and reported.get("total_tokens"):
            return Usage.reported(reported)
        is_from_cache = bool(reported and "total_cost" in reported)
        if is_from_cache or not (self._meter.needs_usage and (reply.content or reply.tool_calls)):
            return None
        read = count_tokens_approximately(call.prompt) + len(str(call.tools or "")) // 4
        return Usage(read, count_tokens_approximately([reply]), is_estimate=True)
