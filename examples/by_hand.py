"""A tool-calling agent whose whole loop is this file. What is here is what runs, so change it.

Run it with a question. The conversation is kept in glassloop.db, where `glassloop view` finds it.
"""

import argparse
import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from glassloop import (
    AgentState,
    ApprovalNode,
    Limits,
    ToolsNode,
    durable,
    open_checkpointer,
    reliable,
)

Model = Runnable[Any, AIMessage]

WRAP_UP = "You cannot call any more tools. Answer my question now, from the results above."


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


TOOLS = [multiply]


class State(AgentState):
    """It has `messages`, this turn's `step_count`, and its `stop_reason`. Add your keys here."""


def start(state: State) -> dict[str, Any]:
    """New input begins a turn. A resume, after a pause or a crash, does not pass this way."""
    return {"step_count": 0, "stop_reason": None}


def agent(state: State, model: Model, max_steps: int) -> dict[str, Any]:
    """One step: ask the model, unless the turn has used up its steps."""
    if state["step_count"] >= max_steps:
        return {"stop_reason": "max_steps"}
    reply = model.invoke(state["messages"])
    # `reliable` marks a reply that ends the turn early, as a spent `Budget` in the config does.
    reason = reply.response_metadata.get("stop_reason_of_turn", "done")
    return {
        "messages": [reply],
        "step_count": state["step_count"] + 1,
        "stop_reason": None if reply.tool_calls else reason,
    }


def route(state: State) -> Literal["approve", "guard", "__end__"]:
    if state["stop_reason"] is None:
        return "approve"
    if state["messages"][-1].type != "ai":  # the turn was stopped before it had an answer
        return "guard"
    return "__end__"


def guard(state: State, model: Model) -> dict[str, Any]:
    """End a runaway with the best answer so far. Every call has its result by now."""
    try:
        reply = model.invoke([*state["messages"], HumanMessage(WRAP_UP)])
    except Exception:  # the turn ends cleanly all the same
        reply = AIMessage("I ran out of steps before I had an answer.")
    return {"messages": [reply]}


def build(
    model: str | BaseChatModel,
    tools: Sequence[Any],
    *,
    max_steps: int = 25,
    tool_timeout: float | None = 300,
    approve: Collection[str] = (),
    checkpointer: Checkpointer = None,
) -> CompiledStateGraph[Any]:
    # Every model call passes this gate: it retries, repairs calls, and counts tokens and cost.
    model = reliable(model)
    limits = Limits(max_steps=None, tool_timeout=tool_timeout)  # `agent` counts the steps

    graph = StateGraph(State)
    graph.add_node("start", start)
    graph.add_node("agent", partial(agent, model=model.bind_tools(tools), max_steps=max_steps))
    # It pauses before any call of a step runs, if one is to a tool in `approve`. A resume with
    # the decisions goes on from here, and a rejected call gets a result that says so.
    graph.add_node("approve", ApprovalNode(approve, tools))
    # Every tool call passes this gate: an error or a timeout becomes the call's result, and each
    # result is stored as its call ends. After a crash, only calls without one run again.
    graph.add_node("tools", ToolsNode(tools, limits=limits))
    graph.add_node("guard", partial(guard, model=model.bind_tools(tools, tool_choice="none")))

    graph.add_edge(START, "start")
    graph.add_edge("start", "agent")
    graph.add_conditional_edges("agent", route)
    graph.add_edge("approve", "tools")
    graph.add_edge("tools", "agent")
    graph.add_edge("guard", END)

    # One run at a time on a thread, each step stored. After a crash or a pause, invoke(None) goes
    # on. New input keeps finished results, and closes other calls as not run or outcome unknown.
    # `Threads.steer` adds its messages before "agent".
    return durable(graph.compile(checkpointer), steer="agent")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is 17 times 23?")
    parser.add_argument("--model", default=os.environ.get("GLASSLOOP_MODEL", "qwen3:4b-instruct"))
    parser.add_argument("--thread", default="1", help="the conversation to go on with")
    args = parser.parse_args()
    with open_checkpointer("glassloop.db") as saver:
        result = build(args.model, TOOLS, checkpointer=saver).invoke(
            {"messages": [HumanMessage(args.question)]},
            {"configurable": {"thread_id": args.thread}},
        )
    print(result["messages"][-1].text)
