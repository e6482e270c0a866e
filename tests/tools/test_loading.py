"""What `--tools file.py` takes from a file."""

import pytest

from glassloop import UsageError
from glassloop.tools.loading import load_object, load_tools

SOURCE = '''\
from dataclasses import dataclass
from os.path import join

from langchain_core.tools import StructuredTool, tool

from glassloop.tools import calculator, file_reader
from neighbour import *

@dataclass
class Menu:
    dish: "str"

def greet(name: str) -> str:
    """Greet someone in the café, where the crème brûlée is served."""
    return f"Grüß dich, {name}"

@tool
async def wait() -> str:
    """Wait."""

def wrapped() -> str:
    """Be a tool's body."""

def _private(): ...

made = StructuredTool.from_function(wrapped)
alias = greet
reader = file_reader(".")
'''


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")],
)
def test_it_takes_what_the_file_itself_defines(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.syspath_prepend(tmp_path / "restored afterwards")
    (tmp_path / "neighbour.py").write_text('def borrowed():\n    """Not mine."""\n')
    (tmp_path / "mine.py").write_text(SOURCE, encoding=encoding, newline=newline)
    tools = load_tools(tmp_path / "mine.py")
    assert [tool.name for tool in tools] == ["greet", "wait", "wrapped", "read_file"]
    assert tools[0].invoke({"name": "du"}) == "Grüß dich, du"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "does not exist"),
        ("", "defines no tools"),
        ("def f(:", "line 1"),
        ("\n1 / 0", "line 2.*ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("def main(): ...", "main has no docstring"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, source, words):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UsageError, match=rf"mine\.py.*{words}"):
        load_tools(tmp_path / "mine.py")


def test_an_object_by_name(tmp_path):
    (tmp_path / "mine.py").write_text("answer = 42")
    assert load_object(f"{tmp_path}/mine.py:answer") == 42
    with pytest.raises(UsageError, match="It has: answer"):
        load_object(f"{tmp_path}/mine.py:graph")
    with pytest.raises(UsageError, match=r"file\.py:name"):
        load_object("mine.py")


def test_an_error_with_no_line_names_none(tmp_path):
    (path := tmp_path / "nul.py").write_bytes(
        b"# A long comment, so that this is text.\n" * 50 + b"x\0 = 1\n"
    )
    with pytest.raises(UsageError, match=r"nul\.py: .*null bytes"):
        load_tools(path)
