"""Judge an Ollama model on tool-calling tasks, in glassloop and in LangChain's agent.

    python benchmarks/tasks.py --model qwen3:4b-instruct

All agents get the same model settings, tools and number of steps, and no system prompt.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama
from task_list import KINDS, TASKS, Task
from task_tools import WRITING

from glassloop import Limits, ModelError, create_agent, format_trace

MAX_STEPS = 6
MAX_REPLY_TOKENS = 256
WINDOW = 4096
AGENTS = ("glassloop", "prebuilt", "prebuilt+errors", "prebuilt+reliable")
SPLITS = {"all": (False, True), "tuning": (False,), "held-out": (True,)}
TOTALS = {
    "needless": "needless calls",
    "unasked_writes": "unasked writes",
    "made_up": "answers without a needed tool",
    "tokens_read": "tokens read",
    "tokens_written": "tokens written",
    "seconds": "seconds",
}


def model_named(name: str, threads: int | None) -> ChatOllama:
    return ChatOllama(
        model=name.removeprefix("ollama:"),
        temperature=0,
        reasoning=False,
        num_ctx=WINDOW,
        num_predict=MAX_REPLY_TOKENS,
        num_thread=threads,
    )


def build(agent: str, task: Task, model: ChatOllama, tool_calling: str):
    if agent == "glassloop":
        limits = Limits(max_steps=MAX_STEPS)
        return create_agent(model, list(task.tools), limits=limits, tool_calling=tool_calling)

    from langchain.agents import create_agent as create_prebuilt
    from langchain.agents.middleware import ToolRetryMiddleware

    if agent == "prebuilt+reliable":
        from glassloop import reliable

        model = reliable(model, tool_calling=tool_calling)
    # With no retries, this middleware only hands a tool's error to the model, as glassloop does.
    middleware = [] if agent == "prebuilt" else [ToolRetryMiddleware(max_retries=0, on_failure=str)]
    prebuilt = create_prebuilt(model, list(task.tools), middleware=middleware)
    return prebuilt.with_config(recursion_limit=2 * MAX_STEPS + 2)


def attempt(agent: str, task: Task, model: ChatOllama, tool_calling: str) -> dict:
    graph = build(agent, task, model, tool_calling)
    started, messages, error = time.perf_counter(), [], None
    try:
        for state in graph.stream({"messages": [("user", task.question)]}, stream_mode="values"):
            messages = state["messages"]
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    replies = [message for message in messages if isinstance(message, AIMessage)]
    called = [call for reply in replies for call in reply.tool_calls]
    needless = [call["name"] for call in task.needless(called)]
    usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
    answer = "" if error else messages[-1].text
    return {
        "agent": agent,
        "task": task.name,
        "kind": task.kind,
        "held_out": task.held_out,
        "solved": task.is_solved(answer, len(called)),
        "needless": len(needless),
        "unasked_writes": sum(name in WRITING for name in needless),
        "made_up": bool(answer) and task.skips_a_tool(called),
        "tokens_read": sum(usage["input_tokens"] for usage in usages),
        "tokens_written": sum(usage["output_tokens"] for usage in usages),
        "seconds": round(time.perf_counter() - started, 1),
        "error": error,
        "answer": answer,
        "trace": format_trace(messages),
    }


def table(rows: list[dict]) -> Iterator[str]:
    def score(rows: list[dict]) -> str:
        return f"{sum(row['solved'] for row in rows)}/{len(rows)}"

    heads = ["agent", *KINDS, "tuning", "held out", "all", "crashes", *TOTALS.values()]
    yield f"| {' | '.join(heads)} |"
    yield "|---" * len(heads) + "|"
    for agent in dict.fromkeys(row["agent"] for row in rows):
        own = [row for row in rows if row["agent"] == agent]
        groups = [[row for row in own if row["kind"] == kind] for kind in KINDS]
        groups += [[row for row in own if row["held_out"] is held] for held in (False, True)]
        crashes = sum(bool(row["error"]) for row in own)
        totals = [round(sum(row[key] for row in own)) for key in TOTALS]
        cells = [agent, *map(score, [*groups, own]), crashes, *totals]
        yield f"| {' | '.join(map(str, cells))} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", required=True, help="the name of an Ollama model")
    parser.add_argument("--tool-calling", choices=("auto", "native", "json"), default="auto")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--split", choices=SPLITS, default="all")
    parser.add_argument("--tasks", default="", help="only those whose name has this pattern")
    parser.add_argument("--threads", type=int, help="CPU threads for the model")
    parser.add_argument("--out", type=Path, help="append each result and its trace, as JSON lines")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    model = model_named(arguments.model, arguments.threads)
    try:
        create_agent(model).invoke("Say OK.")  # Loads the model, so that no task pays for that.
    except ModelError as error:
        sys.exit(str(error))
    chosen = [task for task in TASKS if task.held_out in SPLITS[arguments.split]]
    chosen = [task for task in chosen if re.search(arguments.tasks, task.name)]
    chosen.sort(key=lambda task: task.tools[0].__name__)  # Ollama reuses a prompt's beginning.
    rows = []
    for agent in arguments.agents:
        for task in chosen:
            row = attempt(agent, task, model, arguments.tool_calling)
            rows.append(row)
            verdict = "solved" if row["solved"] else "crashed" if row["error"] else "failed"
            print(f"{agent:19}{task.name:14}{verdict:8}{row['seconds']:6} s", file=sys.stderr)
            if arguments.out:
                with arguments.out.open("a", encoding="utf-8") as out:
                    print(json.dumps(row, ensure_ascii=False), file=out)
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    main()
