"""One `Budget` binds every agent under a config. The models are scripted."""

import asyncio
import itertools
import operator
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from kit import add, assert_valid, call, results
from langchain.agents import create_agent as prebuilt
from langchain.agents.middleware import PIIMiddleware, SummarizationMiddleware, wrap_model_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send
from nesting_kit import ask, parent_of, texts

from glassloop import (
    Budget,
    LimitReached,
    Limits,
    ScriptedModel,
    UsageError,
    as_node,
    as_tool,
    create_agent,
    final_answer,
    open_checkpointer,
)

USAGE = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}


def spender(make_call=lambda n: call("add", a=n, b=1)):
    """Makes new calls until it is asked to wrap up. Each reply costs 100 tokens."""
    numbers = itertools.count()

    def reply(sent):
        if "cannot call any more" in sent[-1].text:
            return AIMessage("The best so far.", usage_metadata=USAGE)
        n = next(numbers)
        return AIMessage("", tool_calls=[{**make_call(n), "id": f"c{n}"}], usage_metadata=USAGE)

    return ScriptedModel([reply], loop=True)


def under(budget, **more):
    return {"configurable": {"budget": budget, **more}}


@pytest.mark.parametrize(
    ("allowed", "steps", "calls"),
    [({"max_steps": 3}, 3, 3), ({"max_total_tokens": 250}, 3, 3), ({"max_tool_calls": 2}, 3, 2)],
)
def test_each_amount_ends_the_turn_at_the_guard(run, allowed, steps, calls):
    budget = Budget(**allowed)
    state = run(create_agent(spender(), [add]), "Go.", under(budget))
    assert (state["stop_reason"], final_answer(state)) == ("budget", "The best so far.")
    assert (budget.spent.steps, budget.spent.tool_calls) == (steps, calls)
    assert budget.spent.total_tokens == 100 * (steps + 1)
    assert_valid(state["messages"])


def test_a_supervisor_and_its_worker_overshoot_by_one_wrap_up_each(run):
    boss, worker = spender(lambda n: call("worker", task=f"Job {n}.")), spender()
    tool = as_tool(create_agent(worker, [add]), name="worker")
    budget = Budget(max_total_tokens=500)
    state = run(create_agent(boss, [tool], name="boss"), "Go.", under(budget))
    assert state["stop_reason"] == "budget"
    assert "(budget)" in results(state)[0].text
    assert (len(boss.inputs), len(worker.inputs)) == (1 + 1, 4 + 1)
    assert {name: s.total_tokens for name, s in budget.by_agent.items()} == {
        "boss": 200,
        "worker": 500,
    }
    assert budget.spent.total_tokens == 700


@pytest.mark.parametrize("embed", [lambda agent: agent, as_node])
@pytest.mark.parametrize("limits", [Limits(), None])
def test_an_agent_that_starts_too_late_makes_no_model_call(run, embed, limits):
    late, budget = spender(), Budget(max_steps=2)
    agents = [create_agent(model, [add], limits=limits) for model in (spender(), late)]
    state = run(parent_of([*map(embed, agents)]), ask("Go."), under(budget))
    assert late.inputs == []
    assert "(budget)" in state["messages"][-1].text
    assert budget.by_agent["child"].steps == 2
    assert_valid(state["messages"])


def test_agents_that_hand_off_to_each_other_stop(run):
    def agent_that_passes_to(other):
        def hand_over() -> Command:
            """Pass the customer on."""
            return Command(graph=Command.PARENT, goto=other)

        return create_agent(spender(lambda _: call("hand_over")), [hand_over])

    graph = StateGraph(MessagesState).add_edge(START, "a")
    graph.add_node("a", agent_that_passes_to("b")).add_node("b", agent_that_passes_to("a"))
    budget = Budget(max_steps=5)
    assert "(budget)" in final_answer(run(graph.compile(), ask("Go."), under(budget)))
    assert {name: spent.steps for name, spent in budget.by_agent.items()} == {"a": 3, "b": 2}


class Fan(TypedDict):
    reasons: Annotated[list, operator.add]


def by_sends(agent, config):
    node = as_node(agent, output=lambda result: {"reasons": [result["stop_reason"]]})
    graph = StateGraph(Fan).add_node("worker", node)
    graph.add_conditional_edges(START, lambda _: [Send("worker", "Go.")] * 6)
    return graph.compile().invoke({}, config)["reasons"]


def in_threads(agent, config):
    with ThreadPoolExecutor(6) as pool:
        return [s["stop_reason"] for s in pool.map(agent.invoke, ["Go."] * 6, [config] * 6)]


def in_tasks(agent, config):
    async def together():
        return await asyncio.gather(*(agent.ainvoke("Go.", config) for _ in range(6)))

    return [state["stop_reason"] for state in asyncio.run(together())]


def in_an_entrypoint(agent, config):
    @task
    def work(question):
        return agent.invoke(question)["stop_reason"]

    @entrypoint()
    def workflow(question):
        return [job.result() for job in [work(question) for _ in range(6)]]

    return workflow.invoke("Go.", config)


@pytest.mark.parametrize("together", [by_sends, in_threads, in_tasks, in_an_entrypoint])
def test_agents_at_once_share_it_exactly(together):
    model, budget = spender(), Budget(max_steps=10)
    assert together(create_agent(model, [add]), under(budget)) == ["budget"] * 6
    assert (budget.spent.steps, len(model.inputs)) == (10, 10 + 1)


def test_it_can_be_read_during_the_run(run):
    budget, seen = Budget(), []

    def look() -> str:
        """Look at the books."""
        seen.append((budget.spent.steps, budget.by_agent["clerk"].total_tokens))
        return str(len(seen))

    model = spender(lambda _: call("look"))
    run(create_agent(model, [look], limits=Limits(2), name="clerk"), "Go.", under(budget))
    assert seen == [(1, 100), (2, 200)]


def test_it_is_never_stored(run, tmp_path):
    with open_checkpointer(tmp_path / "threads.db") as saver:
        agent = create_agent(spender(), [add], limits=Limits(2), checkpointer=saver)
        run(agent, "Go.", under(Budget(max_steps=9), thread_id="t"))
        stored = list(saver.list(None))
    assert stored
    assert "budget" not in repr(stored).lower()


def test_pickled_it_counts_on_with_the_same_deadline(monkeypatch):
    agent = create_agent(spender(), [add], limits=Limits(2, on_limit="stop"), name="clerk")
    agent.invoke("Go.", under(budget := Budget(max_steps=3, max_seconds=1000)))
    kept, now = pickle.dumps(budget), time.time
    state = agent.invoke("Go.", under(restored := pickle.loads(kept)))
    assert (state["stop_reason"], restored.by_agent["clerk"].steps) == ("budget", 3)

    monkeypatch.setattr(time, "time", lambda: now() + 1000)
    state = agent.invoke("Go.", under(pickle.loads(kept)))
    assert (state["stop_reason"], state["step_count"]) == ("budget", 0)


@pytest.fixture
def hang():
    """Blocks until the test is over."""
    over = threading.Event()
    yield over.wait
    over.set()


class Hangs(ScriptedModel):
    async def _agenerate(self, messages, *_, **__):
        self.inputs.append(messages)
        await asyncio.Event().wait()


def test_max_seconds_holds_against_a_model_that_hangs(run, hang):
    model = Hangs([lambda _: hang() and "Too late."])
    state = run(create_agent(model, [add]), "Go.", under(Budget(max_seconds=0.5)))
    assert state["stop_reason"] == "budget"
    assert len(model.inputs) == 1


def test_cancel_keeps_finished_results_and_the_thread_goes_on(run, hang):
    budget, added = Budget(), threading.Event()

    def quick() -> str:
        """Ends at once."""
        added.set()
        return "kept"

    def slow() -> str:
        """Is cancelled from another thread."""
        added.wait()
        threading.Timer(0.3, budget.cancel).start()
        return str(hang())

    model = ScriptedModel([[call("quick"), call("slow")], "Hello again."])
    agent = create_agent(model, [quick, slow], checkpointer=InMemorySaver())
    state = run(agent, "Go.", under(budget, thread_id="t"))
    assert (state["stop_reason"], len(model.inputs)) == ("cancelled", 1)
    assert results(state)[0].text == "kept"
    assert "unknown" in results(state)[1].text
    state = run(agent, "Hello?", under(Budget(), thread_id="t"))
    assert (final_answer(state), state["stop_reason"]) == ("Hello again.", "done")
    assert_valid(state["messages"])


def test_cancel_reaches_a_nested_agent_whose_model_hangs(run, hang):
    budget = Budget()
    worker = ScriptedModel([lambda _: budget.cancel() or (hang(5) and "Too late.")])
    boss = ScriptedModel([call("worker", task="Work.")])
    agent = create_agent(boss, [as_tool(create_agent(worker), name="worker")])
    state = run(agent, "Go.", under(budget))
    assert state["stop_reason"] == "cancelled"
    assert "(cancelled)" in results(state)[0].text


def test_on_limit_applies_but_nobody_is_asked(run):
    def agent(on_limit):
        limits = Limits(on_limit=on_limit)
        return create_agent(spender(), [add], limits=limits, checkpointer=InMemorySaver())

    assert run(agent("ask"), "Go.", under(Budget(1), thread_id="t"))["stop_reason"] == "budget"
    with pytest.raises(LimitReached, match="budget"):
        run(agent("raise"), "Go.", under(Budget(1), thread_id="t"))


def test_a_budget_key_of_the_users_own_is_left_alone(run):
    assert run(create_agent(ScriptedModel(["Hi."])), "Go.", under(0))["stop_reason"] == "done"


def test_a_bad_amount_is_refused():
    with pytest.raises(UsageError, match="max_steps is 0"):
        Budget(max_steps=0)


def test_a_workflow_with_a_thread_of_its_own_is_bound_too(run):
    flow = parent_of(create_agent(spender(), [add], name="worker"), checkpointer=InMemorySaver())

    def research() -> str:
        """Run the workflow."""
        return final_answer(flow.invoke(ask("Add."), {"configurable": {"thread_id": "own"}}))

    budget = Budget(max_steps=5)
    boss = create_agent(ScriptedModel([call("research"), "Done."]), [research], name="boss")
    assert run(boss, "Go.", under(budget))["stop_reason"] == "budget"
    assert {name: s.steps for name, s in budget.by_agent.items()} == {"boss": 1, "worker": 4}


def test_a_call_that_pauses_is_counted_once(run):
    child = create_agent(ScriptedModel([call("add", a=1, b=2), "3."]), [add], approve=["add"])
    model = ScriptedModel([call("maths", task="Add."), "It is 3."])
    boss = create_agent(model, [as_tool(child, name="maths")], checkpointer=InMemorySaver())
    config = under(budget := Budget(max_tool_calls=2), thread_id="t")
    run(boss, "Go.", config)
    state = run(boss, Command(resume={"decisions": [{"type": "approve"}]}), config)
    assert (state["stop_reason"], budget.spent.tool_calls) == ("done", 2)


def summarizing(model, *more):
    summary = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    return create_agent(spender(), [add], middleware=[*more, summary])


def test_after_cancel_a_hook_asks_no_model_and_one_that_redacts_still_runs(run):
    (budget := Budget()).cancel()
    summarizer = ScriptedModel(["In short."])
    thread = ["Hello.", ("ai", "Hi."), "I am me@shop.example"]
    state = run(summarizing(summarizer, PIIMiddleware("email")), thread, under(budget))
    assert (state["stop_reason"], summarizer.inputs) == ("cancelled", [])
    assert texts(state)[:3] == ["Hello.", "Hi.", "I am [REDACTED_EMAIL]"]


def test_the_deadline_holds_against_a_hooks_model(run, hang):
    agent = summarizing(Hangs([lambda _: hang() and "Too late."]))
    state = run(agent, ["Hello.", ("ai", "Hi."), "Go."], under(Budget(max_seconds=0.3)))
    assert (state["stop_reason"], texts(state)[:3]) == ("budget", ["Hello.", "Hi.", "Go."])


def test_the_deadline_holds_against_a_tool_that_is_another_kind_of_agent(run, hang):
    other = as_tool(prebuilt(Hangs([lambda _: hang() and "Too late."])), name="other")
    boss = create_agent(ScriptedModel([call("other", task="Think.")]), [other])
    state = run(boss, "Go.", under(Budget(max_seconds=0.5)))
    assert state["stop_reason"] == "budget"
    assert "outcome is unknown" in results(state)[0].text


def test_replies_that_middleware_drops_are_counted():
    @wrap_model_call
    def third_try(request, handler):
        return [handler(request) for _ in range(3)][-1]

    budget, limits = Budget(), Limits(max_total_tokens=250, on_limit="stop")
    agent = create_agent(spender(), [add], limits=limits, middleware=[third_try])
    state = agent.invoke("Go.", under(budget))
    assert (state["stop_reason"], state["step_count"]) == ("max_total_tokens", 1)
    assert budget.spent.total_tokens == 300
