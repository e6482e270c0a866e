"""An answer that no pause can take is refused, and nothing runs or is stored."""

import pytest
from kit import THREAD, call, results
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from storage_kit import calls_then_answer, says

from glassloop import UsageError, create_agent

REJECTED = "This call was not run: a person rejected it."


def decision(kind, pause=None):
    answer = {"decisions": [{"type": kind}]}
    return Command(resume={pause.id: answer} if pause else answer)


def payer(saver):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    model = calls_then_answer(call("pay"))
    return create_agent(model, [pay], approve=["pay"], checkpointer=saver), paid


@pytest.mark.parametrize("by_id", [False, True])
def test_an_answered_pause_is_decided_anew_on_a_branch(run, by_id):
    agent, paid = payer(InMemorySaver())
    (pause,) = run(agent, "Pay.", THREAD)["__interrupt__"]
    past, pause = agent.get_state(THREAD).config, pause if by_id else None
    run(agent, decision("approve", pause), past)
    history = list(agent.get_state_history(THREAD))
    with pytest.raises(UsageError, match=r"already answered.*invoke\(None"):
        run(agent, decision("reject", pause), past)
    assert list(agent.get_state_history(THREAD)) == history

    run(agent, None, past)
    assert results(run(agent, decision("reject"), THREAD))[0].text == REJECTED
    assert paid == [1]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_parents_answered_pause_is_decided_anew_in_the_same_way(run, by_id):
    agent, paid = payer(None)
    builder = StateGraph(MessagesState).add_node("payer", agent).add_edge(START, "payer")
    parent = builder.compile(InMemorySaver())
    (pause,) = run(parent, says("Pay."), THREAD)["__interrupt__"]
    past, pause = parent.get_state(THREAD).config, pause if by_id else None
    run(parent, decision("approve", pause), THREAD)
    with pytest.raises(UsageError, match="already answered"):
        run(parent, decision("reject", pause), past)

    run(parent, None, past)
    assert results(run(parent, decision("reject"), THREAD))[0].text == REJECTED
    assert paid == [1]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_pause_whose_answer_was_not_stored_takes_a_new_one(run, by_id):
    agent, paid = payer(InMemorySaver())
    (pause,) = run(agent, "Pay.", THREAD, durability="exit")["__interrupt__"]
    past, pause = agent.get_state(THREAD).config, pause if by_id else None
    run(agent, decision("approve", pause), THREAD, durability="exit")
    assert results(run(agent, decision("reject", pause), past))[0].text == REJECTED
    assert paid == [1]


def test_an_earlier_pause_that_had_no_answer_takes_one(run):
    agent, paid = payer(InMemorySaver())
    run(agent, "Pay.", THREAD)
    past = agent.get_state(THREAD).config
    run(agent, "never mind", THREAD)
    assert results(run(agent, decision("reject"), past))[0].text == REJECTED
    assert not paid


def test_an_unknown_thread_is_not_made(run):
    agent, _ = payer(saver := InMemorySaver())
    with pytest.raises(UsageError, match="'t' has no pause"):
        run(agent, decision("approve"), THREAD)
    assert not list(saver.list(None))


def test_none_is_no_answer(run):
    agent, paid = payer(InMemorySaver())
    run(agent, "Pay.", THREAD)
    with pytest.raises(UsageError, match="None is no answer"):
        run(agent, Command(resume=None), THREAD)
    run(agent, decision("approve"), THREAD)
    assert paid == [1]
