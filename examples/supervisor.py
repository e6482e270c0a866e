"""A supervisor has two agents as its tools, each with limits of its own."""

import argparse

from glassloop import Limits, as_tool, create_agent, format_trace
from glassloop.tools import calculator, current_time

QUESTION = "What is 17 times 23, and what time is it in Asia/Tokyo?"


def build(model):
    maths = create_agent(model, [calculator], limits=Limits(max_steps=4))
    clock = create_agent(model, [current_time], limits=Limits(max_steps=3))
    return create_agent(
        model,
        [
            as_tool(maths, name="maths", description="Ask a colleague who does arithmetic."),
            as_tool(clock, name="clock", description="Ask a colleague who knows the time."),
        ],
        system_prompt="Pass each part of the question to a colleague, then give their answers.",
        limits=Limits(max_steps=5, max_seconds=600),  # the deadline binds the colleagues too
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--model", default="qwen3:4b", help="an Ollama model, or provider:model")
    args = parser.parse_args()
    print(format_trace(build(args.model).invoke(args.question)))
