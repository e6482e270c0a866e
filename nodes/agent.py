"""The agent node: look at the last round and the limits, then ask the model."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.failures import outcome_unknown
from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls, repair
from glassloop.base.metadata_keys import RETURN_DIRECT, STOP_REASON
from glassloop.base.notices import stop_notice
from glassloop.base.repeats import times_in_a_row
from glassloop.base.stand_in import STAND_IN
from glassloop.base.upstream.tasks import channels_of, read_state
from glassloop.models.prompt import Prompt, PromptLike
from glassloop.models.reliable import Output, Reply, ToolCalling
from glassloop.nodes.limits import DEFAULT_LIMITS, Limits, check_limits, left, used_up
from glassloop.nodes.model_call import MODEL_INPUT, Ask, ModelCall, ModelLike
from glassloop.nodes.run import Run
from glassloop.nodes.state import StopReason, view, with_our_keys
from glassloop.nodes.tools.convert import Tools, as_tools
from glassloop.nodes.turn import TURN, AtLimit, Ended, Replied, Turn

MAX_RETRIES = 2
"""Times that a missing or invalid structured result is asked for again."""

State = Mapping[str, Any]


class AgentNode(Node):
    """Takes one step of a turn, and notes in `Turn.last` what it came to, for the router.

    The arguments are those of `create_agent`. Middleware arrives as `around`.
    """

    loop_role = name = "agent"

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
        if stand_in := STAND_IN.get():  # a sweep varies one agent's limits
            limits = stand_in.limits(name, limits)
        check_limits(limits)
        self.limits, offered = limits, as_tools(tools)
        self.direct = {t.name for t in offered if isinstance(t, BaseTool) and t.return_direct}
        self.model_call = ModelCall(
            model,
            offered,
            Prompt(system_prompt, prompt),
            Output.of(response_format),
            tool_calling=tool_calling,
            recover_calls=recover_calls,
            repeatable=limits.repeatable if limits else (),
            record=record,
            name=name,
            around=around,
        )

    async def run(self, input: State, config: RunnableConfig, io: Io) -> Any:
        turn, run = Turn.of(input), Run.of(config, self.model_call.name)
        if not run.is_compiled:
            input, turn, run = _on_plain_graph(with_our_keys(input, config), run)

        # A call that a crash or a hook has left without a result gets one here.
        stand_in, can_rewrite = turn.stand_in(outcome_unknown), run.layout.can_rewrite
        thread, repairs = repair(input.get("messages", []), stand_in, can_rewrite=can_rewrite)
        state, reply = {**input, "messages": thread}, Reply([])
        calls, results = turn.round_in(thread)
        ended, held = self.ended(turn, results), turn.held
        turn = turn.after_round(calls, results, self.limits.repeatable if self.limits else ())
        turn = self._timed(turn, run, results)

        if held:  # a tool has sent the run elsewhere, and the other calls are done
            from glassloop.nodes.tools.handoffs import released

            reply.commands.append(released(held, thread, run))
            turn = replace(turn, last=Ended("done"))
        elif ended:
            turn = replace(turn, last=ended)
        elif limit := await self._limit(state, turn, run, io):
            turn, reply = self._at_limit(limit, turn, run)
        elif answer := await self._ask(state, turn, run, config, io):
            turn, reply = self._replied(answer, state, self._timed(turn, run), run), answer
        else:  # the budget has cut the call short
            turn, reply = self._at_limit(run.budget and run.budget.used_up(), turn, run)

        messages = [*repairs, *reply.messages]
        update: dict[str, Any] = {"messages": messages} if messages else {}
        update |= self._outdated(state, turn, run) | reply.update
        update |= {"step_count": turn.spent.steps, TURN: turn.dump()}
        return [Command(update=update), *reply.commands] if reply.commands else update

    async def reply(self, state: State, turn: Turn, config: RunnableConfig, io: Io) -> Reply:
        seconds = left(self.limits, "max_seconds", turn.spent, turn.granted)
        if budget := Run.of(config).budget:
            seconds = min(seconds, budget.seconds_left())
        request = await self.model_call.request(state, config, io, turn.correction)
        return await self.model_call.reply(request, io, seconds)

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

    async def _limit(self, state: State, turn: Turn, run: Run, io: Io) -> str | None:
        """What forbids another model call, in this order. If nothing does, the budget pays it."""
        if run.budget and (reason := run.budget.used_up()):
            return reason
        if run.deadline.passed:
            return "max_seconds"
        if limits := self.limits:
            if reason := used_up(limits, turn.spent, turn.granted):
                return reason
            if limits.max_repeats and times_in_a_row(turn.streaks) >= limits.max_repeats:
                return "repeating"
            if limits.stop_when and (reason := await _own_limit(limits, state, turn, run, io)):
                return reason
            if _fewer_left(state, run.layout.supersteps_for_model):
                return "recursion_limit"
        return run.budget.take_step() if run.budget else None

    def limit_elsewhere(self, config: RunnableConfig) -> str | None:
        """For a loop of the user's own that does not pass this node: is it out of time?"""
        state, run = read_state(config, ["remaining_steps", TURN], own_writes=True), Run.of(config)
        turn = self._timed(Turn.of(state), run)
        if run.budget and run.budget.is_off():
            return run.budget.used_up()
        if left(self.limits, "max_seconds", turn.spent, turn.granted) <= 0:
            return "max_seconds"
        return (
            "recursion_limit" if _fewer_left(state, run.layout.supersteps_for_model + 1) else None
        )

    def _at_limit(self, reason: Any, turn: Turn, run: Run) -> tuple[Turn, Reply]:
        """It is the guard's turn, unless there is none, or this agent's caller has moved on."""
        if self.limits and not run.deadline.passed:
            return replace(turn, last=AtLimit(reason)), Reply([])
        return replace(turn, last=Ended(reason)), Reply([stop_notice(reason, self.model_call.name)])

    async def _ask(
        self, state: State, turn: Turn, run: Run, config: RunnableConfig, io: Io
    ) -> Reply | None:
        ask = partial(self.reply, state, turn)
        return await (run.budget.call_model(ask, config, io) if run.budget else ask(config, io))

    def _replied(self, reply: Reply, state: State, turn: Turn, run: Run) -> Turn:
        """Enter a reply in the books: whether it decides the turn, and which calls may run."""
        outcome = reply.message.response_metadata.get(STOP_REASON) if reply.message else None
        correction = reply.correction
        if reply.result is not None:
            reply.update["structured_response"], outcome = reply.result, "done"
        elif correction and turn.retries >= MAX_RETRIES:
            correction, outcome = None, "bad_output"

        waiting = open_calls(reply.messages)
        has_round = bool(reply.calls and (waiting or not (outcome or correction)))
        has_calls = bool(reply.calls and (waiting or not outcome))
        room = blocked = None
        if self.limits and _fewer_left(state, run.layout.supersteps_for_tools):
            blocked = "recursion_limit"
        elif self.limits and self.limits.max_tool_calls:
            room = int(left(self.limits, "max_tool_calls", turn.spent, turn.granted))
            blocked = "max_tool_calls" if waiting and not room else None
        return replace(
            turn,
            spent=turn.spent.plus(steps=1, total_tokens=reply.tokens),
            last=Replied(has_calls, outcome, room, blocked),
            correction=correction,
            retries=turn.retries + bool(correction),
            # The tools node delivers settled results too, so that all keep the order of the calls.
            ready=reply.take_results() if has_round else (),
        )

    def _timed(self, turn: Turn, run: Run, results: Sequence[ToolMessage] = ()) -> Turn:
        is_needed = self.limits and (self.limits.max_seconds or self.limits.stop_when)
        return turn.timed(run.started, results) if is_needed else turn

    def _outdated(self, state: State, turn: Turn, run: Run) -> dict[str, Any]:
        """Clears what an earlier step has left. A `stop_reason` of the user's own stays."""
        is_new = isinstance(turn.last, Replied) or not turn.spent.steps
        stale = {
            "stop_reason": not turn.is_stopped and state.get("stop_reason") in _OUR_REASONS,
            "structured_response": is_new and self.model_call.output,
            MODEL_INPUT: not (isinstance(turn.last, AtLimit) or turn.blocked),  # the guard's then
        }
        update = {key: None for key in stale if stale[key] and state.get(key) is not None}
        return update if run.is_compiled else update | _plain_ending(state, turn)


_OUR_REASONS = get_args(StopReason)


async def _own_limit(limits: Any, state: State, turn: Turn, run: Run, io: Io) -> str | None:
    """What `stop_when` says. After a person's grant, that reason is ignored for so many steps."""
    given = view({**state, "messages": list(state["messages"])}, run.layout.state_schema)
    reason = await io.call(limits.stop_when, given, turn.spent)
    if reason and not isinstance(reason, str):
        raise UsageError(f"stop_when gave {reason!r}. Return a stop_reason as text, or None.")
    return reason if reason and turn.spent.steps >= turn.granted.get(reason, 0) else None


def _fewer_left(state: State, supersteps: int) -> bool:
    return bool(state.get("remaining_steps", supersteps) < supersteps)


# An `AgentGraph` starts and ends each turn. On a plain `StateGraph`, this node has to.


def _on_plain_graph(state: State, run: Run) -> tuple[State, Turn, Run]:
    """A new run starts a new turn, unless it resumes one that is unfinished."""
    if TURN not in state and channels_of(run.config):
        warnings.warn(
            "This graph's state has no place for the agent's counts, so its limits do not hold. "
            "Base the state on glassloop.AgentState.",
            stacklevel=1,
        )
    turn, step = Turn.of(state), run.config.get("metadata", {}).get("langgraph_step", 0)
    newest = (state.get("messages") or [None])[-1]
    # The superstep at which LangGraph would end the run is the same for all of its tasks.
    last_step, newest_id = step + state.get("remaining_steps", 0), getattr(newest, "id", None)
    here = [last_step, step, newest_id]
    last_step_then, step_then, newest_then = turn.visit or [None] * 3
    if last_step == last_step_then and step > step_then:  # the same run
        return state, replace(turn, visit=here), replace(run, started=0)
    is_new_question = getattr(newest, "type", "") == "human" and newest_id != newest_then
    if state.get("stop_reason") or is_new_question:
        turn, state = Turn(), {**state, "stop_reason": None}
    return state, replace(turn, visit=here), replace(run, started=time.time())


def _plain_ending(state: State, turn: Turn) -> dict[str, Any]:
    match turn.last:
        case Ended(outcome):
            return {"stop_reason": outcome}
        case Replied(calls=False, outcome=outcome) if not turn.correction:
            return {"stop_reason": outcome or "done"}
    own = state.get("stop_reason")
    return {"stop_reason": None if own in _OUR_REASONS else own}
