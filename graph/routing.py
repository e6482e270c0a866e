"""The loop's two decisions. Each is a pure function of the state."""

from typing import Literal

from langchain_core.messages import ToolMessage

from glassloop.nodes.pairing import open_calls
from glassloop.nodes.state import AgentState, value
from glassloop.nodes.turn import Turn


def route_agent(state: AgentState) -> Literal["tools", "guard", "__end__"]:
    """After the agent: to the guard at a limit, to the tools when calls wait, else to the end.

    An `AgentGraph` turns "tools" into one `Send` for each call.
    """
    turn, messages = Turn.of(state), value(state, "messages", ())
    if turn.limit:
        return "guard"
    # A hook or a person may have answered the calls, which the model has yet to see.
    answered = messages and isinstance(messages[-1], ToolMessage) and not turn.outcome
    if open_calls(messages) or answered:
        return "guard" if turn.blocked else "tools"
    return "__end__"


def route_guard(state: AgentState) -> Literal["agent", "__end__"]:
    """After the guard: back to the agent if a person granted more, else to the end."""
    return "__end__" if value(state, "stop_reason") else "agent"
