import subprocess
import sys

import pytest

from glassloop import tools
from glassloop.base.errors import GlassloopError, UsageError
from glassloop.tools.catalog import ready_made

NAMES = ["calculator", "current_time", "web_search", "read_file", "python"]


@pytest.mark.parametrize("name", NAMES)
def test_a_tool_goes_by_the_name_that_the_model_sees(name):
    tool = ready_made(name)
    assert tool.name == name
    arguments = tool.tool_call_schema.model_json_schema()["properties"]
    assert all(argument["description"] for argument in arguments.values())


def test_read_file_is_rooted_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "here.txt").touch()
    (tmp_path / ".env").touch()
    monkeypatch.chdir(tmp_path)
    assert ready_made("read_file").invoke({"path": "."}) == "here.txt"
    assert ready_made("read_file:hidden").invoke({"path": "."}) == ".env\nhere.txt"


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UsageError, match=", ".join(NAMES)):
        ready_made("abacus")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("python", "pydantic_monty", "python"), ("web_search", "ddgs", "search")],
)
def test_a_missing_extra_is_reported_before_any_call(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "glassloop.tools.search", raising=False)
    with pytest.raises(GlassloopError, match=rf"\[{extra}\]"):
        ready_made(name)


def test_the_package_exports_its_tools_alone():
    names = [
        "calculator",
        "current_time",
        "file_reader",
        "mcp_tools",
        "python_sandbox",
        "web_search",
    ]
    assert tools.__all__ == dir(tools) == names
    assert all(getattr(tools, name) for name in names)
    assert not hasattr(tools, "abacus")


def test_importing_the_package_loads_no_tools_dependency():
    code = "import sys, glassloop.tools.catalog, glassloop.tools.mcp.toolset; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"simpleeval", "pydantic_monty", "ddgs", "mcp"} & set(loaded)
