"""One agent works on each question, all at once, and another sums up their answers."""

import argparse
import operator
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from glassloop import Limits, as_node, create_agent, final_answer
from glassloop.tools import calculator

QUESTIONS = ["What is 17 times 23?", "What is 144 divided by 12?"]


class State(TypedDict):
    questions: list[str]
    findings: Annotated[list[str], operator.add]
    summary: str


def fan_out(state):
    return [Send("worker", question) for question in state["questions"]]


def finding(result):
    return {"findings": [f"{result['messages'][0].text} {final_answer(result)}"]}


def build(model):
    worker = as_node(create_agent(model, [calculator], limits=Limits(max_steps=3)), output=finding)
    writer = as_node(
        create_agent(model, system_prompt="Sum up these findings in one sentence."),
        input=lambda state: "\n".join(state["findings"]),
        output=lambda result: {"summary": final_answer(result)},
    )
    graph = StateGraph(State)
    graph.add_node("worker", worker)
    graph.add_node("writer", writer)
    graph.add_conditional_edges(START, fan_out, ["worker"])
    graph.add_edge("worker", "writer")
    graph.add_edge("writer", END)
    return graph.compile()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--model", default="qwen3:4b-instruct", help="Ollama's, or provider:model")
    args = parser.parse_args()
    result = build(args.model).invoke({"questions": args.questions})
    print(*result["findings"], f"Summary: {result['summary']}", sep="\n")
