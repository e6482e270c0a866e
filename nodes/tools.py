"""The tool node: run a call, and come back with a result whatever happens."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime
from langgraph.types import Command

from glassloop.base.io import Io, Step, run_now, wrapped
from glassloop.base.metadata_keys import DURATION, RETURN_DIRECT
from glassloop.base.repeats import fingerprint
from glassloop.base.upstream.tasks import read_state
from glassloop.base.upstream.tool_node import (
    InvalidArguments,
    ToolNodeBase,
    has_async_body,
    tool_node_settings,
)
from glassloop.base.workers import in_thread
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits, check_limits
from glassloop.nodes.notices import WHY
from glassloop.nodes.pairing import error_result, last_round, not_run, open_calls
from glassloop.nodes.run import Deadline, Run
from glassloop.nodes.state import TURN, value
from glassloop.nodes.timeouts import run_async, run_blocking
from glassloop.nodes.tool_errors import (
    ErrorHandling,
    ToolErrors,
    describe_invalid,
    invalid_arguments,
)
from glassloop.nodes.turn import Turn
from glassloop.tools.convert import IS_AGENT, Tools, as_tools
from glassloop.tools.schemas import json_schema_faults

_FROM_TOOL = "_glassloop_from_tool"
_UNAPPROVED = "it needs a person's approval, and none was given for it"


class ToolsNode(ToolNodeBase):
    """A `ToolNode` that no tool can kill or hang. The arguments are those of `create_agent`."""

    def __init__(
        self,
        tools: Tools,
        *,
        limits: Limits | None = DEFAULT_LIMITS,
        handle_tool_errors: ErrorHandling = True,
    ) -> None:
        check_limits(limits)
        super().__init__([t for t in as_tools(tools) if isinstance(t, BaseTool)], self._invalid)
        self.limits = limits
        self._attempt: Step = self._run_tool
        self.needs_approval: Callable[[ToolCall], bool] = lambda _: False
        self.errors = ToolErrors(handle_tool_errors)
        if isinstance(tools, ToolNode):
            self.adopt(tools)

    def adopt(self, node: ToolNode) -> None:
        """Take over the error handling and the wrappers that a user gave their own `ToolNode`."""
        handling, wrapper, async_wrapper = tool_node_settings(node)
        if handling is not None:
            self.errors = ToolErrors(handling)
        if wrapper or async_wrapper:
            self.wrap_calls(wrapper, async_wrapper)

    def wrap_calls(self, wrapper: Any, async_wrapper: Any) -> None:
        """Put `wrapper(request, handler)` around each call, outside the wrappers so far.

        A wrapper sees a tool's exceptions and timeouts; they become results only outside it.
        """
        self._attempt = wrapped(self._attempt, wrapper, async_wrapper)

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        """Run the calls that were sent, or else every open call of the state."""
        calls = input if isinstance(input, list) else open_calls(value(input, "messages", ()))
        if not calls:
            return None
        turn = Turn.of(read_state(config, [TURN], own_writes=False))
        requests = self.requests(input, calls, config, get_runtime())
        answers = [self._answer(request, turn, io) for request in requests]
        if len(answers) == 1:
            return self.combine([await answers[0]])
        if io.is_async:
            return self.combine(await asyncio.gather(*answers))
        return self.combine([job.result() for job in [in_thread(run_now, a) for a in answers]])

    def barred(self, call: ToolCall, turn: Turn, messages: Sequence[Any]) -> ToolMessage | None:
        """The result of a call that is settled already, or is past the limit on calls."""
        for result in turn.ready:
            if result.tool_call_id == call["id"]:
                return result
        if turn.room is not None:
            beyond = last_round(messages)[0][turn.room :]
            if any(other["id"] == call["id"] for other in beyond):
                return not_run(call, WHY["max_tool_calls"])
        return None

    def settled(self, call: ToolCall, turn: Turn, messages: Sequence[Any]) -> ToolMessage | None:
        """The result of a call that must not run. Every call comes through here."""
        result = self.barred(call, turn, messages)
        if not result and self.needs_approval(call) and approval_of(call) not in turn.approved:
            return not_run(call, _UNAPPROVED)
        return result

    def timeout_for(self, name: str, tool: BaseTool | None) -> float | None:
        is_agent = bool(tool and tool.metadata and tool.metadata.get(IS_AGENT))
        return self.limits.timeout_for(name, is_agent=is_agent) if self.limits else None

    def deadline(self, config: RunnableConfig) -> Deadline:
        """When an agent inside a tool must stop: at the end of this turn's time."""
        deadline = Deadline(outer=Run.of(config).deadline)
        if self.limits and self.limits.max_seconds:
            turn = Turn.of(read_state(config, [TURN], own_writes=False))
            turn.count_time(Run.of(config).started)
            deadline.at = time.monotonic() + turn.left(self.limits, "max_seconds")
        return deadline

    async def _answer(self, request: ToolCallRequest, turn: Turn, io: Io) -> Any:
        call, started = request.tool_call, time.perf_counter()
        output: Any = self.settled(call, turn, value(request.state, "messages", ()))
        if output is None:
            try:
                output = await self._attempt(request, io)
            except Exception as error:
                if not _comes_from_tool(error):
                    raise
                output = self.errors.result(call, error)
        if isinstance(output, ToolMessage):  # a tool may hand back one message again and again
            output = output.model_copy(update={"tool_call_id": call["id"], "id": None})
        for result in results_in(output, [call]):
            stamp(result, self.tools_by_name.get(result.name or call["name"]), call, started)
        return output

    async def _run_tool(self, request: ToolCallRequest, io: Io) -> Any:
        try:
            return await self._run_body(request, io)
        except Exception as error:
            vars(error)[_FROM_TOOL] = True
            raise

    async def _run_body(self, request: ToolCallRequest, io: Io) -> Any:
        call, tool = request.tool_call, request.tool
        if tool is None:
            return self.execute(request)  # a result that lists the valid names
        if self.needs_approval(call):  # a wrapper may have made it one that does
            turn = Turn.of(read_state(request.runtime.config, [TURN], own_writes=False))
            if not any(entry.rpartition(" ")[0] == call["id"] for entry in turn.approved):
                return not_run(call, _UNAPPROVED)
        if isinstance(tool.args_schema, dict) and (
            faults := json_schema_faults(tool.args_schema, call["args"])
        ):
            return error_result(call, invalid_arguments(call["name"], faults))
        bounds = self.timeout_for(call["name"], tool), self.deadline(request.runtime.config), io
        if not (has_async_body(tool) and (io.is_async or getattr(tool, "func", tool) is None)):
            try:
                return await run_blocking(partial(self.execute, request), *bounds)
            except NotImplementedError:  # how a BaseTool says that it is async only
                if hasattr(tool, "func") or not has_async_body(tool):
                    raise
        return await run_async(partial(self.aexecute, request), *bounds)

    def _invalid(self, error: InvalidArguments) -> str:
        """`ToolNode` blames the arguments for any pydantic error, even one from a tool's body."""
        tool = self.tools_by_name.get(error.tool_name)
        schema: Any = tool and tool.args_schema
        title = getattr(schema, "model_config", {}).get("title") or getattr(schema, "__name__", "")
        if tool and error.source.title != title:
            raise error.source
        return describe_invalid(error)


def approval_of(call: ToolCall) -> str:
    """How the turn notes an approved call. It no longer matches if the call is changed."""
    return f"{call['id']} {fingerprint([call], [])}"


def _comes_from_tool(error: BaseException | None) -> bool:
    """A wrapper's own exception is not the tool's failure: it is meant to stop the run."""
    return error is not None and (_FROM_TOOL in vars(error) or _comes_from_tool(error.__cause__))


def results_in(output: Any, calls: Sequence[ToolCall]) -> Iterator[ToolMessage]:
    """The results of these calls, wherever they are in a tool's or a node's output."""
    if isinstance(output, ToolMessage):
        if any(output.tool_call_id == call["id"] for call in calls):
            yield output
    elif isinstance(output, Command):
        yield from results_in(output.update, calls)
    elif isinstance(output, dict):
        yield from results_in(output.get("messages"), calls)
    elif isinstance(output, list):
        for item in output:
            yield from results_in(item, calls)


def stamp(result: ToolMessage, tool: BaseTool | None, call: ToolCall, started: float) -> None:
    """Note on a result how long it took, and whether it is the turn's answer."""
    if not result.name:
        result.name = call["name"]
    seconds = round(time.perf_counter() - started, 4)
    result.response_metadata = {DURATION: seconds, **result.response_metadata}
    if tool and tool.return_direct and result.status != "error":
        result.response_metadata[RETURN_DIRECT] = True
