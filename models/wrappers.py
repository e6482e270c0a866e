"""Finding the chat models inside bindings, retries, fallbacks, sequences and configurables."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableSequence,
    RunnableWithFallbacks,
    ensure_config,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.base.upstream.models import configured
from glassloop.models.replies import as_reply
from glassloop.models.request import Model, Request, Tool
from glassloop.models.toolbox import tool_name

Converse = Callable[[Request, Io], Awaitable[AIMessage]]


async def through_wrappers(converse: Converse, request: Request, io: Io) -> AIMessage:
    """Run the user's wrappers, with `converse` asked wherever they would ask a chat model."""
    wrapped = swap_models(
        request.model, lambda each: _Asker(converse, replace(request, model=each)), request.config
    )
    twins = wrapped.invoke, wrapped.ainvoke
    return as_reply(await io.either(*twins, request.messages, request.config, **request.bound))


def swap_models(model: Model, swap: Callable[[Model], Model], config: RunnableConfig) -> Model:
    """A copy of the wrappers, with `swap(chat_model)` in the place of each chat model.

    A runnable that cannot be seen into counts as a chat model.
    """
    if isinstance(model, RunnableBindingBase):
        inner = swap_models(model.bound, swap, merge_configs(config, model.config))
        return model.model_copy(update={"bound": inner})
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (swap_models(each, swap, config) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(model, RunnableSequence):
        steps = list(model.steps)
        for index, step in enumerate(steps):
            if any(hasattr(found, "bind_tools") for found in chat_models(step, config)):
                steps[index] = swap_models(step, swap, config)
                return RunnableSequence(*steps, name=model.name)
    if isinstance(model, DynamicRunnable):
        chosen, _ = model.prepare(config)
        return swap_models(chosen, swap, config).with_config(model.config)
    if (built := configured(model, config)) is not None:
        return swap_models(built, swap, config)
    return swap(model)


def chat_models(model: Model, config: RunnableConfig) -> list[Model]:
    """The chat models that may get the request, the first choice first."""
    found: list[Model] = []

    def note(chat_model: Model) -> Model:
        found.append(chat_model)
        return chat_model

    swap_models(model, note, config)
    return found


def first_model(model: Model) -> Model:
    """The first choice of chat model, as far as that is known before a run."""
    if isinstance(model, RunnableBindingBase):
        return first_model(model.bound)
    if isinstance(model, RunnableWithFallbacks):
        return first_model(model.runnable)
    steps = map(first_model, model.steps if isinstance(model, RunnableSequence) else ())
    return next((step for step in steps if hasattr(step, "bind_tools")), model)


def chosen_tools(model: Model, tools: Sequence[Tool]) -> Sequence[Tool]:
    """A model function chooses among the tools by binding them. Built-in tools are no choice."""
    bound = bound_tools(model)
    names = set(filter(None, map(tool_name, bound or ())))
    if bound is None or (bound and not names):
        return tools
    return [tool for tool in tools if tool_name(tool) in names]


def bound_tools(model: Model) -> Sequence[Any] | None:
    """The tools that the user has bound to the first choice of model, if they have."""
    if isinstance(model, RunnableBindingBase):
        return model.kwargs["tools"] if "tools" in model.kwargs else bound_tools(model.bound)
    if isinstance(model, RunnableWithFallbacks):
        return bound_tools(model.runnable)
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((tools for tools in map(bound_tools, steps) if tools is not None), None)


class _Asker(Runnable[Any, AIMessage]):
    """Takes a chat model's place inside the user's wrappers. It adds no run to a trace."""

    def __init__(self, converse: Converse, request: Request) -> None:
        self._converse, self._request = converse, request

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return run_now(self._run(input, kwargs, SYNC, config))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await self._run(input, kwargs, ASYNC, config)

    async def _run(
        self, input: Any, bound: Mapping[str, Any], io: Io, config: RunnableConfig | None
    ) -> AIMessage:
        messages, config = _as_messages(input), config or ensure_config()
        return await self._converse(
            replace(self._request, messages=messages, bound=bound, config=config), io
        )


def _as_messages(input: Any) -> Sequence[BaseMessage]:
    """The thread as it is, or what an earlier step of a sequence has made of it."""
    if isinstance(input, PromptValue):
        return input.to_messages()
    if isinstance(input, str):
        return [HumanMessage(input)]
    if input and isinstance(input[0], BaseMessage) and isinstance(input[-1], BaseMessage):
        messages: Sequence[BaseMessage] = input
        return messages
    return convert_to_messages(input)
