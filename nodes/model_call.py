"""Asking the model: from the graph's state to a `Reply`."""

import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.runtime import get_runtime

from glassloop.base.errors import UsageError
from glassloop.base.failures import not_run
from glassloop.base.io import Io
from glassloop.base.messages import as_messages, sendable, with_sound_calls
from glassloop.base.stand_in import STAND_IN
from glassloop.models.backend import Setup
from glassloop.models.caller import ModelCaller
from glassloop.models.prompt import Prompt
from glassloop.models.request import Model, Reply, Request, Tool, ToolCalling, timed
from glassloop.models.resolve import resolve_model
from glassloop.models.retries import next_try
from glassloop.models.structured import Output
from glassloop.models.toolbox import tool_name
from glassloop.nodes.run import Run
from glassloop.nodes.state import view

State = Mapping[str, Any]
ModelLike = str | Model | Callable[[Any, Any], Any]

MODEL_INPUT = "llm_input_messages"
"""Where a `pre_model_hook` puts messages that are sent in place of the thread."""

Ask = Callable[[Request, Io], Awaitable[Reply]]


class ModelCall:
    """Puts a state's question to the model, with the prompt, the tools and the output schema."""

    def __init__(
        self,
        model: ModelLike,
        tools: Sequence[Tool],
        prompt: Prompt,
        output: Output | None,
        *,
        tool_calling: ToolCalling,
        recover_calls: bool | None,
        repeatable: Collection[str],
        record: bool,
        name: str | None,
        around: Callable[[Ask], Ask] | None,
    ) -> None:
        """`around` may change each request, or its reply."""
        kind, setup = ModelCaller, Setup(tool_calling, recover_calls, repeatable)
        if record:
            from glassloop.models.recording import RecordingCaller

            kind = RecordingCaller
        is_function = callable(model) and not isinstance(model, Runnable | type)
        self.model: Any = model if is_function else resolve_model(model)
        self.tools, self.prompt, self.output = tools, prompt, output
        self.caller, self.name, self._repeatable = kind(setup), name, repeatable
        self.ask: Ask = around(self._ask) if around else self._ask
        self._named_models: dict[str, Model] = {}
        names = {tool.name for tool in tools if isinstance(tool, BaseTool)}
        if clashes := names & {shape.name for shape in (output.shapes if output else ())}:
            raise UsageError(
                f"A tool and response_format are both named {min(clashes)!r}. Rename one."
            )

    async def reply(self, request: Request, io: Io, patience: float) -> Reply:
        """Middleware and fallbacks see each failure. We deal with those that they let through.

        `patience` is the seconds that the turn has left to wait for a busy server.
        """
        until = time.monotonic() + patience
        while True:
            try:
                return await self.ask(request, io)
            except Exception as error:
                if (again := await next_try(request, error, io, until - time.monotonic())) is None:
                    raise
                request = again

    async def request(
        self, state: State, config: RunnableConfig, io: Io, note: str | None
    ) -> Request:
        thread = as_messages(state[MODEL_INPUT]) if state.get(MODEL_INPUT) else state["messages"]

        def users_state() -> Any:
            return view({**state, "messages": list(thread)}, Run.of(config).layout.state_schema)

        system, messages = self.prompt.fixed, thread
        if self.prompt.function:
            system, messages = await self.prompt.render(users_state(), thread, config, io)
        if not messages and not (thread and system):
            raise _no_messages(config)
        model, tools = self.model, self.tools
        if not isinstance(model, Runnable):
            from glassloop.models.wrappers import chosen_tools

            model = self._resolve(await io.call(model, users_state(), get_runtime()))
            tools = chosen_tools(model, tools)
        return Request(
            model,
            messages,
            system,
            tools,
            output=self.output,
            note=note,
            repeatable=self._repeatable,
            state=state,
            config=config,
        )

    def _resolve(self, chosen: object) -> Model:
        if not isinstance(chosen, str):
            return resolve_model(chosen)
        if chosen not in self._named_models:
            self._named_models[chosen] = resolve_model(chosen)
        return self._named_models[chosen]

    async def _ask(self, request: Request, io: Io) -> Reply:
        output: Output | None = request.output
        request = replace(request, messages=sendable(cast(list[Any], request.messages)))
        caller = stand_in.caller(self.caller) if (stand_in := STAND_IN.get()) else self.caller
        native = False
        if output:
            request, native = await _with_output(request, output, caller, io)
        started = time.perf_counter()
        message = await caller.reply(request, io)
        request.log.sent.clear()  # Middleware may ask again, for a reply with a log of its own.
        request.log.events = {}
        own = {"name": self.name} if self.name else {}
        if message.id in [earlier.id for earlier in request.state["messages"]]:
            own["id"] = str(uuid.uuid4())  # or it would replace that message instead of following
        message, failures = with_sound_calls(timed(message, started, **own))
        reply = output.read(message, native=native) if output else Reply([message])
        if not isinstance(self.model, Runnable):
            failures += self._refusals(message, request.tools)
        answered = {getattr(result, "tool_call_id", None) for result in reply.messages[1:]}
        reply.messages += [failure for failure in failures if failure.tool_call_id not in answered]
        return reply

    def _refusals(self, reply: AIMessage, offered: Sequence[Tool]) -> list[ToolMessage]:
        """For the calls of tools that a model function has left out of this step."""
        withheld = set(map(tool_name, self.tools)) - set(map(tool_name, offered))
        calls = [call for call in reply.tool_calls if call["name"] in withheld]
        return [not_run(call, "that tool is not offered in this step") for call in calls]


async def _with_output(
    request: Request, output: Output, caller: ModelCaller, io: Io
) -> tuple[Request, bool]:
    """The request with the schema added, and whether the model is held to it natively."""
    if output.mode == "native" or (
        output.mode == "auto" and await caller.has_native_output(request, io)
    ):
        settings = {**output.native_settings(), **request.settings}
        notes = [request.note, output.instructions] if request.wrap_up else [request.note]
        note = "\n\n".join(filter(None, notes)) or output.instructions or None
        return replace(request, settings=settings, note=note), True
    tools = [*request.tools, *(shape.tool for shape in output.shapes)]
    choice = output.shapes[0].name if request.wrap_up and len(output.shapes) == 1 else "any"
    return replace(request, tools=tools, tool_choice=choice), False


def _no_messages(config: RunnableConfig) -> UsageError:
    fix = "Pass a question as text, or as {'messages': [('user', '...')]}."
    if "|" in config.get("configurable", {}).get("checkpoint_ns", ""):  # inside a parent graph
        fix = (
            "In a parent graph whose state has no `messages`, add the agent with "
            "as_node(agent, input=..., output=...)."
        )
    return UsageError(f"The agent was given no messages. {fix}")
