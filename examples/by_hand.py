"""The whole agent, wired from its public parts on an empty graph."""

import argparse

from langgraph.graph import START

import glassloop
from glassloop import AgentGraph, AgentNode, GuardNode, Limits, ToolsNode, route_agent, route_guard
from glassloop.tools import calculator

LIMITS = Limits(max_steps=5)


def build(model, tools=(calculator,), limits=LIMITS, checkpointer=None):
    agent = AgentNode(model, tools, limits=limits)

    graph = AgentGraph()
    graph.add_node("agent", agent)
    graph.add_node("tools", ToolsNode(tools, limits=limits))
    graph.add_node("guard", GuardNode(agent))

    graph.add_edge(START, "agent")
    graph.add_conditional_edges("agent", route_agent)  # to "tools", "guard" or END
    graph.add_edge("tools", "agent")
    graph.add_conditional_edges("guard", route_guard)  # to END, or back if a person grants more
    return graph.compile(checkpointer=checkpointer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is 17 times 23?")
    parser.add_argument("--model", default="qwen3:4b-instruct", help="Ollama's, or provider:model")
    args = parser.parse_args()
    print(glassloop.format_trace(build(args.model).invoke(args.question)))
