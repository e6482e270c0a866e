"""`reliable(model)`: the gate that every model call passes, and the only door into this folder.

`Reliable.reply` is the gate. A user's node reaches it through `invoke`, and `AgentNode` from
inside its middleware.
"""

import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, cast

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langchain_core.tools import BaseTool
from pydantic import ConfigDict, InstanceOf

from glassloop.base.errors import UsageError
from glassloop.base.frozen import replace
from glassloop.base.functions import function_tool
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.limits import LimitReached
from glassloop.base.messages import as_messages, sendable, with_sound_calls
from glassloop.base.metadata_keys import CUT_SHORT, STOP_REASON
from glassloop.base.meter import Meter
from glassloop.base.stand_in import STAND_IN
from glassloop.models import chunks
from glassloop.models.caller import TOOL_SETTINGS, ModelCaller, Options, with_bound_tools
from glassloop.models.cutting import until_aborted
from glassloop.models.outline import as_asked, name_of
from glassloop.models.replies import ended
from glassloop.models.request import Model, Reply, Request, Tool, ToolCalling, timed
from glassloop.models.resolve import resolve_model
from glassloop.models.retries import is_passing, next_try
from glassloop.models.running_set import RunningSet
from glassloop.models.structured import MAX_RETRIES, Output, Shape
from glassloop.models.toolbox import tool_name
from glassloop.models.wrappers import bound_tools, chosen_tools, first_model

__all__ = [
    "MAX_RETRIES", "Ask", "Model", "Output", "Reliable", "Reply", "Request", "Shape", "Tool",
    "ToolCalling", "as_asked", "chosen_tools", "reliable", "resolve_model", "retrying", "tool_name",
]  # fmt: skip

Ask = Callable[[Request, Io], Awaitable[Reply]]

_IDS = RunningSet(attrgetter("id"))


def reliable(
    model: str | Model,
    *,
    tool_calling: ToolCalling = "auto",
    recover_calls: bool | None = None,
    record: bool = False,
    price: tuple[float, float] | None = None,
) -> "Reliable":
    """A chat model with retries, repaired calls, a fitted window and clean token streams.

    `model` is a name or a chat model. `price` is (input, output), in dollars for a million
    tokens. The other arguments are those of `create_agent`.
    """
    wrapped = resolve_model(model)
    caller = ModelCaller(Options(tool_calling, recover_calls, record, price))
    if isinstance(wrapped, Reliable):
        caller = caller.joined_with(wrapped.caller)
        wrapped = wrapped.wrapped
    profile = getattr(first_model(wrapped), "profile", None)
    gate = Reliable(wrapped=wrapped, caller=caller)
    return gate.model_copy(update={"profile": profile})


async def retrying(ask: Ask, request: Request, io: Io) -> Reply:
    """Ask until the failure is no passing one. Middleware goes inside, so it sees each failure."""
    while True:
        try:
            return await ask(request, io)
        except Exception as error:
            meter = Meter.of(request.config)
            wait = partial(next_try, request, error, seconds_left=meter.seconds_left())
            if is_passing(error):
                wait = partial(until_aborted, meter, wait)
            if (again := await wait(io)) is None:
                raise
            request = again


class Reliable(BaseChatModel):
    """What `reliable` returns. It starts no run of its own: callbacks see each real call, once."""

    model_config = ConfigDict(protected_namespaces=())

    wrapped: InstanceOf[Model]
    caller: ModelCaller

    async def reply(self, request: Request, io: Io) -> Reply:
        """One request through the gate, to `request.model`, which middleware may have changed."""
        meter, output = Meter.of(request.config), cast(Output | None, request.output)
        if reason := meter.aborted():
            raise meter.stopped(reason)
        request = replace(
            request,
            messages=sendable(cast(list[Any], request.messages)),
            repeatable=meter.repeatable,
            needs_usage=meter.needs_usage,
        )
        caller = stand_in.caller(self.caller) if (stand_in := STAND_IN.get()) else self.caller
        is_native = False
        if output:
            request, is_native = await output.added_to(request, caller.has_native_output, io)
        started = time.perf_counter()
        message = await caller.reply(request, io)
        request.log.clear()  # Middleware may ask again, for a reply with a log of its own.
        message, failures = with_sound_calls(timed(message, started))
        if message.id in _IDS.of(request.state.get("messages") or request.messages):
            message.id = str(uuid.uuid4())  # or it would replace that message instead of following
        reply = output.read(message, native=is_native) if output else Reply([message])
        return reply.settled(failures) if failures else reply

    def check_priced(self, config: RunnableConfig) -> None:
        """Refuse a model that a cap on cost could not count. A replay pays for nothing."""
        if not STAND_IN.get():
            self.caller.check_priced(self.wrapped, config)

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """With `tool_choice="none"` the reply has no calls, whatever the provider allows."""
        if isinstance(tools, str | Mapping | BaseTool) or callable(tools):
            raise UsageError(
                "tools must be a list. For a single tool, write bind_tools([my_tool])."
            )
        offered = [
            t if isinstance(t, BaseTool | Mapping | type) else function_tool(t) for t in tools
        ]
        return self.bind(tools=offered, tool_choice=tool_choice, **{TOOL_SETTINGS: kwargs})

    def with_structured_output(
        self, schema: Any, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Asks as for an agent's `response_format`, and again while the result is invalid."""
        output = Output.by_method(schema, **kwargs)

        async def parsed(io: Io, input: LanguageModelInput, config: RunnableConfig) -> Any:
            reply = await self._structured(replace(self._request(input, config), output=output), io)
            raw, error = cast(AIMessage, reply.message), None
            if reply.result is None:
                problem = f"The model gave no valid result. {reply.correction or raw.text}"
                error = OutputParserException(problem, llm_output=str(raw.text))
            if include_raw:
                return {"raw": raw, "parsed": reply.result, "parsing_error": error}
            if error:
                raise error
            return reply.result

        return RunnableLambda(
            lambda input, config: run_now(parsed(SYNC, input, config)),
            partial(parsed, ASYNC),
            name="structured_output",
        )

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return run_now(self._message(self._request(input, config, **kwargs), SYNC))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await self._message(self._request(input, config, **kwargs), ASYNC)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        return chunks.stream(partial(self.invoke, input, **kwargs), ensure_config(config))

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return chunks.astream(partial(self.ainvoke, input, **kwargs), ensure_config(config))

    def _request(
        self, input: LanguageModelInput, config: RunnableConfig | None, **kwargs: Any
    ) -> Request:
        is_list = isinstance(input, list)
        messages = as_messages(input) if is_list else self._convert_input(input).to_messages()
        bound = {key: value for key, value in kwargs.items() if value is not None}
        config = ensure_config(config)
        config = Meter.of(config).counting(config)
        return with_bound_tools(Request(self.wrapped, messages, bound=bound, config=config))

    def _admit(self, request: Request, *, is_step: bool) -> None:
        """Raise `LimitReached` unless the run's limits and its budget allow one more request."""
        meter = Meter.of(request.config)
        if is_step and meter.drops_limits:
            raise UsageError(
                "The limits in the config cannot be kept here, since nothing counts a turn. Run "
                "durable(graph), or pass a Budget, or name the agent that they are for."
            )
        if is_step and meter.counts_steps and not meter.spent.steps and meter.caps_cost:
            self.check_priced(request.config)
        if reason := meter.admit(is_step=is_step):
            raise meter.stopped(reason)

    async def _message(self, request: Request, io: Io) -> AIMessage:
        has_tools = bool(request.tools or bound_tools(request.model))
        try:
            self._admit(request, is_step=has_tools and not request.wrap_up)
            message = cast(AIMessage, (await retrying(self.reply, request, io)).message)
        except LimitReached as error:
            if not has_tools:
                raise
            return Meter.of(request.config).notice(error.reason)  # No calls, so the loop ends.
        if request.wrap_up and (message.tool_calls or not message.text.strip()):
            message = ended(message, "bad_output", "The model gave no answer in words.")
        return message

    async def _structured(self, request: Request, io: Io) -> Reply:
        for _ in range(1 + MAX_RETRIES):
            self._admit(request, is_step=False)
            reply = await retrying(self.reply, request, io)
            if CUT_SHORT in (marks := cast(AIMessage, reply.message).response_metadata):
                raise Meter.of(request.config).stopped(marks[STOP_REASON])
            if not reply.correction:
                break
            note = None if reply.calls else reply.correction  # A call's result says it already.
            request = replace(request, messages=[*request.messages, *reply.messages], note=note)
        return reply

    # `generate` and `stream_events(version="v3")` start a run themselves, and then call these.

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        message = self.invoke(messages, {"callbacks": []}, stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in self.stream(messages, {"callbacks": []}, stop=stop, **kwargs):
            yield ChatGenerationChunk(message=chunk)

    # What LangChain's agent and middleware ask of a model, to tell its provider and its window.

    @property
    def model_name(self) -> str:
        return name_of(first_model(self.wrapped))

    @property
    def _llm_type(self) -> str:
        return getattr(first_model(self.wrapped), "_llm_type", "reliable")

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return self._chat_model()._get_ls_params(stop, **kwargs)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Any = None) -> int:
        return self._chat_model().get_num_tokens_from_messages(messages, tools)

    def _chat_model(self) -> BaseChatModel:
        model = first_model(self.wrapped)
        return model if isinstance(model, BaseChatModel) else cast(BaseChatModel, super())
