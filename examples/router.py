"""A router sends each question to one of two specialist agents."""

import argparse
from typing import Literal

from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel

from glassloop import Limits, as_node, create_agent, format_trace
from glassloop.tools import calculator, current_time


class Choice(BaseModel):
    """Who should answer."""

    desk: Literal["maths", "clock"]


class State(MessagesState):
    desk: str | None


def route(state) -> Literal["maths", "clock", "__end__"]:
    return state["desk"] or END


def read_choice(result):
    if choice := result.get("structured_response"):
        return {"desk": choice.desk}
    return {"desk": None, "messages": [("ai", "I can help with sums, dates and times.")]}


def build(model):
    router = create_agent(
        model,
        system_prompt="Choose a desk: maths for arithmetic, clock for the date or the time.",
        response_format=Choice,
    ).with_config(tags=["nostream"])  # its choice is not for the user's screen
    limits = Limits(max_steps=3)
    graph = StateGraph(State)
    graph.add_node("router", as_node(router, output=read_choice))
    # The specialists share the parent's `messages`, so they are nodes just as they are.
    graph.add_node("maths", create_agent(model, [calculator], name="maths", limits=limits))
    graph.add_node("clock", create_agent(model, [current_time], name="clock", limits=limits))
    graph.add_edge(START, "router")
    graph.add_conditional_edges("router", route)
    graph.add_edge("maths", END)
    graph.add_edge("clock", END)
    return graph.compile()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What time is it in Asia/Tokyo?")
    parser.add_argument("--model", default="qwen3:4b-instruct", help="Ollama's, or provider:model")
    args = parser.parse_args()
    result = build(args.model).invoke({"messages": [("user", args.question)]})
    print(f"desk    {result['desk']}", format_trace(result), sep="\n")
