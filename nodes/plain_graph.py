"""An `AgentGraph` starts and ends each turn. On a plain `StateGraph`, the agent node has to."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.tally import TURN
from glassloop.base.upstream.tasks import channels_of
from glassloop.nodes.run import Run
from glassloop.nodes.state import OUR_REASONS
from glassloop.nodes.turn import NEW, Ended, Replied, Turn, seconds_of_round

State = Mapping[str, Any]


def begin_visit(state: State, run: Run, config: RunnableConfig) -> tuple[State, Turn]:
    """A new run starts a new turn, unless it resumes one that is unfinished."""
    if TURN not in state and channels_of(config):
        warnings.warn(
            "This graph's state has no place for the agent's counts, so its limits do not hold. "
            "Base the state on glassloop.AgentState.",
            stacklevel=1,
        )
    turn, messages = Turn.of(state), state.get("messages") or [None]
    step, newest_id = config.get("metadata", {}).get("langgraph_step", 0), _id_of(messages[-1])
    # The superstep at which LangGraph would end the run is the same for all of its tasks.
    last_step = step + state.get("remaining_steps", 0)
    last_step_then, step_then, newest_then = turn.visit or [None] * 3
    is_same_run = last_step == last_step_then and step > step_then
    is_new_question = getattr(messages[-1], "type", "") == "human" and newest_id != newest_then
    if not is_same_run and (state.get("stop_reason") or is_new_question):
        state = {**state, "stop_reason": None}
        if turn.visit or turn.steps:  # or else `durable` has begun the turn, and has counted since
            turn, state = Turn(), {**state, TURN: {NEW: True}}
    if not run.is_durable:  # so no meter has lasted from one node to the next
        in_tools = seconds_of_round(turn.round_in(messages)[1])
        since = time.time() - turn.clock if is_same_run and turn.clock else in_tools
        run.meter.tally.start_from(state.get(TURN) or {}, since)
    elif NEW in state.get(TURN, ()):
        run.meter.tally.start_from({})
    return state, replace(turn, visit=[last_step, step, newest_id])


def end_visit(state: State, turn: Turn, stored: dict[str, Any]) -> dict[str, Any]:
    """What the node writes beside its usual update. `stored` is what it would write to `TURN`."""
    more: dict[str, Any] = {NEW: True} if NEW in state.get(TURN, ()) else {}
    return {"stop_reason": _stop_reason(state, turn), TURN: stored | more | {"clock": time.time()}}


def _stop_reason(state: State, turn: Turn) -> str | None:
    match turn.last:
        case Ended(outcome):
            return outcome
        case Replied(calls=False, outcome=outcome) if not turn.correction:
            return outcome or "done"
    own: str | None = state.get("stop_reason")
    return None if own in OUR_REASONS else own


def _id_of(message: Any) -> str | None:
    return getattr(message, "id", None)
