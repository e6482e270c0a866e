"""The private names of LangGraph that we lean on. When one goes, its test names it."""

import importlib
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import glassloop

PRIVATE = {
    "langgraph._internal._config:DEFAULT_RECURSION_LIMIT": None,
    "langgraph._internal._config:ensure_config": ["configs"],
    "langgraph._internal._constants:CONFIG_KEY_DURABILITY": None,
    "langgraph._internal._constants:CONFIG_KEY_READ": None,
    "langgraph._internal._constants:CONFIG_KEY_SCRATCHPAD": None,
    "langgraph._internal._constants:CONFIG_KEY_SEND": None,
    "langgraph._internal._constants:CONFIG_KEY_TASK_ID": None,
    "langgraph._internal._constants:TASKS": None,
    "langgraph._internal._runnable:RunnableCallable": ["func", "afunc", "name", "tags", "trace"],
    "langgraph.channels.delta:DeltaChannel": ["reducer", "typ", "snapshot_frequency"],
    "langgraph.errors:_mark_invalid_resume": ["error"],
    "langgraph.graph._branch:BranchSpec": ["path", "ends", "input_schema"],
    "langgraph.graph:StateGraph._add_schema": ["self", "schema", "allow_managed"],
    "langgraph.graph.state:_CHANNEL_BRANCH_TO": None,
    "langgraph.pregel:Pregel._defaults": ["self", "config"],
    "langgraph.pregel:Pregel._resolve_checkpointer": ["self", "config"],
    "langgraph.pregel._write:ChannelWrite": ["writes"],
    "langgraph.pregel._write:ChannelWriteEntry": ["channel", "value"],
    "langgraph.prebuilt:ToolNode._combine_tool_outputs": ["self", "outputs", "input_type"],
    "langgraph.prebuilt:ToolNode._execute_tool_async": ["self", "request", "input_type", "config"],
    "langgraph.prebuilt:ToolNode._execute_tool_sync": ["self", "request", "input_type", "config"],
    "langgraph.prebuilt:ToolNode._extract_state": ["self", "input", "config"],
    "langgraph.prebuilt.tool_node:_configs_for_tool_calls": ["config", "tool_calls"],
    "langgraph.prebuilt.tool_node:_default_handle_tool_errors": ["e"],
    "langgraph.prebuilt.tool_node:_infer_handled_types": ["handler"],
    "langchain.agents._subagent_transformer:SubagentTransformer": None,
    "langchain.agents.factory:_get_can_jump_to": ["middleware", "hook_name"],
    "langchain.agents.factory:_handle_structured_output_error": ["exception", "response_format"],
    "langchain.agents.middleware._trace_policy:_node_trace_policy": None,
}


@pytest.mark.parametrize("name", PRIVATE)
def test_the_name_is_still_there(name):
    module, path = name.split(":")
    found = reduce(getattr, path.split("."), importlib.import_module(module))
    if expected := PRIVATE[name]:
        assert list(inspect.signature(found).parameters)[: len(expected)] == expected


def test_private_modules_are_imported_in_one_place():
    private = re.compile(r"^\s*from lang\w+(\.\w+)*(\._\w+| import \(?\s*_)", re.M)
    folders = [path for path in Path(glassloop.__file__).parent.iterdir() if path.is_dir()]
    files = [file for folder in folders for file in folder.resolve().rglob("*.py")]
    assert len(files) > 20
    users = [file for file in files if private.search(file.read_text(encoding="utf-8"))]
    assert {file.parent.name for file in users} == {"upstream"}
