"""Databases that earlier versions wrote (see keep_database.py) open, and their threads go on."""

import shutil

import pytest
from keep_database import COUNTED, KEPT, arrays, asking_shop, dictating, shop
from kit import assert_valid
from langgraph.types import Command
from storage_kit import on, outcomes, texts

from glassloop import Limits, Threads, open_checkpointer

DUNE = ["Dune", "2 of Dune", "ordered Dune", "Done."]
EMMA = ["Emma", "2 of Emma", "ordered Emma", "Done."]


@pytest.fixture(params=sorted({"0.1.0", *(file.stem for file in KEPT.glob("*.sqlite"))}))
def saver(request, tmp_path):
    copy = shutil.copy(KEPT / f"{request.param}.sqlite", tmp_path)
    with open_checkpointer(copy, create=False) as saver:
        yield saver


def test_the_threads_read_as_they_were_written(saver):
    threads = Threads(saver)
    assert {t.id: (t.stop_reason or t.status, t.message_count) for t in threads.list()} == {
        "finished": ("done", 10),
        "full": ("done", 5),
        "limit": ("max_tool_calls", 5),
        "paused-for-approval": ("paused", 2),
        "paused-at-limit": ("paused", 4),
        "paused-before-tools": ("paused", 2),
        "pruned": ("done", 10),
        "crashed": ("unfinished", 3),
    }
    assert texts(threads.messages("finished")) == texts(threads.messages("pruned")) == DUNE + EMMA


@pytest.mark.parametrize("pruned", [False, True])
def test_each_takes_a_new_message(saver, pruned):
    if pruned:
        Threads(saver).prune()
    earlier = {}
    for thread in Threads(saver).list():
        state = shop(saver).invoke("Emma", on(thread.id))
        assert_valid(state["messages"])
        assert (texts(state)[0], texts(state)[-4:]) == ("Dune", EMMA)
        earlier[thread.id] = outcomes(state)[:2]
    assert earlier["crashed"] == ["2 of Dune", "outcome_unknown"]
    assert earlier["limit"] == ["2 of Dune", "not_run"]
    assert earlier["paused-for-approval"] == earlier["paused-before-tools"] == ["not_run"] * 2


@pytest.mark.parametrize(
    ("thread", "options", "resume"),
    [
        ("crashed", {}, None),
        ("paused-before-tools", {}, None),
        ("paused-for-approval", {"approve": ["order"]}, {"decisions": [{"type": "approve"}]}),
        ("paused-at-limit", {"limits": Limits(max_steps=1, on_limit="ask")}, True),
    ],
)
@pytest.mark.parametrize("pruned", [False, True])
def test_each_unfinished_turn_can_be_finished(saver, thread, options, resume, pruned):
    if pruned:
        Threads(saver).prune(thread)
    state = shop(saver, **options).invoke(resume and Command(resume=resume), on(thread))
    assert (texts(state), state["step_count"], state["stop_reason"]) == (DUNE, 2, "done")
    assert Threads(saver).messages(thread) == state["messages"]


@pytest.mark.parametrize("release", sorted({"0.3.0", *(f.stem for f in KEPT.glob("steered/*"))}))
def test_a_message_that_waited_is_delivered(release, tmp_path):
    copy = shutil.copy(KEPT / "steered" / f"{release}.sqlite", tmp_path)
    with open_checkpointer(copy, create=False) as saver:
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        assert texts(shop(saver).invoke(approval, on("steered"))) == DUNE[:3] + EMMA


@pytest.mark.parametrize("thread", ["paused", "updated"])
@pytest.mark.parametrize("release", sorted({"0.3.0", *(f.stem for f in KEPT.glob("settled/*"))}))
def test_a_half_settled_round_goes_on_with_its_approval_and_its_result(release, thread, tmp_path):
    copy = shutil.copy(KEPT / "settled" / f"{release}.sqlite", tmp_path)
    with open_checkpointer(copy, create=False) as saver:
        agent = asking_shop(saver, counted="again")
        assert [pause.value for pause in agent.invoke(None, on(thread))["__interrupt__"]] == [
            "How?"
        ]
        state = agent.invoke(Command(resume="by post"), on(thread))
    assert texts(state) == ["Dune", "2 of Dune", "ordered Dune by post", "Done."]
    assert repr(state["messages"][2].artifact) == repr(COUNTED)


@pytest.mark.parametrize("release", sorted({"0.3.0", *(f.stem for f in KEPT.glob("arrays/*"))}))
def test_a_dataframe_and_records_load_whole(release, tmp_path):
    pandas = pytest.importorskip("pandas")
    with Threads(shutil.copy(KEPT / "arrays" / f"{release}.sqlite", tmp_path)) as threads:
        (sales, records), made = threads.messages("arrays")[2].artifact, arrays()
    pandas.testing.assert_frame_equal(sales, made[0])
    assert (sales.attrs, sales.index.freqstr) == ({"title": "Dune"}, "W-SUN")
    assert repr(records) == repr(made[1])


@pytest.mark.parametrize("release", sorted({"0.3.0", *(f.stem for f in KEPT.glob("memory/*"))}))
def test_a_tool_goes_on_with_its_memory_and_a_turn_with_its_limits(release, tmp_path):
    copy = shutil.copy(KEPT / "memory" / f"{release}.sqlite", tmp_path)
    with open_checkpointer(copy, create=False) as saver:
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        state = dictating(saver).invoke(approval, on("t"))
    assert texts(state) == ["Dictate.", "I have seen 1.", "I have seen 3.", "Sum up."]
