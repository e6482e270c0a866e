"""Ollama's prompt-evaluation time on a thread that outgrows the context window.

    python benchmarks/window.py --model qwen3:4b-instruct

The thread is made up, and grows by one tool round at a time. The model reads it and writes one
token. glassloop's rare, large cuts are compared with dropping the oldest round in each round.
"""

import argparse
import random
from statistics import median

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_ollama import ChatOllama

from glassloop import create_agent
from glassloop.base.metadata_keys import SHRUNK

WORDS = ("river", "stone", "window", "garden", "letter", "morning", "bridge", "candle")


def read_page(number: int) -> str:
    """Read a page of the book."""
    return " ".join(random.Random(number).choices(WORDS, k=60))


def thread(question: str, pages: range) -> list:
    messages = [HumanMessage(question)]
    for number in pages:
        call = {"name": "read_page", "args": {"number": number}, "id": f"call-{number}"}
        result = ToolMessage(read_page(number), tool_call_id=call["id"])
        messages += [AIMessage("", tool_calls=[call]), result]
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", required=True, help="the name of an Ollama model")
    parser.add_argument("--window", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--threads", type=int, help="CPU threads for the model")
    arguments = parser.parse_args()
    model = ChatOllama(
        model=arguments.model,
        reasoning=False,
        num_ctx=arguments.window,
        num_predict=1,
        num_thread=arguments.threads,
    )
    agent = create_agent(model, [read_page])

    def measure(pages: range) -> dict:
        reply = agent.invoke({"messages": thread("Read the book.", pages)})["messages"][-1]
        return reply.response_metadata

    ends = range(1, arguments.rounds + 1)
    stepped = [measure(range(end)) for end in ends]
    fitting = sum(SHRUNK not in metadata for metadata in stepped)
    if fitting == arguments.rounds:
        parser.error("The thread never outgrew the window. Raise --rounds, or lower --window.")
    sliding = [measure(range(end - fitting, end)) for end in ends[fitting:]]

    print(f"Rounds {fitting + 1} to {arguments.rounds}, which do not fit the window:\n")
    print("| shrinking | median s | longest s | total s |\n|---|---|---|---|")
    for name, rows in (("glassloop", stepped[fitting:]), ("oldest round, each round", sliding)):
        seconds = [metadata["prompt_eval_duration"] / 1e9 for metadata in rows]
        print(f"| {name} | {median(seconds):.1f} | {max(seconds):.1f} | {sum(seconds):.0f} |")


if __name__ == "__main__":
    main()
