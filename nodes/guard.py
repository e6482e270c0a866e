"""The guard node: it runs only when a limit is reached, and leaves a valid thread."""

import logging
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.failures import not_run
from glassloop.base.io import Io, Node
from glassloop.base.messages import open_calls, repair
from glassloop.base.metadata_keys import STOP_REASON
from glassloop.base.notices import stop_notice, why
from glassloop.base.upstream.tasks import ask_person, is_control_flow
from glassloop.models.reliable import Reply
from glassloop.nodes.agent import AgentNode, State
from glassloop.nodes.limits import LimitReached, left
from glassloop.nodes.run import Run
from glassloop.nodes.state import with_our_keys
from glassloop.nodes.turn import TURN, AtLimit, Ended, Turn

logger = logging.getLogger("glassloop")

WRAP_UP = (
    "You cannot call any more tools. Answer my question now, as well as you can, from the "
    "results above. Say what you could not find out."
)

_YES = ("y", "yes", "continue")
_NO = ("n", "no", "stop")
_AMOUNTS = ("max_steps", "max_tool_calls", "max_seconds", "max_total_tokens")


class GuardNode(Node):
    """Answers the open calls, then deals with the limit as the agent's `Limits.on_limit` says."""

    loop_role = name = "guard"

    def __init__(self, agent: AgentNode) -> None:
        if agent.limits is None:
            raise UsageError("This agent has limits=None, so it needs no guard. Leave it out.")
        self.limits, self.model_call = agent.limits, agent.model_call
        self.needs_checkpointer = 'on_limit="ask"' if self.limits.on_limit == "ask" else None

    def of(self, agent: AgentNode) -> "GuardNode":
        """A guard like this one, for an agent node that replaces its own."""
        return GuardNode(agent)

    async def run(self, input: State, config: RunnableConfig, io: Io) -> Any:
        input = with_our_keys(input, config)
        turn, run = Turn.of(input), Run.of(config, self.model_call.name)
        reason = _reason(input, turn)
        stand_in = turn.stand_in(lambda call: not_run(call, why(reason)))
        thread, results = repair(input["messages"], stand_in, can_rewrite=run.layout.can_rewrite)
        turn = replace(turn, last=None, ready=(), approved=())

        can_be_granted = reason not in ("budget", "cancelled")
        if (
            self.limits.on_limit == "ask"
            and can_be_granted
            and (more := self._ask(reason, turn, run))
        ):
            granted = self._granted(turn, reason, more).dump()
            cleared = {"stop_reason": None} if input.get("stop_reason") else {}
            return {"messages": results, **cleared, TURN: granted}

        state = {**input, "messages": thread, "stop_reason": reason}
        reply = await self.last_words(state, turn, run, config, io)
        closing = reply.messages or [stop_notice(reason, self.model_call.name)]
        ending = {"stop_reason": reason, **reply.update}
        if reply.result is not None:
            ending["structured_response"] = reply.result
        if self.limits.on_limit == "raise":
            _raise({**state, **ending, "messages": [*thread, *closing]}, run)
        turn = replace(turn, last=Ended(ending["stop_reason"], by_guard=True))
        update = {"messages": [*results, *closing], **ending, TURN: turn.dump()}
        return [Command(update=update), *reply.commands] if reply.commands else update

    async def last_words(
        self, state: State, turn: Turn, run: Run, config: RunnableConfig, io: Io
    ) -> Reply:
        """Under "wrap_up", the model's best answer so far, if it gives one."""
        budget, prompt = run.budget, self.limits.wrap_up_prompt or WRAP_UP
        if self.limits.on_limit != "wrap_up" or (
            budget and not budget.take_wrap_up(turn.spent.steps)
        ):
            return Reply([])

        async def ask(config: RunnableConfig, io: Io) -> Reply:
            seconds = left(self.limits, "max_seconds", turn.spent, turn.granted)
            request = await self.model_call.request(state, config, io, prompt)
            last = replace(request, tool_choice="none", wrap_up=True)
            return await self.model_call.reply(last, io, seconds)

        try:
            reply = await (budget.call_model(ask, config, io) if budget else ask(config, io))
        except Exception as error:
            if is_control_flow(error):
                raise
            logger.warning("The wrap-up call failed; the turn ends without it.", exc_info=True)
            return Reply([])
        if not (reply and (answer := reply.message)) or open_calls(reply.messages):
            return Reply([])
        if reply.result is None and (answer.tool_calls or not answer.text.strip()):
            return Reply([])
        marked = _marked(answer, state["stop_reason"])
        return Reply([marked if m is answer else m for m in reply.messages], reply.result)

    def _ask(self, reason: str, turn: Turn, run: Run) -> float:
        """Pause, and give how much more of the limit a person grants."""
        as_much_again: float = (reason in _AMOUNTS and getattr(self.limits, reason)) or 1
        question = {
            "limit": reason,
            "step_count": turn.spent.steps,
            "message": f"Paused: {why(reason)}. Resume with True for as much again, with a "
            "number for that much more, or with False to end the turn.",
        }
        return ask_person(
            question, lambda answer: _amount(answer, as_much_again), is_answer=run.is_answer
        )

    def _granted(self, turn: Turn, reason: str, more: float) -> Turn:
        if reason == "repeating":
            return replace(turn, recent=(), streaks=())
        if reason == "recursion_limit":  # a resumed run has its supersteps anew
            return turn
        so_far: float = turn.spent.steps  # of a reason from `stop_when`, a person grants steps
        if reason in _AMOUNTS:
            overdrawn = max(-left(self.limits, reason, turn.spent, turn.granted), 0)
            so_far = turn.granted.get(reason, 0) + overdrawn
        return replace(turn, granted={**turn.granted, reason: so_far + more})


def _reason(state: State, turn: Turn) -> str:
    """The one that a node of the user's own has written, or else the agent's."""
    limit = turn.last.reason if isinstance(turn.last, AtLimit) else turn.blocked
    own = state.get("stop_reason")
    return (own != "done" and own) or limit or "stopped"


def _marked(answer: AIMessage, reason: str) -> AIMessage:
    metadata = {**answer.response_metadata, STOP_REASON: reason}
    return answer.model_copy(update={"response_metadata": metadata})


def _amount(answer: Any, as_much_again: float) -> float:
    word = answer.strip().lower() if isinstance(answer, str) else ""
    if answer is True or word in _YES:
        return as_much_again
    if word in _NO:
        return 0
    if word.isdecimal():
        return int(word)
    if isinstance(answer, int | float) and answer >= 0:
        return answer
    raise UsageError(f"At a limit, resume with True, False or a number, not {answer!r}.")


def _raise(state: State, run: Run) -> None:
    """Raise after the run where that is possible, so that the closed thread is stored first."""
    reason = state["stop_reason"]
    error = LimitReached(
        f"The turn stopped: {why(reason)} ({reason}). Raise the limit, or use "
        'on_limit="wrap_up" to get the best answer so far.',
        reason,
        {key: item for key, item in state.items() if key not in (TURN, "remaining_steps")},
    )
    if not run.is_compiled:
        raise error
    run.errors.append(error)
