"""Values from a model or a tool that msgpack has no form for."""

import os
import subprocess
import sys
import threading

import pytest
from kit import THREAD, add, call, results
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from glassloop import ScriptedModel, Threads, create_agent, open_checkpointer

BIG = -(10**30)
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def with_artifact(artifact, saver):
    @tool(response_format="content_and_artifact")
    def make():
        """Make something."""
        return "made", artifact

    return create_agent(ScriptedModel([call("make"), "Done."]), [make], checkpointer=saver)


@pytest.mark.parametrize("history", ["delta", "full"])
def test_a_large_argument_outlasts_a_pause_and_a_prune(saver, run, history, caplog):
    model = ScriptedModel([call("add", a=BIG, b=2**64), "Done."])
    agent = create_agent(model, [add], checkpointer=saver, approve=["add"], history=history)
    run(agent, "Add.", THREAD)
    (pause,) = agent.get_state(THREAD).interrupts
    assert pause.value["action_requests"][0]["args"] == {"a": BIG, "b": 2**64}
    assert results(run(agent, APPROVE, THREAD))[0].text == str(BIG + 2**64)
    Threads(saver).prune()
    assert agent.get_state(THREAD).values["messages"][1].tool_calls[0]["args"]["a"] == BIG
    assert not caplog.records


def test_a_plain_saver_loads_large_integers(tmp_path):
    artifact = {"some": [BIG, {2**64}], "past Python's limit on digits": 10**5000}
    with open_checkpointer(tmp_path / "t.db") as saver:
        with_artifact(artifact, saver).invoke("Go.", THREAD)
    with SqliteSaver.from_conn_string(str(tmp_path / "t.db")) as plain:
        assert results(with_artifact(None, plain).get_state(THREAD).values)[0].artifact == artifact


def test_they_load_in_strict_mode():
    code = (
        "from glassloop import open_checkpointer; serde = open_checkpointer(':memory:').serde;"
        f"print(serde.loads_typed(serde.dumps_typed([{BIG}])))"
    )
    env = {**os.environ, "LANGGRAPH_STRICT_MSGPACK": "true"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"[{BIG}]\n"


def test_an_artifact_that_cannot_be_stored_is_kept_as_text(saver, caplog):
    agent = with_artifact({"lock": threading.Lock()}, saver)
    assert agent.invoke("Go.", THREAD)["stop_reason"] == "done"
    (result,) = results(agent.get_state(THREAD).values)
    assert result.text == "made"
    assert result.artifact.startswith("{'lock': <unlocked")
    assert "The artifact of make cannot be stored" in caplog.text


def test_any_other_such_value_is_refused(saver):
    with pytest.raises(TypeError, match="not msgpack serializable"):
        saver.serde.dumps_typed({"lock": threading.Lock()})
