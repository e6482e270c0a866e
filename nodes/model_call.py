"""Asking the model: from the graph's state to a `Reply`."""

import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.runtime import get_runtime

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.metadata_keys import STOP_REASON
from glassloop.models.caller import Model, ModelCaller, Request, ToolCalling
from glassloop.models.resolve import resolve_model
from glassloop.nodes.history import as_messages
from glassloop.nodes.pairing import sendable
from glassloop.nodes.prompt import Prompt
from glassloop.nodes.reply import Reply, timed, with_sound_calls
from glassloop.nodes.run import Run
from glassloop.nodes.state import view
from glassloop.nodes.structured import Output

ModelLike = str | Model | Callable[[Any, Any], Any]

MODEL_INPUT = "llm_input_messages"
"""Where a `pre_model_hook` puts messages that are sent in place of the thread."""


@dataclass(frozen=True)
class Question:
    """All that goes into one model call."""

    model: Model
    system: list[BaseMessage]
    messages: list[BaseMessage]
    tools: Sequence[BaseTool | dict[str, Any]]
    output: Output | None
    state: Mapping[str, Any]
    config: RunnableConfig
    nudge: str | None = None
    wrap_up: bool = False
    patient: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)


Ask = Callable[[Question, Io], Awaitable[Reply]]


class ModelCall:
    """Puts a state's question to the model, with the prompt, the tools and the output schema."""

    def __init__(
        self,
        model: ModelLike,
        tools: Sequence[BaseTool | dict[str, Any]],
        prompt: Prompt,
        output: Output | None,
        *,
        tool_calling: ToolCalling = "auto",
        recover_calls: bool | None = None,
        repeatable: Collection[str] = (),
        record: bool = False,
        name: str | None = None,
        around: Callable[[Ask], Ask] = lambda ask: ask,
    ) -> None:
        """`around` may change each question, or its reply."""
        caller = ModelCaller(
            tool_calling=tool_calling,
            recover_calls=recover_calls is not False,
            repeatable=repeatable,
        )
        is_function = callable(model) and not isinstance(model, Runnable | type)
        self.model: Any = model if is_function else resolve_model(model)
        self.tools, self.prompt, self.output = tools, prompt, output
        self.caller, self.name = caller, name
        self.ask: Ask = around(self._ask)
        self._named_models: dict[str, Model] = {}
        names = {tool.name for tool in tools if isinstance(tool, BaseTool)}
        if clashes := names & {shape.name for shape in (output.shapes if output else ())}:
            raise UsageError(
                f"A tool and response_format are both named {min(clashes)!r}. Rename one."
            )

    async def reply(
        self, state: Mapping[str, Any], config: RunnableConfig, io: Io, nudge: str | None = None
    ) -> Reply:
        question = await self._question(state, config, io, nudge)
        return await self.ask(question, io)

    async def wrap_up(
        self, state: Mapping[str, Any], config: RunnableConfig, io: Io, nudge: str
    ) -> Reply:
        """One last call, with no tools."""
        question = await self._question(state, config, io, nudge)
        return await self.ask(replace(question, tools=(), output=None, wrap_up=True), io)

    async def _question(
        self, state: Mapping[str, Any], config: RunnableConfig, io: Io, nudge: str | None
    ) -> Question:
        thread = as_messages(state[MODEL_INPUT]) if state.get(MODEL_INPUT) else state["messages"]

        def users_state() -> Any:
            return view({**state, "messages": list(thread)}, Run.of(config).layout.state_schema)

        system, messages = await self.prompt.render(users_state, thread, config, io)
        if not messages and not (thread and system):
            raise _no_messages(config)
        model = self.model
        if not isinstance(model, Runnable):
            model = self._resolve(await io.call(model, users_state(), get_runtime()))
        return Question(model, system, messages, self.tools, self.output, state, config, nudge)

    def _resolve(self, chosen: object) -> Model:
        if not isinstance(chosen, str):
            return resolve_model(chosen)
        if chosen not in self._named_models:
            self._named_models[chosen] = resolve_model(chosen)
        return self._named_models[chosen]

    async def _ask(self, question: Question, io: Io) -> Reply:
        request = Request(
            question.model,
            [*question.system, *sendable(question.messages)],
            question.tools,
            question.settings,
            question.nudge,
            question.wrap_up,
            question.patient,
        )
        output, native = question.output, False
        if output:
            request, native = await self._with_output(request, output, io)
        started = time.perf_counter()
        message = await self.caller.reply(request, io, question.config)
        message, failures = with_sound_calls(self._stamp(message, question, started))
        if output and STOP_REASON not in message.response_metadata:
            reply = output.read(message, native=native)
        else:
            reply = Reply([message])
        answered = {getattr(result, "tool_call_id", None) for result in reply.messages[1:]}
        reply.messages += [failure for failure in failures if failure.tool_call_id not in answered]
        return reply

    async def _with_output(self, request: Request, output: Output, io: Io) -> tuple[Request, bool]:
        """The request with the schema added, and whether the model is held to it natively."""
        if output.mode == "native" or (
            output.mode == "auto" and await self.caller.has_native_output(request, io)
        ):
            settings = {**output.native_settings(), **request.settings}
            nudge = request.nudge or output.instructions or None
            return replace(request, settings=settings, nudge=nudge), True
        tools = [*request.tools, *(shape.tool for shape in output.shapes)]
        settings = {**request.settings, "tool_choice": "any"}
        return replace(request, tools=tools, settings=settings), False

    def _stamp(self, message: AIMessage, question: Question, started: float) -> AIMessage:
        # A reply that reused an id would replace the earlier message instead of following it.
        is_new = message.id and message.id not in [m.id for m in question.state["messages"]]
        message_id = message.id if is_new else str(uuid.uuid4())
        return timed(message, started, id=message_id, **({"name": self.name} if self.name else {}))


def _no_messages(config: RunnableConfig) -> UsageError:
    fix = "Pass a question as text, or as {'messages': [('user', '...')]}."
    if "|" in config.get("configurable", {}).get("checkpoint_ns", ""):  # inside a parent graph
        fix = (
            "In a parent graph whose state has no `messages`, add the agent with "
            "as_node(agent, input=..., output=...)."
        )
    return UsageError(f"The agent was given no messages. {fix}")
