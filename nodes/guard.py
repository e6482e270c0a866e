"""The guard node: it runs only when a limit is reached, and leaves a valid thread."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.failures import not_run, outcome_unknown
from glassloop.base.io import Io, Node
from glassloop.base.limits import LimitReached
from glassloop.base.messages import Placeholder, open_calls, repair
from glassloop.base.metadata_keys import NOTICE, STOP_REASON, WRAP_UP_FAILED
from glassloop.base.notices import why
from glassloop.base.secrets import without_secrets
from glassloop.base.spending import AMOUNTS
from glassloop.base.tally import COUNT, TURN
from glassloop.base.text import one_line
from glassloop.base.upstream.loops import loop_of, nodes_with_role
from glassloop.base.upstream.pauses import Dialogue
from glassloop.base.upstream.tasks import is_control_flow, running_now
from glassloop.models.reliable import Reply
from glassloop.nodes.agent import AgentNode, State, counted
from glassloop.nodes.run import Run
from glassloop.nodes.state import with_our_keys
from glassloop.nodes.tools.gate import closing_result
from glassloop.nodes.turn import AtLimit, Ended, Turn

logger = logging.getLogger("glassloop")

WRAP_UP = (
    "You cannot call any more tools. Answer my question now, as well as you can, from the "
    "results above. Say what you could not find out."
)

WRAP_UP_SECONDS = (2, 60)
"""Past `max_seconds`, the wrap-up has as long again, but no less and no more than this."""

_YES = ("y", "yes", "continue")
_NO = ("n", "no", "stop")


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
        meter, reason = run.meter, _reason(input, turn)
        meter.own_limits, was_cut_short = self.limits, turn.was_cut_short
        unrun: Placeholder = partial(not_run, why=why(reason), fate="limit")
        if running_now(config, nodes_with_role(loop_of(config), "tools")):  # a `goto` led here too
            unrun = outcome_unknown
        placeholder = closing_result(input["messages"], turn, unrun)
        thread, results = repair(input["messages"], placeholder, can_rewrite=run.layout.can_rewrite)
        turn = replace(turn, last=None, ready=(), approved=())

        can_be_granted = reason not in ("budget", "cancelled") and not meter.unpriced
        should_ask = meter.limits.on_limit == "ask" and can_be_granted
        if should_ask and (more := await _ask(reason, turn, run, Dialogue(config), io)):
            cleared = {"stop_reason": None} if input.get("stop_reason") else {}
            update = {
                "messages": results,
                **cleared,
                TURN: _granted(turn, reason, more, run).dump(),
            }
            has_way_back = self.limits.on_limit == "ask" or not run.is_compiled
            return update if has_way_back else Command(update=update, goto="agent")

        state = {**input, "messages": thread, "stop_reason": reason}
        reply = await self.last_words(state, turn, run, config, io)
        closing = reply.messages
        if not (closing or was_cut_short):  # then the words so far are the answer
            closing = [meter.notice(reason, self.model_call.name)]
        ending = {"stop_reason": reason, **reply.update}
        if reply.result is not None:
            ending["structured_response"] = reply.result
        if meter.limits.on_limit == "raise":
            _raise({**state, **ending, "messages": [*thread, *closing]}, run)
        marks = reply.message.response_metadata if reply.message else {}
        if (
            STOP_REASON in marks and NOTICE not in marks
        ):  # the model's words, so hooks must see them
            turn = replace(turn, after_review=[END])
        stored = replace(turn, last=Ended(ending["stop_reason"], by_guard=True)).dump()
        stored |= {COUNT: count} if (count := meter.take_count()) else {}
        update = {"messages": [*results, *closing], **ending, TURN: stored}
        return [Command(update=update), *reply.commands] if reply.commands else update

    async def last_words(
        self, state: State, turn: Turn, run: Run, config: RunnableConfig, io: Io
    ) -> Reply:
        """Under "wrap_up", the model's best answer so far, if the turn has got anywhere."""
        meter, limits, reason = run.meter, run.meter.limits, state["stop_reason"]
        least, most = WRAP_UP_SECONDS
        again = min(max(limits.max_seconds or most, least), most)
        seconds = max(limits.left("max_seconds", meter.spent), again)
        if not (limits.on_limit == "wrap_up" and turn.steps and meter.take_wrap_up(seconds)):
            return Reply([])

        async def ask(config: RunnableConfig, io: Io) -> Reply:
            prompt = limits.wrap_up_prompt or WRAP_UP
            request = await self.model_call.request(state, config, io, prompt)
            last = replace(request, tool_choice="none", wrap_up=True)
            return await self.model_call.reply(last, io)

        try:
            reply = await counted(ask, run, config, io)
            problem = _problem_with(reply)
        except Exception as error:
            if is_control_flow(error):
                raise
            logger.warning("The wrap-up call failed; the turn ends without it.", exc_info=True)
            problem = one_line(without_secrets(f"{type(error).__name__}: {error}"), 300)
        if problem:
            notice = meter.notice(reason, self.model_call.name)
            return Reply([_marked(notice, WRAP_UP_FAILED, problem)])
        answer = cast(AIMessage, reply.message)
        marked = _marked(answer, STOP_REASON, reason)
        return Reply([marked if m is answer else m for m in reply.messages], reply.result)


def _problem_with(reply: Reply) -> str | None:
    if open_calls(reply.messages) or (reply.calls and reply.result is None):
        return "the model still asked for tools"
    has_answer = reply.message and (reply.result is not None or reply.message.text.strip())
    return None if has_answer else "the model gave no answer"


async def _ask(reason: str, turn: Turn, run: Run, dialogue: Dialogue, io: Io) -> float:
    """Pause, and give how much more of the limit a person grants."""
    amount = reason in AMOUNTS and getattr(run.meter.limits, reason)
    as_much_again = amount - turn.granted.get(reason, 0) if amount else 1
    question = {
        "limit": reason,
        "step_count": turn.steps,
        "message": f"Paused: {why(reason)}. Resume with True for as much again, with a "
        "number for that much more, or with False to end the turn.",
    }
    await dialogue.listen(lambda _, answer: _amount(answer, as_much_again), io)
    if not dialogue.answered:
        dialogue.ask(question)
    return _amount(dialogue.answered[0][1], as_much_again)


def _granted(turn: Turn, reason: str, more: float, run: Run) -> Turn:
    if reason == "repeating":
        return replace(turn, recent=(), streaks=())
    if reason == "recursion_limit":  # a resumed run has its supersteps anew
        return turn
    so_far: float = turn.steps  # of a reason from `stop_when`, a person grants steps
    if reason in AMOUNTS:
        overdrawn = max(-run.meter.limits.left(reason, run.meter.spent), 0)
        so_far = turn.granted.get(reason, 0) + overdrawn
    return replace(turn, granted={**turn.granted, reason: so_far + more})


def _reason(state: State, turn: Turn) -> str:
    """The one that a node of the user's own has written, or else the agent's."""
    limit = turn.last.reason if isinstance(turn.last, AtLimit) else turn.blocked
    own = state.get("stop_reason")
    return (own != "done" and own) or limit or "stopped"


def _marked(answer: AIMessage, key: str, text: str) -> AIMessage:
    metadata = {**answer.response_metadata, key: text}
    return answer.model_copy(update={"response_metadata": metadata})


def _amount(answer: Any, as_much_again: float) -> float:
    word = answer.strip().lower() if isinstance(answer, str) else ""
    if answer is True or word in _YES:
        return as_much_again
    if word in _NO:
        return 0
    if word.replace(".", "", 1).isdecimal():
        return float(word) if "." in word else int(word)
    if isinstance(answer, int | float) and answer >= 0:
        return answer
    raise UsageError(f"At a limit, resume with True, False or a number, not {answer!r}.")


def _raise(state: State, run: Run) -> None:
    """Raise after the run where that is possible, so that the closed thread is stored first."""
    reason = state["stop_reason"]
    advice = 'Raise the limit, or use on_limit="wrap_up" to get the best answer so far.'
    error = LimitReached(
        f"The turn stopped: {why(reason)} ({reason}). {run.meter.advice(reason) or advice}",
        reason,
        {key: item for key, item in state.items() if key not in (TURN, "remaining_steps")},
    )
    if not run.is_compiled:
        raise error
    run.errors.append(error)
