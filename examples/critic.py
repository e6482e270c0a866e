"""A critic node reads each answer, and sends a poor one back to the agent."""

import argparse
from typing import Literal

from langchain_core.messages import HumanMessage
from langgraph.graph import END

from glassloop import Limits, build_graph, format_trace
from glassloop.tools import calculator

FEEDBACK = "That answer has no figure in it. Work it out, and give the number."


def critic(state):
    """The rule could be anything: a test suite, a validator, a second model."""
    answer = state["messages"][-1].text
    if any(character.isdigit() for character in answer):
        return None
    return {"messages": [HumanMessage(FEEDBACK, name="critic")]}


def route_agent(state) -> Literal["tools", "critic"]:
    return "tools" if state["messages"][-1].tool_calls else "critic"


def route_critic(state) -> Literal["agent", "__end__"]:
    return "agent" if state["messages"][-1].name == "critic" else END


def build(model):
    # Each new try is a step of the same turn, so a critic that is never content meets the guard.
    graph = build_graph(model, [calculator], limits=Limits(max_steps=6))
    graph.add_node("critic", critic)
    graph.replace_router(route_agent)
    graph.add_conditional_edges("critic", route_critic)
    return graph.compile()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is 17 times 23?")
    parser.add_argument("--model", default="qwen3:4b-instruct", help="Ollama's, or provider:model")
    args = parser.parse_args()
    print(format_trace(build(args.model).invoke(args.question)))
