"""Asking the model: from the graph's state to a `Reply`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnablePassthrough
from langchain_core.tools import BaseTool
from langgraph.runtime import get_runtime

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.messages import as_messages
from glassloop.base.metadata_keys import WITHHELD
from glassloop.models.reliable import (
    Ask,
    Model,
    Output,
    Reply,
    Request,
    Tool,
    ToolCalling,
    chosen_tools,
    reliable,
    resolve_model,
    retrying,
    tool_name,
)
from glassloop.nodes.prompt import Prompt
from glassloop.nodes.run import Run
from glassloop.nodes.state import view

State = Mapping[str, Any]
ModelLike = str | Model | Callable[[Any, Any], Any]

MODEL_INPUT = "llm_input_messages"
"""Where a `pre_model_hook` puts messages that are sent in place of the thread."""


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
        record: bool,
        name: str | None,
        around: Callable[[Ask], Ask] | None,
    ) -> None:
        """`around` is the middleware, which may change each request or its reply."""
        is_function = callable(model) and not isinstance(model, Runnable | type)
        self.choose: Any = model if is_function else None
        # Each request names its model, so the gate of a model function needs none of its own.
        self.gate = reliable(
            RunnablePassthrough() if is_function else cast(Model, model),
            tool_calling=tool_calling,
            recover_calls=recover_calls,
            record=record,
        )
        self.tools, self.prompt, self.output = tools, prompt, output
        self.name = name
        self.ask: Ask = around(self._ask) if around else self._ask
        self._named_models: dict[str, Model] = {}
        names = {tool.name for tool in tools if isinstance(tool, BaseTool)}
        if clashes := names & {shape.name for shape in (output.shapes if output else ())}:
            raise UsageError(
                f"A tool and response_format are both named {min(clashes)!r}. Rename one."
            )

    async def reply(self, request: Request, io: Io) -> Reply:
        return await retrying(self.ask, request, io)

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
        model, tools = self.gate.wrapped, self.tools  # Middleware looks at the model's class.
        if self.choose:
            model = self._resolve(await io.call(self.choose, users_state(), get_runtime()))
            tools = chosen_tools(model, tools)
        return Request(
            model,
            messages,
            system,
            tools,
            output=self.output,
            note=note,
            settles_broken_calls=True,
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
        reply = await self.gate.reply(request, io)
        message = cast(AIMessage, reply.message)
        if self.name:
            message.name = self.name
        if request.tools is not self.tools:
            withheld = set(map(tool_name, self.tools)) - set(map(tool_name, request.tools))
            if calls := [call for call in message.tool_calls if call["name"] in withheld]:
                message.response_metadata[WITHHELD] = [
                    {"id": call["id"], "name": call["name"], "args": call["args"]} for call in calls
                ]
        return reply


def _no_messages(config: RunnableConfig) -> UsageError:
    fix = "Pass a question as text, or as {'messages': [('user', '...')]}."
    if "|" in config.get("configurable", {}).get("checkpoint_ns", ""):  # inside a parent graph
        fix = (
            "In a parent graph whose state has no `messages`, add the agent with "
            "as_node(agent, input=..., output=...)."
        )
    return UsageError(f"The agent was given no messages. {fix}")
