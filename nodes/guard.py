"""The guard node: it runs only when a limit is reached, and leaves a valid thread."""

import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.metadata_keys import STOP_REASON
from glassloop.base.upstream.nodes import Node
from glassloop.base.upstream.tasks import ask_person, is_control_flow
from glassloop.nodes.agent import AgentNode
from glassloop.nodes.limits import LimitReached
from glassloop.nodes.notices import WHY, stop_notice
from glassloop.nodes.pairing import not_run, repair
from glassloop.nodes.run import Run
from glassloop.nodes.state import TURN, StopReason
from glassloop.nodes.turn import Turn

logger = logging.getLogger("glassloop")

WRAP_UP = (
    "You cannot call any more tools. Answer my question now, as well as you can, from the "
    "results above. Say what you could not find out."
)

_YES = ("y", "yes", "continue")
_NO = ("n", "no", "stop")


class GuardNode(Node):
    """Deals with a limit as the agent's `Limits.on_limit` says."""

    def __init__(self, agent: AgentNode) -> None:
        super().__init__(name="guard")
        if agent.limits is None:
            raise UsageError("This agent has limits=None, so it needs no guard. Leave it out.")
        self.limits = agent.limits
        self._asker = agent.asker

    @property
    def needs_checkpointer(self) -> str | None:
        return 'on_limit="ask"' if self.limits.on_limit == "ask" else None

    async def run(self, input: Mapping[str, Any], config: RunnableConfig, io: Io) -> Any:
        turn, run = Turn.of(input), Run.of(config)
        reason = turn.limit or turn.blocked or "max_steps"
        stand_in = turn.stand_in(lambda call: not_run(call, WHY[reason]))
        thread, results = repair(input["messages"], stand_in, can_rewrite=run.layout.can_rewrite)
        turn.close_step()

        if self.limits.on_limit == "ask" and (more := self._ask_person(reason, turn, run)):
            self._grant(turn, reason, more)
            return {"messages": results, **turn.update()}

        state = {**input, "messages": thread}
        answer = None
        if self.limits.on_limit == "wrap_up":
            answer = await self._wrap_up(state, reason, config, io)
        closing: list[BaseMessage] = [*results, answer or stop_notice(reason, self._asker.name)]
        turn.stopped, turn.outcome = True, reason
        if self.limits.on_limit == "raise":
            _raise(reason, {**input, "messages": [*thread, closing[-1]]}, run)
        return {"messages": closing, "stop_reason": reason, **turn.update()}

    async def _wrap_up(
        self, state: Mapping[str, Any], reason: StopReason, config: RunnableConfig, io: Io
    ) -> AIMessage | None:
        """The model's best answer so far, if it gives one."""
        try:
            answer = (await self._asker.wrap_up(state, config, io, WRAP_UP)).message
        except Exception as error:
            if is_control_flow(error):
                raise
            logger.warning("The wrap-up call failed; the turn ends without it.", exc_info=True)
            return None
        if answer is None or answer.tool_calls or not answer.text.strip():
            return None
        metadata = {**answer.response_metadata, STOP_REASON: reason}
        return answer.model_copy(update={"response_metadata": metadata})

    def _ask_person(self, reason: StopReason, turn: Turn, run: Run) -> float:
        """How much more of the limit a person grants."""
        as_much_again: float = getattr(self.limits, reason, None) or 1
        question = {
            "limit": reason,
            "step_count": turn.steps,
            "message": f"Paused: {WHY[reason]}. Resume with True for as much again, with a "
            "number for that much more, or with False to end the turn.",
        }
        return ask_person(
            question, lambda answer: _amount(answer, as_much_again), is_answer=run.is_answer
        )

    def _grant(self, turn: Turn, reason: StopReason, more: float) -> None:
        if reason == "repeating":
            turn.recent, turn.streaks = [], []
        elif reason != "recursion_limit":  # a resumed run has its supersteps anew
            overdrawn = max(-turn.left(self.limits, reason), 0)
            turn.granted = {**turn.granted, reason: turn.granted.get(reason, 0) + overdrawn + more}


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


def _raise(reason: StopReason, state: Mapping[str, Any], run: Run) -> None:
    """Raise after the run where that is possible, so that the closed thread is stored first."""
    public = {key: item for key, item in state.items() if key not in (TURN, "remaining_steps")}
    error = LimitReached(
        f"The turn stopped: {WHY[reason]} ({reason}). Raise the limit, or use "
        'on_limit="wrap_up" to get the best answer so far.',
        reason,
        {**public, "stop_reason": reason},
    )
    if run.errors is None:
        raise error
    run.errors.append(error)
