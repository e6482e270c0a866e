import pytest
from kit import THREAD, add, call, runaway
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import (
    GlassloopError,
    Limits,
    ScriptedModel,
    create_agent,
    needed_recursion_limit,
    open_checkpointer,
    sweep_stored,
)
from glassloop.experiments import subjects


def store(saver, thread, rounds, build=create_agent):
    model = ScriptedModel([*(call("add", a=n, b=1) for n in range(rounds)), "Done."])
    graph = build(model, [add]).copy({"checkpointer": saver})
    graph.invoke({"messages": "Go"}, {"configurable": {"thread_id": thread}})


def test_the_steps_of_each_turn_and_the_share_cut_off(tmp_path):
    with open_checkpointer(tmp_path / "t.db") as saver:
        for thread, rounds in [("a", 0), ("a", 1), ("b", 1), ("c", 4)]:
            store(saver, thread, rounds)
    rows = sweep_stored(tmp_path / "t.db", max_steps="1,2,4,5")
    assert rows.steps() == {1: 1, 2: 2, 5: 1}
    assert [limit.cut_off for limit in rows.by_limit()] == [0.75, 0.25, 0.25, 0]
    rows.plot(tmp_path / "t.svg")
    assert "4 stored turns" in (tmp_path / "t.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("rounds", [0, 3])
@pytest.mark.parametrize("build", [create_agent, subjects.plain, subjects.prebuilt])
def test_a_recursion_limit_cuts_off_just_what_it_would_in_a_run(build, rounds):
    store(saver := InMemorySaver(), "a", rounds, build)
    fitting = [row for row in sweep_stored(saver, recursion_limit="1..12") if row.outcome == "fits"]
    assert fitting[0].recursion_limit == needed_recursion_limit(build, rounds=rounds)


def test_a_turn_that_was_stopped_is_not_said_to_fit_a_larger_limit():
    saver = InMemorySaver()
    agent = create_agent(runaway(), [add], limits=Limits(max_steps=3), checkpointer=saver)
    agent.invoke("Go", THREAD)
    assert [row.outcome for row in sweep_stored(saver, max_steps="3,4")] == ["cut_off", "unknown"]


@pytest.mark.parametrize("order", ["DESC", "ASC"], ids=["all but the last", "the first two"])
def test_a_damaged_thread_is_left_out_and_counted(tmp_path, order):
    with open_checkpointer(tmp_path / "t.db") as saver:
        store(saver, "whole", 1)
        store(saver, "pruned", 3)
        saver.conn.execute(
            "DELETE FROM checkpoints WHERE thread_id = 'pruned' AND checkpoint_id <= "
            "(SELECT checkpoint_id FROM checkpoints WHERE thread_id = 'pruned' "
            f"ORDER BY checkpoint_id {order} LIMIT 1 OFFSET 1)"
        )
        rows = sweep_stored(saver)
    assert {row.thread for row in rows} == {"whole"}
    assert rows.notes() == ["Threads left out because they cannot be read: 1."]


def test_a_missing_or_empty_database(tmp_path):
    db = tmp_path / "t.db"
    with pytest.raises(GlassloopError, match=r"t\.db"):
        sweep_stored(db)
    assert not db.exists()
    open_checkpointer(db).close()
    with pytest.raises(GlassloopError, match="no readable turn"):
        sweep_stored(db)
    with pytest.raises(GlassloopError, match="the sweep's input"):
        sweep_stored(db, out=db)
