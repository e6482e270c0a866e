"""Rounds of several calls that release 0.2.0 left paused on a plain graph. Models are scripted.

That release wrote the database by running this file, with PYTHONPATH=tests.
"""

import lzma
import tempfile
import time
from pathlib import Path

import pytest
from kit import call
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from glassloop import (
    AgentNode,
    AgentState,
    ScriptedModel,
    ToolsNode,
    create_agent,
    open_checkpointer,
    route_agent,
)

KEPT = Path(__file__).with_name("kept") / "rounds" / "0.2.0.sqlite.xz"
APPROVE = {"decisions": [{"type": "approve"}]}
ROUNDS = {
    "an agent": [call("look", what="x"), call("clerk", task="a")],
    "two agents": [call("clerk", task="a"), call("clerk", task="b")],
    "a tool that asks": [call("look", what="x"), call("ask")],
}


def build(calls, saver, ran, starts_late):
    def look(what: str) -> str:
        """Look."""
        ran.append(f"look {what}")
        return "seen"

    def pay(what: str) -> str:
        """Pay."""
        ran.append(f"pay {what}")
        return "paid"

    def ask() -> str:
        """Ask twice."""
        return interrupt("First?") + interrupt("Second?")

    def clerk(task: str) -> str:
        """Look, and then pay."""
        time.sleep(0.1 * (task == starts_late))
        return inner.invoke(task)["messages"][-1].text

    def work(sent):
        what = sent[0].text
        return [call("look", what=what), call("pay", what=what), f"{what} done"][len(sent) // 2]

    inner = create_agent(ScriptedModel([work], loop=True), [look, pay], approve=["pay"])
    model = ScriptedModel([lambda sent: calls if len(sent) == 1 else "Done."], loop=True)
    tools = [look, ask, clerk]
    graph = StateGraph(AgentState).add_node("agent", AgentNode(model, tools, limits=None))
    graph.add_node("tools", ToolsNode(tools)).add_edge(START, "agent").add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", route_agent, ["tools", END]).compile(saver)


@pytest.mark.parametrize(
    ("name", "answer", "results", "runs"),
    [
        ("an agent", APPROVE, ["seen", "a done"], ["look x", "pay a"]),
        ("two agents", APPROVE, ["a done", "b done"], ["pay a", "pay b"]),
        ("a tool that asks", "2", ["seen", "12"], ["look x"]),
    ],
)
def test_it_goes_on_where_it_was(run, tmp_path, name, answer, results, runs):
    """That release stored no result before its round's end, so `look x` has to run again."""
    (file := tmp_path / "threads.db").write_bytes(lzma.decompress(KEPT.read_bytes()))
    ran, config = [], {"configurable": {"thread_id": name}}
    with open_checkpointer(file) as saver:
        graph = build(ROUNDS[name], saver, ran, starts_late="b")
        for _ in range(2):
            if pauses := graph.get_state(config).interrupts:
                state = run(graph, Command(resume={p.id: answer for p in pauses}), config)
    assert [message.text for message in state["messages"][2:]] == [*results, "Done."]
    assert sorted(ran) == runs


if __name__ == "__main__" and not KEPT.exists():
    with tempfile.TemporaryDirectory() as folder:
        with open_checkpointer(file := Path(folder, "threads.db")) as saver:
            for name, calls in ROUNDS.items():
                graph, config = build(calls, saver, [], "a"), {"configurable": {"thread_id": name}}
                graph.invoke({"messages": [("user", "Go.")]}, config)
                if name == "a tool that asks":
                    graph.invoke(Command(resume="1"), config)
        KEPT.parent.mkdir(exist_ok=True)
        KEPT.write_bytes(lzma.compress(file.read_bytes()))
