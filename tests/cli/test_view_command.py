import pytest
from kit import add, call

from glassloop import ScriptedModel, UsageError, create_agent, open_checkpointer
from glassloop.cli.app import app

GRAPH = """
from glassloop import create_agent

def subtract(a: int, b: int) -> int:
    "Subtract."

def build(model):
    return create_agent(model, [subtract])
"""


@pytest.fixture(autouse=True)
def _two_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLASSLOOP_DB", raising=False)
    with open_checkpointer("glassloop.db") as saver:
        model = ScriptedModel(["Older.", call("add", a=1, b=2), "Newer."])
        for thread in ("old", "../new"):
            agent = create_agent(model, [add], checkpointer=saver)
            agent.invoke("Go.", {"configurable": {"thread_id": thread}})


def view(*arguments):
    app(["view", *arguments], standalone_mode=False)


def test_the_latest_thread_goes_to_a_file_in_this_folder(tmp_path):
    view()
    page = (tmp_path / "glassloop-_new.html").read_text(encoding="utf-8")
    assert "Newer." in page
    assert "Older." not in page


def test_a_chosen_thread_on_its_graph(tmp_path):
    (tmp_path / "agent.py").write_text(GRAPH)
    view("old", "--graph", "agent.py:build", "-o", "bug.html")
    page = (tmp_path / "bug.html").read_text(encoding="utf-8")
    assert "Older." in page
    assert ">subtract<" in page


def test_mistakes_write_nothing(tmp_path):
    open_checkpointer("empty.db").close()
    for arguments, message in [
        (["nope"], "There is no thread 'nope'"),
        (["--turn", "2"], "There is no turn 2"),
        (["-o", "glassloop.db"], "would be overwritten"),
        (["--db", "empty.db"], "No thread is stored"),
    ]:
        with pytest.raises(UsageError, match=message):
            view(*arguments)
    assert not list(tmp_path.glob("*.html"))
