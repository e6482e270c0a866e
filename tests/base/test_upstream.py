"""The private names of our dependencies: where they are used, and what happens when one goes."""

import ast
import importlib
import inspect
import json
import re
import runpy
import subprocess
import sys
from importlib.metadata import files, version
from pathlib import Path
from pkgutil import resolve_name

import pytest
from langchain_ollama import ChatOllama
from langgraph.prebuilt import ToolNode

import glassloop
from glassloop import GlassloopError, ScriptedModel, create_agent

PACKAGE = Path(glassloop.__file__).parent
UPSTREAM = sorted((PACKAGE / "base" / "upstream").glob("*.py"))
FOR_SUBCLASSES = {"_arun"}  # documented, in spite of its underscore

CALLED_WITH = {
    "langgraph._internal._config:ensure_config": ["configs"],
    "langgraph._internal._runnable:RunnableCallable": ["func", "afunc", "name", "tags", "trace"],
    "langgraph.channels.delta:DeltaChannel": ["reducer", "typ", "snapshot_frequency"],
    "langgraph.errors:_mark_invalid_resume": ["error"],
    "langgraph.graph._branch:BranchSpec": ["path", "ends", "input_schema"],
    "langgraph.graph:StateGraph._add_schema": ["self", "schema", "allow_managed"],
    "langgraph.pregel._algo:_scratchpad": [
        *("parent_scratchpad", "pending_writes", "task_id", "task_checkpoint_ns"),
        *("resume_map", "step", "stop"),
    ],
    "langgraph.types:_interrupt_id": ["ns", "answered"],
    "langgraph.pregel:Pregel._defaults": ["self", "config"],
    "langgraph.pregel:Pregel._own_checkpoint_config": ["self", "config"],
    "langgraph.pregel:Pregel._resolve_checkpointer": ["self", "config"],
    "langgraph.pregel:Pregel._state_checkpointer": ["self", "config"],
    "langgraph.prebuilt:ToolNode._combine_tool_outputs": ["self", "outputs", "input_type"],
    "langgraph.prebuilt:ToolNode._execute_tool_async": ["self", "request", "input_type", "config"],
    "langgraph.prebuilt:ToolNode._execute_tool_sync": ["self", "request", "input_type", "config"],
    "langgraph.prebuilt:ToolNode._extract_state": ["self", "input", "config"],
    "langgraph.prebuilt.tool_node:_default_handle_tool_errors": ["e"],
    "langgraph.prebuilt.tool_node:_infer_handled_types": ["handler"],
    "langchain.agents.factory:_get_can_jump_to": ["middleware", "hook_name"],
    "langchain.agents.factory:_handle_structured_output_error": ["exception", "response_format"],
}


def private_names(file):
    """Each private name that a file imports, or takes from a class or module that it imports."""
    nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("lang", "mcp", "ollama")):
            for alias in node.names:
                imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    used = {
        f"{imported[ast.unparse(node.value)]}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in imported
        if node.attr not in FOR_SUBCLASSES
    }
    return sorted(name for name in {*imported.values(), *used} if re.search(r"\._[^_]", name))


def names_the_cause(error, package, name):
    return f"{package} {version(package)} does not have" in str(error) and name in str(error)


@pytest.mark.parametrize("name", CALLED_WITH)
def test_a_private_function_takes_what_we_give_it(name):
    expected = CALLED_WITH[name]
    assert list(inspect.signature(resolve_name(name)).parameters)[: len(expected)] == expected


def test_private_names_are_used_in_one_place():
    folders = [path for path in PACKAGE.iterdir() if path.is_dir()]
    users = [file for folder in folders for file in folder.rglob("*.py") if private_names(file)]
    assert {file.parent.name for file in users} == {"upstream"}


@pytest.mark.parametrize(
    ("file", "dotted"),
    [
        pytest.param(file, name, id=f"{file.stem}-{name.rpartition('.')[2]}")
        for file in UPSTREAM
        for name in private_names(file)
    ],
)
def test_a_missing_name_is_reported_with_its_package_and_version(file, dotted, monkeypatch):
    importlib.import_module(f"glassloop.base.upstream.{file.stem}")
    home, _, name = dotted.rpartition(".")
    owner = resolve_name(home)
    monkeypatch.delattr(owner, name)
    with pytest.raises(GlassloopError, match="relies on a private name") as raised:
        runpy.run_path(str(file))

    package = re.search(r"that (\S+)", str(raised.value))[1]
    assert names_the_cause(raised.value, package, name)
    source = Path(inspect.getfile(owner)).as_posix()
    assert any(source.endswith(str(path)) for path in files(package)), "another package is blamed"


@pytest.mark.parametrize("package", ["langchain-ollama", "ollama"])
def test_so_is_a_missing_part_of_a_model(package):
    model = ChatOllama(model="m")
    del (model._client if package == "ollama" else model)._client
    with pytest.raises(GlassloopError) as raised:
        create_agent(model).invoke("Hello?")
    assert names_the_cause(raised.value, package, "_client")


def test_so_is_a_missing_part_of_a_tool_node():
    node = ToolNode([])
    del node._wrap_tool_call
    with pytest.raises(GlassloopError) as raised:
        create_agent(ScriptedModel([]), node)
    assert names_the_cause(raised.value, "langgraph-prebuilt", "_wrap_tool_call")


FEATURES = '''
import json, sys
import glassloop

def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

def agent(**options):
    model = glassloop.ScriptedModel([{"name": "add", "args": {"a": 2, "b": 3}}, "5"], loop=True)
    return glassloop.create_agent(model, [add], **options)

def used(feature, seen=set()):
    loaded = {name.split(".")[-1] for name in sys.modules if "glassloop.base.upstream." in name}
    print(json.dumps([feature, sorted(loaded - seen)]))
    seen |= loaded

agent().invoke("2 + 3?")
used("plain")
list(agent().stream("2 + 3?", stream_mode="messages"))
used("token stream")
with glassloop.open_checkpointer(":memory:") as saver:
    agent(checkpointer=saver).invoke("2 + 3?", {"configurable": {"thread_id": "t"}})
used("checkpointer")
glassloop.as_tool(agent(), name="adder", description="Adds.")
used("nesting")
from langchain.agents.middleware import ModelCallLimitMiddleware
agent(middleware=[ModelCallLimitMiddleware(run_limit=3)]).invoke("2 + 3?")
used("middleware")
'''


def test_a_features_private_names_are_imported_only_when_it_is_used():
    printed = subprocess.check_output([sys.executable, "-c", FEATURES], text=True)
    assert dict(map(json.loads, printed.splitlines())) == {
        "plain": [
            *("clients", "endings", "graphs", "loops", "models", "node_tasks", "nodes", "pauses"),
            *("streams", "subtasks", "tasks", "tool_node", "tool_traces", "twins", "wrapped_nodes"),
        ],
        "token stream": [],
        "checkpointer": ["packing", "statements", "storage"],
        "nesting": ["memory", "nesting", "stored_tasks"],
        "middleware": ["middleware"],
    }
