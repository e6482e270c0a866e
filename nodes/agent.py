"""The agent node: look at the last round and the limits, then ask the model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.failures import outcome_unknown
from glassloop.base.frozen import replace
from glassloop.base.io import Io, Node
from glassloop.base.limits import DEFAULT_LIMITS, LimitReached, Limits, check_limits
from glassloop.base.limits_in_config import AGENT_NAMES, check_names
from glassloop.base.messages import open_calls, repair
from glassloop.base.metadata_keys import CUT_SHORT, RETURN_DIRECT, STOP_REASON
from glassloop.base.meter import Meter
from glassloop.base.repeats import times_in_a_row
from glassloop.base.spending import Spent
from glassloop.base.tally import COUNT, TURN
from glassloop.base.upstream.tasks import read_state, saver_of
from glassloop.base.usage import Usage
from glassloop.models.reliable import MAX_RETRIES, Ask, Output, Reply, ToolCalling
from glassloop.nodes.model_call import MODEL_INPUT, ModelCall, ModelLike
from glassloop.nodes.plain_graph import begin_visit, end_visit
from glassloop.nodes.prompt import Prompt, PromptLike
from glassloop.nodes.run import Logic, Run
from glassloop.nodes.state import OUR_REASONS, view, with_our_keys
from glassloop.nodes.tools.convert import Tools, as_tools
from glassloop.nodes.tools.gate import closing_result
from glassloop.nodes.turn import AtLimit, Ended, Replied, Turn, seconds_of_round

State = Mapping[str, Any]


class AgentNode(Node):
    """Takes one step of a turn, and notes in `Turn.last` what it came to, for the router.

    The arguments are those of `create_agent`. Middleware arrives as `around`.
    """

    loop_role = name = "agent"

    runs_own_code = False
    """True where the user's node makes the reply, and may ask a model that has no gate."""

    def __init__(
        self,
        model: ModelLike,
        tools: Tools = None,
        *,
        system_prompt: PromptLike | None = None,
        prompt: PromptLike | None = None,
        limits: Limits | None = DEFAULT_LIMITS,
        response_format: Any = None,
        tool_calling: ToolCalling = "auto",
        recover_calls: bool | None = None,
        record: bool = False,
        name: str | None = None,
        around: Callable[[Ask], Ask] | None = None,
    ) -> None:
        check_limits(limits)
        AGENT_NAMES.update(filter(None, [name]))
        self.limits, offered = limits, as_tools(tools)
        self.direct = {t.name for t in offered if isinstance(t, BaseTool) and t.return_direct}
        self.model_call = ModelCall(
            model,
            offered,
            Prompt(system_prompt, prompt),
            Output.of(response_format),
            tool_calling=tool_calling,
            recover_calls=recover_calls,
            record=record,
            name=name,
            around=around,
        )

    async def run(self, input: State, config: RunnableConfig, io: Io) -> Any:
        turn, run = Turn.of(input), Run.of(config, self.model_call.name)
        meter = run.meter
        meter.own_limits, meter.counts_steps = self.limits, False
        if not run.is_compiled:
            input, turn = begin_visit(with_our_keys(input, config), run, config)

        # A call that a crash or a hook has left without a result gets one here.
        placeholder = closing_result(thread := input.get("messages", []), turn, outcome_unknown)
        thread, repairs = repair(
            thread, placeholder, can_rewrite=run.layout.can_rewrite, checked=run.paired
        )
        state, reply = {**input, "messages": thread}, Reply([])
        calls, results = turn.round_in(thread)
        if results and meter.limits.max_seconds:  # 0.2.0 kept a round's time only in its results
            uncounted = max(seconds_of_round(results) - meter.spent.seconds, 0)
            meter.tally.start_from(meter.tally.stored, uncounted)
        ended, held = self.ended(turn, results), turn.held
        turn = turn.after_round(calls, results, meter.repeatable)

        if held:  # a tool has sent the run elsewhere, and the other calls are done
            from glassloop.nodes.tools.handoffs import released

            reply.commands.append(released(held, thread, run))
            turn = replace(turn, last=Ended("done"))
        elif ended:
            turn = replace(turn, last=ended)
        elif limit := await self._limit(state, turn, run, config, io):
            turn, reply = self._at_limit(limit, turn, run)
        else:
            turn, reply = await self._step(state, turn, run, config, io)

        messages = [*repairs, *reply.messages]
        update: dict[str, Any] = {"messages": messages} if messages else {}
        update |= self._outdated(state, turn)
        stored = turn.dump() | ({COUNT: count} if (count := meter.take_count()) else {})
        update |= {"step_count": turn.steps, TURN: stored}
        if not run.is_compiled:
            update |= end_visit(state, turn, stored)
        update = update | reply.update | {key: update[key] for key in ("step_count", TURN)}
        return [Command(update=update), *reply.commands] if reply.commands else update

    async def reply(self, state: State, turn: Turn, config: RunnableConfig, io: Io) -> Reply:
        request = await self.model_call.request(state, config, io, turn.correction)
        return await self.model_call.reply(request, io)

    def ended(self, turn: Turn, results: Sequence[ToolMessage]) -> Ended | None:
        """How the turn ends with no further reply, if that was decided before or by the tools."""
        match turn.last:
            case Ended(by_guard=True):
                return turn.last
            case Replied(calls=True, outcome=str(outcome)):
                return Ended(outcome)
        for result in results:
            is_direct = result.name in self.direct or RETURN_DIRECT in result.response_metadata
            if is_direct and result.status != "error":
                return Ended("return_direct")
        return None

    async def _limit(
        self, state: State, turn: Turn, run: Run, config: RunnableConfig, io: Io
    ) -> str | None:
        """What forbids another model call, in this order. If nothing does, the budget pays it."""
        meter, limits = run.meter, run.meter.limits
        if not turn.steps:
            self._check_can_keep(meter, config)
        spent = replace(meter.spent, steps=turn.steps, tool_calls=turn.tool_calls)
        if run.caller_has_left:
            return meter.aborted() or "max_seconds"
        run.deadline.leave_if_given_up()
        if reason := meter.stop_reason(spent):
            return reason
        if limits.max_repeats and times_in_a_row(turn.streaks) >= limits.max_repeats:
            return "repeating"
        if limits.stop_when and (reason := await _own_limit(state, spent, turn, run, io)):
            return reason
        if self.limits and _fewer_left(state, run.layout.supersteps_for_model):
            return "recursion_limit"
        return meter.take_step()

    def _check_can_keep(self, meter: Meter, config: RunnableConfig) -> None:
        """Limits that came with the run are refused before anything is spent."""
        if not (meter.is_durable or meter.outer):
            check_names(meter.setting, meter.name, config)
        if meter.caps_cost and not self.runs_own_code:
            self.model_call.gate.check_priced(config)
        is_new = meter.limits is not self.limits
        if is_new and meter.limits.on_limit == "ask" and not (self.limits and saver_of(config)):
            raise UsageError(
                'on_limit="ask" pauses the run in the guard, which needs a checkpointer, a '
                "thread_id, and an agent that was not built with limits=None."
            )

    def limit_elsewhere(self, config: RunnableConfig) -> str | None:
        """For a loop of the user's own that does not pass this node: has it run out?"""
        state, run = read_state(config, ["remaining_steps"], own_writes=True), Run.of(config)
        if reason := run.meter.aborted() or run.meter.overspent():
            return reason
        is_short = _fewer_left(state, run.layout.supersteps_for_model + 1)
        return "recursion_limit" if is_short else None

    def _at_limit(self, reason: str, turn: Turn, run: Run) -> tuple[Turn, Reply]:
        """It is the guard's turn, unless there is none, or this agent's caller has moved on."""
        if self.limits and not run.caller_has_left:
            return replace(turn, last=AtLimit(reason)), Reply([])
        notice = run.meter.notice(reason, self.model_call.name)
        return replace(turn, last=Ended(reason)), Reply([notice])

    async def _step(
        self, state: State, turn: Turn, run: Run, config: RunnableConfig, io: Io
    ) -> tuple[Turn, Reply]:
        ask = partial(self.reply, state, turn)
        turn = replace(turn, steps=turn.steps + 1)
        try:
            reply = await counted(ask, run, config, io, runs_own_code=self.runs_own_code)
        except LimitReached as error:
            if error.state:  # from an agent inside this step, which was asked to raise
                raise
            return self._at_limit(error.reason, turn, run)
        return self._replied(reply, state, turn, run), reply

    def _replied(self, reply: Reply, state: State, turn: Turn, run: Run) -> Turn:
        """Note whether the reply decides the turn, and which of its calls may run."""
        marks = reply.message.response_metadata if reply.message else {}
        outcome = marks.get(STOP_REASON)
        if CUT_SHORT in marks:
            for_guard = outcome if self.limits and not run.caller_has_left else None
            return replace(turn, last=Replied(False, outcome, blocked=for_guard), correction=None)
        correction = reply.correction
        if reply.result is not None:
            reply.update["structured_response"], outcome = reply.result, "done"
        elif correction and turn.retries >= MAX_RETRIES:
            correction, outcome = None, "bad_output"

        waiting = open_calls(reply.messages)
        has_round = bool(reply.calls and (waiting or not (outcome or correction)))
        has_calls = bool(reply.calls and (waiting or not outcome))
        allowed = blocked = None
        if self.limits and _fewer_left(state, run.layout.supersteps_for_tools):
            blocked = "recursion_limit"
        elif most := run.meter.limits.max_tool_calls:
            allowed = int(most - turn.tool_calls)
            blocked = "max_tool_calls" if self.limits and waiting and not allowed else None
        return replace(
            turn,
            last=Replied(has_calls, outcome, allowed, blocked),
            correction=correction,
            retries=turn.retries + bool(correction),
            # The tools node delivers settled results too, so that all keep the order of the calls.
            ready=reply.take_results() if has_round else (),
        )

    def _outdated(self, state: State, turn: Turn) -> dict[str, Any]:
        """Clears what an earlier step has left. A `stop_reason` of the user's own stays."""
        is_new = isinstance(turn.last, Replied) or not turn.steps
        stale = {
            "stop_reason": not turn.is_stopped and state.get("stop_reason") in OUR_REASONS,
            "structured_response": is_new and self.model_call.output,
            # Kept for the guard's wrap-up call.
            MODEL_INPUT: not (isinstance(turn.last, AtLimit) or turn.blocked),
        }
        return {key: None for key in stale if stale[key] and state.get(key) is not None}


async def counted(
    ask: Logic, run: Run, config: RunnableConfig, io: Io, *, runs_own_code: bool = False
) -> Reply:
    """Get the reply of a step that may start. It raises `LimitReached` if that is cut short."""
    is_watched = run.meter.has_deadline or (runs_own_code and run.meter.can_abort)
    with run.meter.working("step") as work:
        reply: Reply = await (
            run.watched(ask, config, io, may_leave=lambda: True) if is_watched else ask(config, io)
        )
        # A reply may state tokens that no LangChain model was seen to use, as a replayed one does.
        if reply.tokens > work.tokens:
            stated = Usage.reported((reply.message and reply.message.usage_metadata) or {})
            is_all = not work.tokens and stated.total_tokens == reply.tokens
            run.meter.count_call(stated if is_all else Usage(reply.tokens - work.tokens))
    return reply


async def _own_limit(state: State, spent: Spent, turn: Turn, run: Run, io: Io) -> str | None:
    """What `stop_when` says. After a person's grant, that reason is ignored for so many steps."""
    given = view({**state, "messages": list(state["messages"])}, run.layout.state_schema)
    reason = await io.call(cast(Any, run.meter.limits.stop_when), given, spent)
    if reason and not isinstance(reason, str):
        raise UsageError(f"stop_when gave {reason!r}. Return a stop_reason as text, or None.")
    return reason if reason and turn.steps >= turn.granted.get(reason, 0) else None


def _fewer_left(state: State, supersteps: int) -> bool:
    return bool(state.get("remaining_steps", supersteps) < supersteps)
