"""Make the project's own pictures, in diagrams/pictures. Every model in them is scripted."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph

from glassloop import Limits, ScriptedModel, build_graph, create_agent, draw
from glassloop.diagrams.default_graphs import DEMO_TOOLS, default_agent
from glassloop.diagrams.loading import load_graph

ROOT = Path(__file__).resolve().parent.parent
PICTURES = ROOT / "diagrams" / "pictures"
TEXT_FORMS = ("mmd", "dot", "txt")
EXAMPLES = ("critic", "router", "map_reduce", "supervisor")

Subject = tuple[str, Any, dict[str, Any]]
"""A picture's name, its graph, and the other arguments of `draw`."""


def subjects() -> Iterator[Subject]:
    yield "agent", default_agent(), {"horizontal": True}
    yield "customized", customized(), {}
    yield "embedded", embedded(), {}
    yield "run", stopped_run(), {"thread": "scripted", "horizontal": True}


def examples() -> Iterator[Subject]:
    for name in EXAMPLES:
        graph = load_graph(f"{ROOT / 'examples' / name}.py:build")
        yield f"example-{name}", graph, {"depth": 0} if name == "router" else {}  # four agents


def customized() -> Any:
    limits = Limits(max_steps=10, max_seconds=60, on_limit="ask")
    graph = build_graph(ScriptedModel([]), DEMO_TOOLS, limits=limits, approve=["late_fee"])
    graph.insert_before("agent", "trim_history", _nothing)
    graph.insert_after("tools", "audit", _nothing)
    return graph.compile(InMemorySaver())


def embedded() -> Any:
    def triage(state: MessagesState) -> Literal["about books", "complaint"]:
        return "complaint" if "refund" in state["messages"][-1].text else "about books"

    graph = StateGraph(MessagesState)
    graph.add_node("classify", _nothing)
    graph.add_node("bookseller", default_agent(DEMO_TOOLS[:2]))
    graph.add_node("open_ticket", _nothing)
    graph.add_node("send_reply", _nothing)
    graph.add_edge(START, "classify")
    routes: Any = {"about books": "bookseller", "complaint": "open_ticket"}
    graph.add_conditional_edges("classify", triage, routes)
    graph.add_edge("bookseller", "send_reply").add_edge("open_ticket", "send_reply")
    return graph.add_edge("send_reply", END)


def stopped_run() -> Any:
    """An agent whose thread holds a turn with a failed call, which the guard wrapped up."""
    replies: list[Any] = [
        [_call("search_stock", title="Dune"), _call("late_fee", books=2, days=-3)],
        _call("late_fee", books=2, days=3),
        _call("store_info", topic="hours"),
        "Dune is in stock, and you owe $3.00.",
    ]

    def slowly(_: Any) -> Any:
        time.sleep(0.1)
        return replies.pop(0)

    agent = create_agent(
        ScriptedModel([slowly], loop=True),
        DEMO_TOOLS,
        limits=Limits(max_steps=3),
        checkpointer=InMemorySaver(),
    )
    agent.invoke("Is Dune in, and what do I owe?", {"configurable": {"thread_id": "scripted"}})
    return agent


def _call(name: str, **args: Any) -> dict[str, Any]:
    return {"name": name, "args": args}


def _nothing(state: MessagesState) -> None:
    return None


def main() -> None:
    for name, graph, options in subjects():
        for ending in (*TEXT_FORMS, "svg", "png"):
            print(draw(graph, PICTURES / f"{name}.{ending}", **options).relative_to(ROOT))
    for name, graph, options in examples():
        for ending in ("txt", "svg"):
            print(draw(graph, PICTURES / f"{name}.{ending}", **options).relative_to(ROOT))
    sweep = ["sweep", "--recursion-limit", "4..12", "--plot", str(PICTURES / "sweep.png")]
    subprocess.run([sys.executable, "-m", "glassloop.cli", *sweep], check=True)


if __name__ == "__main__":
    main()
