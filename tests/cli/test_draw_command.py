import json
import re

import pytest
from kit import THREAD, add, glassloop, runaway

from glassloop import Limits, create_agent, open_checkpointer

GRAPHS = '''
from glassloop import build_graph, create_agent

def shout(text: str) -> str:
    """Shout."""
    return text.upper()

print("loading")
agent = create_agent("qwen3:4b", [shout], node_name="\\U0010fffd")
number = 3

def build(model, tools):
    return build_graph(model, tools).insert_after("tools", "audit", lambda state: None)

def needy(database):
    return None
'''


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / "graphs.py").write_text(GRAPHS)
    monkeypatch.chdir(tmp_path)


def test_with_no_arguments_it_prints_the_default_agent():
    done = glassloop("draw")
    assert "..> guard  [limit reached]" in done.stdout
    assert "(search_stock)" in done.stdout


def test_a_png_of_a_users_graph_with_a_warning(tmp_path):
    done = glassloop("draw", "graphs.py:agent", "-o", "agent.png")
    assert (done.returncode, done.stdout) == (0, "")
    assert "warning: No installed font has" in done.stderr
    assert (tmp_path / "agent.png").read_bytes().startswith(b"\x89PNG")


def test_a_function_is_called_with_stand_ins():
    done = glassloop("draw", "graphs.py:build", "--format", "mmd", "--tool", "calculator")
    assert done.stdout.startswith("flowchart TD")
    assert "n_tools --> n_audit" in done.stdout
    assert "calculator" in done.stdout


def test_a_stored_thread(tmp_path):
    with open_checkpointer("t.db") as saver:
        agent = create_agent(runaway(), [add], limits=Limits(max_steps=2), checkpointer=saver)
        agent.invoke("Go.", THREAD)
    assert glassloop("draw", "--thread", "t", "--db", "t.db", "-o", "run.txt").returncode == 0
    outline = (tmp_path / "run.txt").read_text(encoding="utf-8")
    assert "[tool calls ×2]" in outline
    assert "stopped here: max_steps" in outline


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "a.jpg"], ".mmd, .dot, .svg, .png, .txt"),
        (["graphs.py:number"], "no graph"),
        (["graphs.py:needy"], "needs database"),
        (["--thread", "t", "--db", "missing.db"], "missing.db"),
    ],
)
def test_bad_input_is_one_line_and_makes_no_file(arguments, words, tmp_path):
    done = glassloop("draw", *arguments)
    (line,) = done.stderr.removeprefix("loading\n").splitlines()
    assert done.returncode == 1
    assert words in line
    assert [path.name for path in tmp_path.iterdir()] == ["graphs.py"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_router_is_read_however_its_file_was_saved(encoding, tmp_path):
    source = """# Un café très serré, s'il vous plaît.
from langgraph.graph import END, START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("a", lambda _: None).add_node("b", lambda _: None)
graph.add_conditional_edges(START, lambda state: "b" if state else END)
"""
    (tmp_path / "saved.py").write_text(source, encoding=encoding, newline="\r\n")
    assert glassloop("draw", "saved.py:graph").stdout.startswith(
        "START\n  ..> b  [if state]\n  ..> END  [otherwise]\na\n"
    )


def test_an_input_is_not_overwritten(tmp_path):
    done = glassloop("draw", "graphs.py:build", "-o", tmp_path / "graphs.py", "--format", "txt")
    assert (done.returncode, "would be overwritten" in done.stderr) == (1, True)
    assert (tmp_path / "graphs.py").read_text() == GRAPHS


@pytest.mark.parametrize("helper", ["helper.py", "helper/__init__.py"])
@pytest.mark.parametrize("in_packages", [False, True])
def test_each_graph_of_a_project_imports_its_own_neighbours(tmp_path, helper, in_packages):
    source = (
        "from langgraph.graph import START, MessagesState, StateGraph\n"
        "from helper import NODE\n"
        "graph = StateGraph(MessagesState).add_node(NODE, print).add_edge(START, NODE)\n"
    )
    for name in ("east", "west"):
        (tmp_path / name / helper).parent.mkdir(parents=True)
        (tmp_path / name / helper).write_text(f"NODE = 'in_{name}'")
        (tmp_path / name / "flow.py").write_text(source)
        if in_packages:
            (tmp_path / name / "__init__.py").touch()
    graphs = {name: f"./{name.strip('_')}/flow.py:graph" for name in ("east", "west", "east_")}
    (tmp_path / "langgraph.json").write_text(json.dumps({"graphs": graphs}))
    done = glassloop("draw", "langgraph.json")
    assert re.findall(r"--> in_(\w+)", done.stdout) == ["east", "west", "east"], done.stderr
