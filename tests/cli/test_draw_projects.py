"""`glassloop draw` on projects as people lay them out."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from glassloop import UsageError
from glassloop.cli.draw import command

GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node(NAME, lambda state: None).add_edge(START, NAME)
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    with patch.dict(os.environ):
        yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mill", "grain")]:
        del sys.modules[name]


def write(files, **how):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text if isinstance(text, str) else json.dumps(text), **how)


def node_of(spec):
    command(spec, Path("out.txt"))
    return Path("out.txt").read_text().splitlines()[2]


@pytest.mark.parametrize("layout", [".", "src"])
@pytest.mark.parametrize("marker", ["__init__.py", "README"])
@pytest.mark.parametrize("names", ["..names", "mill.names"])
@pytest.mark.parametrize("spec", ["{}/mill/flows/main.py:graph", "mill.flows.main:graph"])
def test_a_file_or_a_module_inside_a_package(layout, marker, names, spec):
    write({f"{layout}/mill/{marker}": "", f"{layout}/mill/flows/{marker}": ""})
    write({f"{layout}/mill/names.py": "NAME = 'grind'"})
    write({f"{layout}/mill/flows/main.py": f"from {names} import NAME{GRAPH}"})
    assert node_of(spec.format(layout)) == "grind"


def test_a_neighbour_is_importable_and_does_not_hide_the_package():
    write({"mill/__init__.py": "A = 'gr'", "mill/grain.py": "B = 'ind'"})
    write({"mill/mill.py": f"from mill import A\nfrom grain import B\nNAME = A + B{GRAPH}"})
    assert node_of("mill/mill.py:graph") == "grind"


@pytest.mark.parametrize(
    "factory",
    [
        "def make(): return graph",
        "async def make(): return graph.compile()",
        "def make(config): return config['configurable'].get('graph', graph)",
        "def make(settings: 'RunnableConfig', /, *, checkpointer): return graph",
        "@contextlib.contextmanager\ndef make(config): yield graph",
        "@contextlib.asynccontextmanager\n"
        "async def make(runtime, config): yield runtime.execution_runtime or graph",
    ],
)
def test_factories(factory):
    write({"app.py": f"import contextlib\nNAME = 'grind'{GRAPH}{factory}"})
    assert node_of("app.py:make") == "grind"


def test_a_graph_that_an_object_holds():
    write({"app.py": f"NAME = 'grind'{GRAPH}class Service: flow = graph"})
    assert node_of("app.py:Service.flow") == "grind"


def project(graphs, env=".env"):
    write({"work/langgraph.json": {"graphs": graphs, "env": env, "dependencies": ["./lib", "x"]}})
    write({"work/lib/grain.py": f"import os\nNAME = os.environ['MILL_STEP']{GRAPH}"})


@pytest.mark.parametrize("entry", ["./lib/grain.py:graph", "grain:graph", {"path": "grain:graph"}])
@pytest.mark.parametrize(
    "spec", ["work", "work/langgraph.json", "work/langgraph.json:A b", "work/lib/grain.py:graph"]
)
def test_a_project_with_its_env(entry, spec):
    project({"A b": entry})
    write({"work/.env": "# A comment\nexport MILL_STEP='grind'\n"})
    assert node_of(spec) == "grind"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_project_however_its_files_were_saved(encoding):
    project({"a": "grain:graph"})
    files = {"work/langgraph.json": Path("work/langgraph.json").read_text()}
    write(files | {"work/.env": "MILL_STEP=grind\n"}, encoding=encoding, newline="\r\n")
    assert node_of("work") == "grind"


@pytest.mark.parametrize("env", [".env", {"MILL_STEP": "grind"}])
def test_the_environment_wins_over_the_project(env):
    project({"a": "./lib/grain.py:graph"}, env)
    write({"work/.env": "MILL_STEP=grind"})
    assert node_of("work") == "grind"
    os.environ["MILL_STEP"] = "sift"
    assert node_of("work") == "sift"


def test_a_broken_project_file_does_not_stop_a_file_beside_it():
    write({"langgraph.json": "{", "app.py": f"NAME = 'grind'{GRAPH}"})
    assert node_of("app.py:graph") == "grind"


def test_each_of_several_graphs_is_drawn_though_one_fails(capfd):
    graphs = {"../a": "grain:graph", "broken": "grain:other", "/a": "grain:graph"}
    project(graphs, {"MILL_STEP": "grind"})
    for out in (None, Path("out/flow.mmd")):
        with pytest.raises(UsageError, match="not drawn: broken"):
            command("work", out)
    printed = capfd.readouterr()
    assert printed.out.startswith("# ../a\nSTART\n  --> grind\n")
    assert "\n\n# /a\nSTART\n" in printed.out
    assert "grain has no 'other'" in printed.err
    assert sorted(os.listdir("out")) == ["flow-_a-2.mmd", "flow-_a.mmd"]
    with pytest.raises(UsageError, match=r"several graphs.*\.\./a, broken, /a"):
        command("work", format="mmd")


@pytest.mark.parametrize(
    ("files", "spec", "words"),
    [
        ({}, "work", r"grain\.py, line 2.*environment variable MILL_STEP is not set"),
        ({}, "work/langgraph.json:b", "no graph 'b'.*one of: a"),
        ({}, "mill.absent:graph", "No module named 'mill'"),
        ({}, ".", r"langgraph\.json does not exist"),
        (
            {"app.py": "import grain", "grain.py": "\n\nimport millstone"},
            "app.py:graph",
            r"grain\.py, line 3.*Install what provides millstone",
        ),
        (
            {"app.py": "import os\nasync def make(): os.environ['MILL_KEY']"},
            "app.py:make",
            "line 2.*environment variable MILL_KEY",
        ),
        ({"app.py": "{}['size']"}, "app.py:graph", "KeyError: 'size'"),
        ({"a.json": "{"}, "a.json", "not valid JSON.*line 1"),
        ({"a.json": "[" * 100_000}, "a.json", "not valid JSON"),
        ({"A.JSON": []}, "A.JSON", "lists no graphs"),
        ({"a.json": {"graphs": {"a": "b:c"}, "env": {"=": ""}}}, "a.json", r"env of a\.json"),
        ({"a.json": {"graphs": {"a": "./src/a.ts:graph"}}}, "a.json", "no Python graph"),
    ],
)
def test_a_failure_names_what_is_missing(files, spec, words):
    project({"a": "grain:graph"})
    write(files)
    with pytest.raises(UsageError, match=words):
        node_of(spec)
