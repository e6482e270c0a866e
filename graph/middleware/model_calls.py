"""`wrap_model_call`: our request as LangChain's `ModelRequest`, and its response as our reply."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.runtime import get_runtime
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.io import Handler, Io, wrapped
from glassloop.base.metadata_keys import WITHHELD
from glassloop.base.upstream.middleware import hides_callable_tools, traced_twins
from glassloop.graph.middleware.strategies import as_output, as_strategy
from glassloop.models.reliable import Ask, Reply, Request, tool_name


class ModelCalls:
    """An `Ask` that goes through each middleware's wrapper."""

    def __init__(self, wrappers: Sequence[Any], ask: Ask, runnable: Collection[str] | None) -> None:
        self._wrappers = [(item, traced_twins(item, "wrap_model_call")) for item in wrappers]
        self._ask, self._runnable = ask, runnable

    async def __call__(self, asked: Request, io: Io) -> Reply:
        started, first = time.perf_counter(), _theirs(asked)
        replies: list[Reply] = []
        commands: list[Command[Any]] = []
        searchable: set[str | None] = set()

        async def innermost(request: ModelRequest[Any], io: Io) -> ModelResponse[Any]:
            self._check_tools(request.tools)
            replies.append(await self._ask(_ours(request, first, asked), io))
            marks = cast(AIMessage, replies[-1].message).response_metadata
            if withheld := [c for c in marks.pop(WITHHELD, ()) if c["name"] not in searchable]:
                marks[WITHHELD] = withheld
            return ModelResponse(replies[-1].messages, replies[-1].result)

        step: Handler = innermost
        for middleware, twins in reversed(self._wrappers):
            if hides_callable_tools(middleware):
                step = _noting_hidden(step, twins, searchable)
            else:
                step = wrapped(step, *twins)
            step = _collecting(step, commands)
        response = await step(first, io)

        reply = Reply(list(response.result), response.structured_response, commands=commands)
        reply.tokens_in_all = sum(each.tokens for each in replies)
        if replies and reply.result is None and reply.calls == replies[-1].calls:
            reply.correction = replies[-1].correction
        reply = reply.made_sound(started)
        if asked.messages is asked.state["messages"]:
            # As in LangChain, what a wrapper appends to `request.messages` itself is kept.
            reply.messages[:0] = first.messages[len(asked.messages) :]
        return reply

    def _check_tools(self, offered: Sequence[Any]) -> None:
        if self._runnable is None:  # a `wrap_tool_call` may run tools that nobody else knows
            return
        names = [tool.name for tool in offered if isinstance(tool, BaseTool)]
        if unknown := [name for name in names if name not in self._runnable]:
            raise UsageError(
                f"Middleware added tools that the agent cannot run. Unknown tools: {unknown}. "
                "Pass them in tools=[...] too, or run them in the middleware's wrap_tool_call."
            )


def _noting_hidden(inner: Handler, twins: tuple[Any, Any], hidden: set[str | None]) -> Handler:
    """The wrapper around a step, with the tools that it takes off a request added to `hidden`."""

    async def step(given: ModelRequest[Any], io: Io) -> Any:
        async def noted(passed_on: ModelRequest[Any], io: Io) -> Any:
            hidden.update(set(map(tool_name, given.tools)) - set(map(tool_name, passed_on.tools)))
            return await inner(passed_on, io)

        return await wrapped(noted, *twins)(given, io)

    return step


def _collecting(step: Handler, commands: list[Command[Any]]) -> Handler:
    """Give the next wrapper out a plain `ModelResponse`, and keep the command beside it."""

    async def attempt(request: ModelRequest[Any], io: Io) -> ModelResponse[Any]:
        commands.clear()  # those of an attempt that is being retried
        response = await step(request, io)
        if isinstance(response, ExtendedModelResponse):
            if command := response.command:
                for part in ("goto", "resume", "graph"):
                    if getattr(command, part):
                        raise NotImplementedError(
                            f"Command {part} is not yet supported in wrap_model_call, which can "
                            "only update the state. To jump, set jump_to in after_model."
                        )
                commands.append(command)
            response = response.model_response
        return ModelResponse([response]) if isinstance(response, AIMessage) else response

    return attempt


def _theirs(asked: Request) -> ModelRequest[Any]:
    has_system = asked.system and isinstance(asked.system[0], SystemMessage)
    return ModelRequest(
        model=cast(Any, asked.model),
        system_message=cast(Any, asked.system[0]) if has_system else None,
        messages=cast(Any, list(asked.messages)),
        tools=list(asked.tools),
        tool_choice=asked.tool_choice,
        response_format=as_strategy(asked.output),
        state=cast(Any, asked.state),
        runtime=get_runtime(),
    )


def _ours(request: ModelRequest[Any], first: ModelRequest[Any], asked: Request) -> Request:
    system = [request.system_message] if request.system_message else []
    settings = dict(request.model_settings)
    choice = settings.pop("tool_choice", None) or request.tool_choice
    is_same = request.response_format is first.response_format
    return replace(
        asked,
        model=request.model,
        system=[*system, *asked.system[1 if first.system_message else 0 :]],
        messages=list(request.messages),
        tools=request.tools,
        tool_choice=asked.tool_choice or (choice if request.tools else None),  # none, to wrap up
        output=asked.output if is_same else as_output(request.response_format),
        settings=settings,
        config=get_config(),  # a wrapper may have changed it, say to keep tokens off the stream
    )
