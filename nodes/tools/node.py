"""The tools node: run a call, and come back with a result whatever happens."""

import copy
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from glassloop.base.deadline import Deadline, survive
from glassloop.base.errors import ToolTimeout
from glassloop.base.failures import not_run
from glassloop.base.frozen import replace
from glassloop.base.io import Handler, Io, wrapped
from glassloop.base.limits import DEFAULT_LIMITS, Limits, check_limits
from glassloop.base.messages import open_calls
from glassloop.base.recorded import as_json, digest
from glassloop.base.stand_in import STAND_IN
from glassloop.base.upstream.subtasks import Subtask, run_together
from glassloop.base.upstream.tool_node import (
    InvalidArguments,
    ToolNodeBase,
    has_async_body,
    settings_of,
    with_body_inside,
)
from glassloop.base.upstream.tool_traces import traced_to_its_end
from glassloop.nodes.run import Run
from glassloop.nodes.tools.arguments import faults_in
from glassloop.nodes.tools.convert import IS_AGENT, KEEPS_BUDGET, Tools, as_tools
from glassloop.nodes.tools.errors import ErrorHandling, ToolErrors, invalid_arguments, unfit
from glassloop.nodes.tools.gate import Gate
from glassloop.nodes.tools.outputs import results_in, stamp, storable, unless_clashing
from glassloop.nodes.tools.sharing import no_such_tool, own_share
from glassloop.nodes.turn import value

_FROM_TOOL = "_glassloop_from_tool"


class ToolsNode(ToolNodeBase):
    """A `ToolNode` that no tool can kill or hang, and whose every call passes the `Gate`.

    Each call is stored when it ends. So after a crash or a pause, only the calls that had not
    ended run again. If a new message comes first, none runs, and the finished results are kept:
    see threads/recovery/healing.py.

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
        super().__init__([tool for tool in as_tools(tools) if isinstance(tool, BaseTool)])
        if isinstance(tools, ToolNode):
            handle_tool_errors, around = settings_of(tools, handle_tool_errors, around)
        self.limits, self.errors, self._around = limits, ToolErrors(handle_tool_errors), around

    async def run(self, input: Any, config: RunnableConfig, io: Io) -> Any:
        """Run the calls that were sent, or else every open call of the state."""
        state, is_sent = self.state_of(input, config), isinstance(input, list)
        gate = Gate(value(state, "messages", ()), config, self.limits)
        calls = [*map(gate.as_edited, input)] if is_sent else open_calls(gate.messages)
        if not (calls := own_share(calls, config)):
            return None
        if len(together := input if is_sent else gate.reply.tool_calls) == 1:
            (refusal,) = await gate.refusals(calls, self.tools_by_name, config, io)
            outputs = [await self._answer(self.request(calls[0], state, config), refusal, gate, io)]
        else:
            from glassloop.base.upstream.old_rounds import parts_of_old_round

            numbers = {call["id"]: number for number, call in enumerate(together)}
            subtasks = await parts_of_old_round(calls, config, io) or [
                Subtask(config, numbers[call["id"]], digest(as_json([gate.reply.id, call])))
                for call in calls
            ]
            outputs = await self._side_by_side(calls, subtasks, state, gate, config, io)
        if gate.turn.last and not all(isinstance(output, ToolMessage) for output in outputs):
            from glassloop.nodes.tools.handoffs import held_back

            outputs = held_back(calls, outputs, gate.messages, gate.run)
        gate.use_up(calls, config)
        return self.combine(outputs)

    async def _side_by_side(
        self,
        calls: list[ToolCall],
        subtasks: list[Subtask],
        state: Any,
        gate: Gate,
        config: RunnableConfig,
        io: Io,
    ) -> list[Any]:
        """Several calls in one task, as a plain edge brings them. An `AgentGraph` sends each."""
        unfinished = []
        for call, subtask in zip(calls, subtasks, strict=True):
            if subtask.output is None:
                unfinished.append((call, subtask))
            else:
                subtask.output = unless_clashing(subtask.output, call, config)
        refusals = await gate.refusals([c for c, _ in unfinished], self.tools_by_name, config, io)
        gate.run.meter.count_tool_calls(len(calls) - len(unfinished))

        async def answer(call: ToolCall, subtask: Subtask, refusal: Any) -> None:
            with subtask:
                request = self.request(call, state, subtask.config)
                subtask.output = await self._answer(request, refusal, gate, io)
            if any(other.output is None for other in subtasks):  # or the task's own write follows
                subtask.store()

        pairs = zip(unfinished, refusals, strict=True)
        await run_together([partial(answer, *one, refusal) for one, refusal in pairs], config, io)
        return [subtask.output for subtask in subtasks]

    def timer(self, calls: Sequence[ToolCall], known: Mapping[str, BaseTool], run: Run) -> Deadline:
        """For these calls, one after the other."""
        names = [call["name"] for call in calls]
        tools = [known.get(name) for name in names]
        marks = [(tool and tool.metadata) or {} for tool in tools]
        all_ours = all(KEEPS_BUDGET in mark for mark in marks)
        meter, seconds = run.meter, None
        if limits := meter.limits_for(self.limits):
            pairs = zip(names, marks, strict=True)
            each = [limits.timeout_for(name, is_agent=IS_AGENT in mark) for name, mark in pairs]
            seconds = None if None in each else sum(filter(None, each))
        abort_reason = meter.abort_reason if meter.can_abort and not all_ours else None
        rings = bool(abort_reason) and not meter.has_deadline
        return Deadline(seconds, abort_reason, outer=run.deadline, abort_rings=rings)

    async def _answer(self, request: ToolCallRequest, refusal: Any, gate: Gate, io: Io) -> Any:
        call, run, started = request.tool_call, gate.run, time.perf_counter()
        output: Any = refusal
        if output is None and (stand_in := STAND_IN.get()):
            output = stand_in.result(call, request.tool, bool(self._around))
        if has_run := output is None:
            if (edited := gate.to_run(call)) is not call:
                request = self.request(call := edited, request.state, request.runtime.config)
            # A tool that changes its arguments in place must not change the stored reply.
            request = replace(request, tool_call={**call, "args": _copy_of(call["args"])})
            try:
                attempt = self._run_wrapped if self._around else self._run_tool
                with run.meter.working("tool", tool_calls=1):
                    output = await attempt(gate, request, io)
            except Exception as error:
                if not _comes_from_tool(error):
                    raise
                output = self.errors.result(call, error)
        if isinstance(output, ToolMessage):  # a tool may hand back one message again and again
            output = output.model_copy(update={"tool_call_id": call["id"], "id": None})
        else:
            output = unless_clashing(output, call, request.runtime.config)
        for result in results_in(output, call):
            stamp(result, self.tools_by_name.get(result.name or call["name"]), call, started)
        if has_run and gate.records:
            gate.tell_of_edit(call, output)
        return output

    async def _run_wrapped(self, gate: Gate, request: ToolCallRequest, io: Io) -> Any:
        """Wrappers see a tool's exceptions and timeouts. Around it, they have its timeout too."""
        timer = self.timer([request.tool_call], self.tools_by_name, gate.run)
        is_approved = gate.is_approved(request.tool_call)

        async def handler(request: ToolCallRequest, io: Io) -> Any:
            # A wrapper may adjust an approved call, but not swap one in for a call nobody saw.
            if not is_approved and gate.needs_approval(call := request.tool_call):
                why = "it needs a person's approval, and none was given for it"
                return not_run(call, why, "unapproved")
            with timer.paused():
                return await self._run_tool(gate, request, io)

        step: Handler = handler
        for wrapper, async_wrapper in reversed(self._around):
            step = wrapped(step, wrapper, async_wrapper)
        return await timer.run(partial(step, request), io)

    async def _run_tool(self, gate: Gate, request: ToolCallRequest, io: Io) -> Any:
        try:
            try:
                output = self._malformed(request) or await self._run_body(gate, request, io)
            except InvalidArguments as error:
                return unfit(request.tool_call, error, request.tool)
            return storable(output, request.runtime.config)
        except Exception as error:
            vars(error)[_FROM_TOOL] = True
            raise

    def _malformed(self, request: ToolCallRequest) -> Any:
        """The result of a call that its tool cannot take. A pydantic tool checks as it runs."""
        call, tool = request.tool_call, request.tool
        if tool is None:
            return no_such_tool(call, self.tools_by_name, request.runtime.config)
        faults = isinstance(tool.args_schema, dict) and faults_in(call, tool)
        return invalid_arguments(call, faults) if faults else None

    async def _run_body(self, gate: Gate, request: ToolCallRequest, io: Io) -> Any:
        call, tool = request.tool_call, cast(BaseTool, request.tool)
        timer = partial(self.timer, [call], {call["name"]: tool}, gate.run)
        if not (has_async_body(tool) and (io.is_async or getattr(tool, "func", tool) is None)):
            try:
                with traced_to_its_end(request) as traced:
                    return await timer().run_blocking(partial(self.execute, traced), io, tool.name)
            except NotImplementedError:  # how a BaseTool says that it is async only
                if hasattr(tool, "func") or not has_async_body(tool):
                    raise
        request = replace(request, tool=with_body_inside(survive, tool))
        return await timer().run_async(partial(self.aexecute, request), io)


def _copy_of(arguments: dict[str, Any]) -> dict[str, Any]:
    return {k: v if type(v) in (str, int) else copy.deepcopy(v) for k, v in arguments.items()}


def _comes_from_tool(error: BaseException | None) -> bool:
    """A wrapper's own exception is not the tool's failure: it is meant to stop the run."""
    if error is None or isinstance(error, ToolTimeout):
        return error is not None
    return _FROM_TOOL in vars(error) or _comes_from_tool(error.__cause__)
