"""`stop_when` and `wrap_up_prompt`. The models are scripted."""

import pytest
from kit import THREAD, add, assert_valid, call, runaway
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from glassloop import (
    AgentState,
    LimitReached,
    Limits,
    ScriptedModel,
    UsageError,
    create_agent,
    final_answer,
)


def after_two(state, spent):
    return "enough" if spent.steps >= 2 else None


async def after_two_async(state, spent):
    return after_two(state, spent)


@pytest.mark.parametrize("stop_when", [after_two, after_two_async])
def test_a_stop_of_ones_own_ends_like_any_limit(run, stop_when):
    state = run(create_agent(runaway(), [add], limits=Limits(stop_when=stop_when)), "Go.")
    assert (state["stop_reason"], state["step_count"]) == ("enough", 2)
    assert final_answer(state) == "The best so far."
    assert_valid(state["messages"])


def test_it_is_asked_before_each_step_with_what_the_turn_has_spent(run):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    calls = [{**call("add", a=n, b=1), "id": f"c{n}"} for n in (1, 2)]
    model = ScriptedModel([AIMessage("", tool_calls=calls, usage_metadata=usage), "Done."])
    seen = []
    run(create_agent(model, [add], limits=Limits(stop_when=lambda _, s: seen.append(s))), "Go.")
    assert [(s.steps, s.tool_calls, s.total_tokens) for s in seen] == [(0, 0, 0), (1, 2, 10)]
    assert 0 <= seen[0].seconds < seen[1].seconds


def test_it_sees_the_users_own_keys_and_does_not_outlast_its_turn(run):
    class Job(AgentState):
        finished: bool

    def finish(runtime: ToolRuntime) -> Command:
        """Mark the job as finished."""
        done = ToolMessage("Marked.", tool_call_id=runtime.tool_call_id)
        return Command(update={"finished": True, "messages": [done]})

    limits = Limits(stop_when=lambda state, _: state["finished"] and "finished", on_limit="stop")
    model = ScriptedModel([call("finish"), "Hello."])
    agent = create_agent(
        model, [finish], limits=limits, state_schema=Job, checkpointer=InMemorySaver()
    )
    question = {"messages": "Go.", "finished": False}
    assert [run(agent, question, THREAD)["stop_reason"] for _ in range(2)] == ["finished", "done"]


def test_it_can_raise(run):
    agent = create_agent(runaway(), [add], limits=Limits(stop_when=after_two, on_limit="raise"))
    with pytest.raises(LimitReached) as raised:
        run(agent, "Go.")
    assert raised.value.reason == "enough"


def test_a_person_grants_steps_past_it(run):
    limits = Limits(stop_when=after_two, on_limit="ask")
    agent = create_agent(runaway(), [add], limits=limits, checkpointer=InMemorySaver())
    pauses = [run(agent, given, THREAD)["__interrupt__"][0] for given in ("Go.", Command(resume=3))]
    assert [(p.value["limit"], p.value["step_count"]) for p in pauses] == [
        ("enough", 2),
        ("enough", 5),
    ]


def test_the_wrap_up_prompt_replaces_our_words(run):
    model = runaway()
    run(create_agent(model, [add], limits=Limits(1, wrap_up_prompt="Réponds en français.")), "Go.")
    assert model.inputs[-1][-1].text == "Réponds en français."


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stop_when": 3}, "function of"),
        ({"stop_when": lambda *_: True}, "stop_reason as text"),
        ({"wrap_up_prompt": " "}, "Give text"),
    ],
)
def test_a_mistake_names_the_fix(options, words):
    with pytest.raises(UsageError, match=words):
        create_agent(runaway(), [add], limits=Limits(**options)).invoke("Go.")
