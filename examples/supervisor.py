"""A supervisor has two agents as its tools. Each has its own limits, and all share one budget."""

import argparse

from glassloop import Budget, Limits, as_tool, create_agent, format_trace, open_checkpointer
from glassloop.tools import calculator, current_time

QUESTION = "What is 17 times 23, and what time is it in Asia/Tokyo?"


def build(model, checkpointer=None):
    maths = create_agent(model, [calculator], limits=Limits(max_steps=4))
    clock = create_agent(model, [current_time], limits=Limits(max_steps=3))
    return create_agent(
        model,
        [
            as_tool(maths, name="maths", description="Ask a colleague who does arithmetic."),
            as_tool(clock, name="clock", description="Ask a colleague who knows the time."),
        ],
        system_prompt="Pass each part of the question to a colleague, then give their answers.",
        limits=Limits(max_steps=5),
        name="supervisor",
        checkpointer=checkpointer,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--model", default="qwen3:4b-instruct", help="Ollama's, or provider:model")
    parser.add_argument("--tokens", type=int, default=10_000, help="for all three agents together")
    parser.add_argument("--db", default=":memory:", help="where to keep the run, as thread 1")
    args = parser.parse_args()

    budget = Budget(max_total_tokens=args.tokens, max_seconds=600)
    with open_checkpointer(args.db) as saver:
        config = {"configurable": {"budget": budget, "thread_id": "1"}}
        result = build(args.model, saver).invoke(args.question, config)
    for name, spent in budget.by_agent.items():
        print(f"spent   {name}: {spent.steps} steps, {spent.total_tokens} tokens")
    print(format_trace(result))
