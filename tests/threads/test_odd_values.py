"""Values from a model or a tool that msgpack has no form for."""

import os
import subprocess
import sys
import threading
from collections import deque
from dataclasses import dataclass

import numpy
import pytest
from kit import THREAD, add, call, results
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from glassloop import AgentState, ScriptedModel, Threads, create_agent, open_checkpointer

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


@pytest.mark.parametrize("value", [float("nan"), float("-inf"), "a\0b"], ids=repr)
def test_a_key_whose_whole_value_is_no_json_is_stored(saver, run, value):
    class State(AgentState):
        note: object

    agent = create_agent(ScriptedModel(["One.", "Two."]), state_schema=State, checkpointer=saver)
    run(agent, {"messages": "Go.", "note": value}, THREAD)
    run(agent, "Again.", THREAD)
    Threads(saver).prune()
    assert repr(agent.get_state(THREAD).values["note"]) == repr(value)


def test_a_plain_saver_loads_large_integers(tmp_path):
    artifact = {"some": [BIG, {2**64}], "past Python's limit on digits": 10**5000}
    with open_checkpointer(tmp_path / "t.db") as saver:
        with_artifact(artifact, saver).invoke("Go.", THREAD)
    with SqliteSaver.from_conn_string(str(tmp_path / "t.db")) as plain:
        assert results(with_artifact(None, plain).get_state(THREAD).values)[0].artifact == artifact


def test_they_load_in_strict_mode():
    code = (
        "from glassloop import open_checkpointer; serde = open_checkpointer(':memory:').serde;"
        "import numpy; day = numpy.datetime64('2024-02-29');"
        f"number, loaded = serde.loads_typed(serde.dumps_typed([{BIG}, day]));"
        "assert repr(day) == repr(loaded); print([number])"
    )
    env = {**os.environ, "LANGGRAPH_STRICT_MSGPACK": "true"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"[{BIG}]\n"


def loaded(artifact):
    with open_checkpointer(":memory:") as saver:
        with_artifact(artifact, saver).invoke("Go.", THREAD)
        Threads(saver).prune()
        return Threads(saver).messages("t")[2].artifact


def test_only_the_part_of_an_artifact_that_cannot_be_stored_is_kept_as_text(saver, caplog):
    lock, rows = threading.Lock(), list(range(100))
    agent = with_artifact({"parts": [lock, rows], lock: BIG}, saver)
    assert agent.invoke("Go.", THREAD)["stop_reason"] == "done"
    (result,) = results(agent.get_state(THREAD).values)
    assert (result.text, result.artifact) == (
        "made",
        {"parts": [repr(lock), rows], repr(lock): BIG},
    )
    assert "The artifact of make cannot be stored as it is: each lock" in caplog.text


def test_an_artifact_that_holds_itself_is_kept_as_text():
    (artifact := ["all of this"]).append(artifact)
    assert loaded(artifact) == repr(artifact)


DATES = numpy.array(["2024-02-29T12:00:00.000000001", "NaT"], dtype="datetime64[ns]")
RECORDS = numpy.array([(1, [2.5, 3], "x")], dtype=[("n", "i4"), ("range", "f4", 2), ("tag", "O")])


@pytest.mark.parametrize(
    "value",
    [
        DATES,
        DATES[0],
        DATES.astype("datetime64[M]"),
        DATES - DATES[0],
        numpy.timedelta64(3, "15m"),
        numpy.datetime64("NaT"),
        numpy.ma.array([1, 2], mask=[0, 1]),
        numpy.ma.array(DATES, mask=[0, 1]),
        numpy.array([[{"a": 1}, [2]], [(3, 4), None]], dtype=object),
        RECORDS,
        RECORDS[0],
        RECORDS.view(numpy.recarray),
        [numpy.int64(3), numpy.float64(1.5), numpy.float32(0.1), numpy.bool_(True)],
    ],
    ids=repr,
)
def test_what_langgraph_would_spoil_of_numpy_comes_back_as_it_was(value):
    assert repr(loaded([value])) == repr([value])


def test_an_export_has_all_of_an_array():
    with open_checkpointer(":memory:") as saver:
        with_artifact(numpy.arange(2000), saver).invoke("Go.", THREAD)
        with_artifact(DATES, saver).invoke("Go.", THREAD)
        messages = Threads(saver).export("t")["messages"]
    assert messages[2]["artifact"] == list(range(2000))
    assert messages[6]["artifact"] == ["2024-02-29T12:00:00.000000001", "NaT"]


@dataclass(slots=True)
class Stats:
    mean: object

    def __eq__(self, other):
        """As Python 3.13 and later write it, with no short cut for the same object."""
        return self.mean == other.mean


@pytest.mark.parametrize("mean", [float("nan"), numpy.zeros(3)], ids=["nan", "array"])
def test_a_value_that_does_not_equal_itself_causes_no_whole_copies(mean):
    def whole_copies(artifact):
        with open_checkpointer(":memory:") as saver:
            with_artifact(artifact, saver).invoke("Go.", THREAD)
            return sum("messages" in one.checkpoint["channel_values"] for one in saver.list(THREAD))

    assert whole_copies(Stats(mean)) == whole_copies(Stats(1.0))


@pytest.mark.parametrize(
    ("artifact", "spoil"),
    [
        ({"rows": [1, 2]}, lambda value: value["rows"].clear()),
        ({"rows": deque([1, 2])}, lambda value: value["rows"].clear()),
        ({"rows": numpy.arange(4)}, lambda value: setattr(value["rows"], "shape", (2, 2))),
    ],
    ids=["list", "deque", "array"],
)
def test_an_edit_to_a_returned_artifact_reaches_no_later_turn(artifact, spoil):
    with open_checkpointer(":memory:") as saver:
        with_artifact(artifact, saver).invoke(["Go."] * 120, THREAD)  # long enough to be cached
        agent = create_agent(ScriptedModel(["Hello."], loop=True), checkpointer=saver)
        for _ in range(4):
            (result,) = results(agent.invoke("Hi.", THREAD))
            assert repr(result.artifact) == repr(artifact)
            spoil(result.artifact)


def test_any_other_such_value_is_refused(saver):
    with pytest.raises(TypeError, match="not msgpack serializable"):
        saver.serde.dumps_typed({"lock": threading.Lock()})
