"""The tools node: run a call, and come back with a result whatever happens."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from glassloop.base.deadline import Deadline, survive
from glassloop.base.errors import ToolTimeout
from glassloop.base.failures import error_result, not_run
from glassloop.base.io import Io, Step, run_now, wrapped
from glassloop.base.messages import last_round, open_calls
from glassloop.base.metadata_keys import DURATION, RETURN_DIRECT
from glassloop.base.notices import why
from glassloop.base.repeats import fingerprint
from glassloop.base.schemas import json_schema_faults
from glassloop.base.stand_in import STAND_IN
from glassloop.base.upstream.tasks import read_state
from glassloop.base.upstream.tool_node import (
    InvalidArguments,
    ToolNodeBase,
    has_async_body,
    settings_of,
    with_body_inside,
)
from glassloop.base.upstream.tool_traces import traced_to_its_end
from glassloop.base.workers import in_thread
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits, check_limits, left
from glassloop.nodes.run import Run
from glassloop.nodes.tools.convert import IS_AGENT, KEEPS_BUDGET, Tools, as_tools
from glassloop.nodes.tools.errors import (
    ErrorHandling,
    ToolErrors,
    check_output,
    describe_invalid,
    invalid_arguments,
)
from glassloop.nodes.turn import TURN, Replied, Turn, value

_FROM_TOOL = "_glassloop_from_tool"
_UNAPPROVED = "it needs a person's approval, and none was given for it"


class ToolsNode(ToolNodeBase):
    """A `ToolNode` that no tool can kill or hang.

    In an `AgentGraph` each call is a task of its own, stored when it ends. So after a crash or a
    pause, only the calls that had not ended run again. If a new message comes first, none runs,
    and the finished results are kept: see threads/recovery/healing.py.

    The arguments are those of `create_agent`. Middleware arrives as `around`: pairs of a sync
    and an async `wrapper(request, handler)`, the outermost first.
    """

    loop_role = "tools"

    def __init__(
        self,
        tools: Tools,
        *,
        limits: Limits | None = DEFAULT_LIMITS,
        handle_tool_errors: ErrorHandling = True,
        around: Sequence[tuple[Any, Any]] = (),
    ) -> None:
        check_limits(limits)
        runnable = [tool for tool in as_tools(tools) if isinstance(tool, BaseTool)]
        super().__init__(runnable, self._invalid)
        if isinstance(tools, ToolNode):
            handle_tool_errors, around = settings_of(tools, handle_tool_errors, around)
        self.limits, self.errors, self._around = limits, ToolErrors(handle_tool_errors), around

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        """Run the calls that were sent, or else every open call of the state."""
        calls = input if isinstance(input, list) else open_calls(value(input, "messages", ()))
        if not calls:
            return None
        requests = self.requests(input, calls, config)
        thread = value(requests[0].state, "messages", ())
        turn = Turn.of(read_state(config, [TURN], own_writes=False))
        run = Run.of(config, next((m.name for m in thread[-1:] if isinstance(m, AIMessage)), None))
        answers = [self._answer(request, turn, run, io) for request in requests]
        if len(answers) == 1:
            outputs = [await answers[0]]
        elif io.is_async:
            outputs = await asyncio.gather(*answers)
        else:
            outputs = [job.result() for job in [in_thread(run_now, a) for a in answers]]
        if turn.last and not all(isinstance(output, ToolMessage) for output in outputs):
            from glassloop.nodes.tools.handoffs import held_back

            outputs = held_back(calls, outputs, thread, run)
        return self.combine(outputs)

    def timer(
        self, calls: Sequence[ToolCall], known: Mapping[str, BaseTool], turn: Turn, run: Run
    ) -> Deadline:
        """For these calls, one after the other."""
        names = [call["name"] for call in calls]
        tools = [known.get(name) for name in names]
        marks = [(tool and tool.metadata) or {} for tool in tools]
        all_ours = all(KEEPS_BUDGET in mark for mark in marks)
        seconds, outer = None, run.deadline
        if limits := self.limits:
            pairs = zip(names, marks, strict=True)
            each = [limits.timeout_for(name, is_agent=IS_AGENT in mark) for name, mark in pairs]
            seconds = None if None in each else sum(filter(None, each))
            if limits.max_seconds:
                spent = turn.timed(run.started).spent
                outer = Deadline(left(limits, "max_seconds", spent, turn.granted), outer=outer)
        abort_reason = run.budget.is_off if run.budget and not all_ours else None
        return Deadline(seconds, abort_reason, outer=outer, share=run.budget)

    async def _answer(self, request: ToolCallRequest, turn: Turn, run: Run, io: Io) -> Any:
        call, started = request.tool_call, time.perf_counter()
        output: Any = settled(call, turn, value(request.state, "messages", ()), run)
        if output is None and (stand_in := STAND_IN.get()):
            output = stand_in.result(call, request.tool)
        if output is None:
            try:
                attempt = self._run_wrapped if self._around else self._run_tool
                with run.budget.unless_paused(1) if run.budget else nullcontext():
                    output = await attempt(turn, run, request, io)
            except Exception as error:
                if not _comes_from_tool(error):
                    raise
                output = self.errors.result(call, error)
        if isinstance(output, ToolMessage):  # a tool may hand back one message again and again
            output = output.model_copy(update={"tool_call_id": call["id"], "id": None})
        for result in results_in(output, call):
            stamp(result, self.tools_by_name.get(result.name or call["name"]), call, started)
        if run.budget:
            run.budget.spend(seconds=time.perf_counter() - started)
        return output

    async def _run_wrapped(self, turn: Turn, run: Run, request: ToolCallRequest, io: Io) -> Any:
        """Wrappers see a tool's exceptions and timeouts. Around it, they have its timeout too."""
        timer = self.timer([request.tool_call], self.tools_by_name, turn, run)

        async def handler(request: ToolCallRequest, io: Io) -> Any:
            with timer.paused():
                return await self._run_tool(turn, run, request, io)

        step: Step = handler
        for wrapper, async_wrapper in reversed(self._around):
            step = wrapped(step, wrapper, async_wrapper)
        return await timer.run(partial(step, request), io)

    async def _run_tool(self, turn: Turn, run: Run, request: ToolCallRequest, io: Io) -> Any:
        try:
            output = await self._run_body(turn, run, request, io)
            if not (type(output) is ToolMessage and type(output.content) is str) or output.artifact:
                check_output(output, request.runtime.config)
        except Exception as error:
            vars(error)[_FROM_TOOL] = True
            raise
        return output

    async def _run_body(self, turn: Turn, run: Run, request: ToolCallRequest, io: Io) -> Any:
        call, tool = request.tool_call, request.tool
        if tool is None:
            return self.execute(request)  # a result that lists the valid names
        approved_ids = [entry.rpartition(" ")[0] for entry in turn.approved]
        if run.layout.needs_approval(call) and call["id"] not in approved_ids:
            # A wrapper may adjust an approved call. This one was made from a call that nobody saw.
            return not_run(call, _UNAPPROVED, "unapproved")
        if isinstance(tool.args_schema, dict) and (
            faults := json_schema_faults(tool.args_schema, call["args"])
        ):
            return error_result(call, invalid_arguments(call["name"], faults))
        timer = partial(self.timer, [call], {call["name"]: tool}, turn, run)
        if not (has_async_body(tool) and (io.is_async or getattr(tool, "func", tool) is None)):
            try:
                with traced_to_its_end(request) as traced:
                    return await timer().run_blocking(partial(self.execute, traced), io, tool.name)
            except NotImplementedError:  # how a BaseTool says that it is async only
                if hasattr(tool, "func") or not has_async_body(tool):
                    raise
        request = request.override(tool=with_body_inside(survive, tool))
        return await timer().run_async(partial(self.aexecute, request), io)

    def _invalid(self, error: InvalidArguments) -> str:
        return describe_invalid(error, self.tools_by_name.get(error.tool_name))


def barred(call: ToolCall, turn: Turn, messages: Sequence[Any]) -> ToolMessage | None:
    """The result of a call that has one already, or is past the limit on calls."""
    for result in turn.ready:
        if result.tool_call_id == call["id"]:
            return result
    room = turn.last.room if isinstance(turn.last, Replied) else None
    if room is not None and call["id"] in [c["id"] for c in last_round(messages)[0][room:]]:
        return not_run(call, why("max_tool_calls"), "limit")
    return None


def settled(call: ToolCall, turn: Turn, messages: Sequence[Any], run: Run) -> ToolMessage | None:
    """The result of a call that must not run. Any other is charged to the budget here, once."""
    if result := barred(call, turn, messages):
        return result
    if run.layout.needs_approval(call) and approval_of(call) not in turn.approved:
        return not_run(call, _UNAPPROVED, "unapproved")
    if run.budget and (refusal := run.budget.take_tool_call()):
        return not_run(call, refusal, "limit")
    return None


def approval_of(call: ToolCall) -> str:
    """How the turn notes an approved call. It no longer matches if the call is changed."""
    return f"{call['id']} {fingerprint([call], [])}"


def results_in(output: Any, call: ToolCall) -> Iterator[ToolMessage]:
    """The call's results, wherever they are in a tool's or a node's output."""
    if isinstance(output, ToolMessage):
        if output.tool_call_id == call["id"]:
            yield output
    elif isinstance(output, Command):
        yield from results_in(output.update, call)
    elif isinstance(output, dict):
        yield from results_in(output.get("messages"), call)
    elif isinstance(output, list):
        for item in output:
            yield from results_in(item, call)


def stamp(result: ToolMessage, tool: BaseTool | None, call: ToolCall, started: float) -> None:
    """Note on a result how long it took, and whether it is the turn's answer."""
    if not result.name:
        result.name = call["name"]
    seconds = round(time.perf_counter() - started, 4)
    result.response_metadata = {DURATION: seconds, **result.response_metadata}
    if tool and tool.return_direct and result.status != "error":
        result.response_metadata[RETURN_DIRECT] = True


def _comes_from_tool(error: BaseException | None) -> bool:
    """A wrapper's own exception is not the tool's failure: it is meant to stop the run."""
    if error is None or isinstance(error, ToolTimeout):
        return error is not None
    return _FROM_TOOL in vars(error) or _comes_from_tool(error.__cause__)
