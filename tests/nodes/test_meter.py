"""Every model that is called in a run counts once, in tokens and in money."""

import contextvars
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kit import THREAD, add, assert_valid, call, results, runaway
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from glassloop import (
    AgentNode,
    AgentState,
    Budget,
    GuardNode,
    LimitReached,
    Limits,
    ScriptedModel,
    ToolsNode,
    UsageError,
    as_tool,
    build_graph,
    create_agent,
    durable,
    final_answer,
    reliable,
    route_agent,
)
from glassloop.base.meter import Meter
from glassloop.base.tally import usage_in
from glassloop.base.usage import Usage


def used(read, written=0):
    return {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}


def costing(tokens, text="Fine."):
    return ScriptedModel([AIMessage(text, usage_metadata=used(tokens))], loop=True)


def caller(tool="add", tokens=0, kind=ScriptedModel, **fields):
    """A scripted model that calls the tool anew for as long as it is offered any."""

    def reply(sent):
        calls = [{"name": tool, "args": {"a": len(sent), "b": 1}, "id": f"c{len(sent)}"}]
        usage = used(tokens) if tokens else None
        if model.offered[-1]:
            return AIMessage("", tool_calls=calls, usage_metadata=usage)
        return AIMessage("The best so far.", usage_metadata=usage)

    model = kind([reply], loop=True, **fields)
    return model


class Named(ScriptedModel):
    """A scripted model that says it is a provider's."""

    provider: str = "openai"
    model: str = "gpt-4o"
    base_url: str | None = None

    def _get_ls_params(self, **_):
        return {"ls_provider": self.provider, "ls_model_name": self.model}


def given(**settings):
    return {"configurable": {"thread_id": "t", **settings}}


def stored_usage(saver):
    writes = [w[1:] for saved in saver.list(THREAD) for w in saved.pending_writes]
    return Usage.total(usage_in(writes))


def by_hand(model, tools, saver=None, limits=None):
    bound = reliable(model).bind_tools(tools)
    graph = StateGraph(AgentState)
    graph.add_node("agent", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolsNode(tools, limits=limits or Limits()))
    graph.add_edge(START, "agent")
    graph.add_conditional_edges("agent", lambda s: "tools" if s["messages"][-1].tool_calls else END)
    graph.add_edge("tools", "agent")
    return graph.compile(saver)


# Tokens


def in_a_node(side, **options):
    graph = build_graph(caller(), [add], **options)
    return graph.insert_after("agent", "critic", lambda _: side.invoke("Well?") and None)


def in_a_hook(side, **options):
    return build_graph(caller(), [add], pre_model_hook=lambda _: side.invoke("?") and {}, **options)


def in_middleware(side, **options):
    from langchain.agents.middleware import wrap_model_call

    @wrap_model_call
    def pick(request, handler):
        side.invoke("Which tools?")
        return handler(request)

    return build_graph(caller(), [add], middleware=[pick], **options)


def in_a_tool(side, **options):
    def ask(a: int, b: int) -> str:
        """Ask, and keep the tokens off the stream."""
        return side.invoke("?", {"callbacks": []}).text

    return build_graph(caller("ask"), [ask], **options)


def in_a_thread(side, **options):
    def ask(a: int, b: int, config: RunnableConfig) -> str:
        """Ask in a thread that has no context."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(side.invoke, "?", config).result().text

    return build_graph(caller("ask"), [ask], **options)


def in_another_graph(side, **options):
    graph = StateGraph(AgentState).add_node("ask", lambda _: reliable(side).invoke("?") and None)
    other = graph.add_edge(START, "ask").compile(InMemorySaver())

    def ask(a: int, b: int) -> str:
        """Ask in a graph that has a thread of its own."""
        other.invoke({"messages": []}, {"configurable": {"thread_id": "other"}})
        return "Asked."

    return build_graph(caller("ask"), [ask], **options)


def under_its_own_budget(side, **options):
    def ask(a: int, b: int) -> str:
        """Ask."""
        return reliable(side).invoke("?", {"configurable": {"budget": Budget()}}).text

    return build_graph(caller("ask"), [ask], **options)


PLACES = [in_a_node, in_a_hook, in_middleware, in_a_tool, in_a_thread]


@pytest.mark.parametrize("place", [*PLACES, in_another_graph, under_its_own_budget])
def test_a_second_model_counts_once_wherever_it_is_called(place):
    side, budget, saver = costing(1000), Budget(), InMemorySaver()
    agent = place(side, limits=Limits(max_total_tokens=2500, on_limit="stop")).compile(saver)
    assert agent.invoke("Go.", given(budget=budget))["stop_reason"] == "max_total_tokens"
    assert len(side.inputs) == 3
    assert 3000 < budget.spent.total_tokens < 3500  # with the agent's own, which are estimated
    assert stored_usage(saver).total_tokens == budget.spent.total_tokens


def test_a_nested_agent_counts_toward_the_budget_and_not_its_callers_limits(run):
    worker = as_tool(create_agent(costing(1000)), name="worker", description="Works.")
    boss = ScriptedModel([call("worker", task="Work."), "Done."])
    agent, budget = create_agent(boss, [worker], limits=Limits(max_total_tokens=500)), Budget()
    assert run(agent, "Go.", given(budget=budget))["stop_reason"] == "done"
    assert budget.by_agent["worker"].total_tokens == 1000


class Relay(ScriptedModel):
    """A chat model of a user's own that asks another, and hands its reply on."""

    inner: ScriptedModel

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.inner.invoke(messages))])


def test_a_model_that_hands_on_the_reply_of_another_counts_once(run):
    budget = Budget()
    run(create_agent(Relay([], inner=costing(100))), "Go.", given(budget=budget))
    assert budget.spent.total_tokens == 100


def test_calls_of_the_same_size_side_by_side_each_count(run):
    side, budget = costing(100), Budget()
    agent = create_agent(costing(1), pre_model_hook=lambda _: side.batch(["?"] * 3) and {})
    run(agent, "Go.", given(budget=budget))
    assert budget.spent.total_tokens == 301


def test_a_call_that_is_made_while_a_stream_is_read_is_no_part_of_that(run):
    writer, judge, budget = costing(100, "Two words."), costing(100), Budget()

    def judged(_):
        chunks = writer.stream("?")
        next(chunks), judge.invoke("?"), list(chunks)

    run(create_agent(costing(1), pre_model_hook=judged), "Go.", given(budget=budget))
    assert budget.spent.total_tokens == 201


def test_what_parallel_tools_spend_outlasts_a_pause():
    side, spent = costing(100), []

    def ask(pause: bool) -> str:
        """Ask."""
        return side.invoke(interrupt("May I?") if pause else "?").text

    model = ScriptedModel([[call("ask", pause=False), call("ask", pause=True)], "Done."])
    limits = Limits(stop_when=lambda _, so_far: spent.append(so_far.total_tokens))
    agent = create_agent(model, [ask], limits=limits, checkpointer=InMemorySaver())
    agent.invoke("Go.", THREAD)
    agent.invoke(Command(resume="Yes."), THREAD)
    assert spent == [0, 200]


@pytest.mark.parametrize("place", ["tool", "node"])
def test_what_a_task_spent_before_it_paused_counts_once(run, place):
    side, spent, saver = costing(100), [], InMemorySaver()

    def ask() -> str:
        """Ask a model, and then a person twice."""
        return side.invoke("?").text + interrupt("May I?") + interrupt("Really?")

    model = ScriptedModel([call("ask") if place == "tool" else call("add", a=1, b=1), "Done."])
    limits = Limits(stop_when=lambda _, so_far: spent.append(so_far.total_tokens))
    graph = build_graph(model, [ask, add], limits=limits)
    if place == "node":
        graph.insert_after("tools", "critic", lambda _: ask() and None)
    agent = graph.compile(saver)
    for input in ("Go.", Command(resume="Yes."), Command(resume="Yes.")):
        run(agent, input, THREAD)
    assert (spent, len(side.inputs), stored_usage(saver).total_tokens) == ([0, 300], 3, 300)


def test_what_a_task_spent_before_it_failed_counts_in_its_own_turn_only(run):
    side, spent, saver = costing(100), [], InMemorySaver()
    limits = Limits(stop_when=lambda _, so_far: spent.append(so_far.total_tokens))

    def check(_):
        side.invoke("?")
        if len(side.inputs) % 2:
            raise OSError("No luck.")

    model = ScriptedModel(["Done."], loop=True)
    agent = create_agent(model, limits=limits, pre_model_hook=check, checkpointer=saver)
    for again in (None, "Another question."):
        with pytest.raises(OSError, match="No luck"):
            run(agent, "Go.", THREAD)
        run(agent, again, THREAD)
    assert spent == [200, 100]


def test_a_model_in_a_tool_counts_on_a_plain_graph():
    side = costing(1000)

    def ask(a: int, b: int) -> str:
        """Ask."""
        return side.invoke("?").text

    limits = Limits(max_total_tokens=2500, on_limit="stop")
    agent = AgentNode(caller("ask", tokens=1), [ask], limits=limits)
    graph = StateGraph(AgentState).add_node("agent", agent).add_node("tools", ToolsNode([ask]))
    graph.add_node("guard", GuardNode(agent)).add_edge(START, "agent").add_edge("tools", "agent")
    graph.add_conditional_edges("agent", route_agent)
    assert graph.compile().invoke({"messages": ["Go."]})["stop_reason"] == "max_total_tokens"
    assert len(side.inputs) == 3


def test_a_loop_of_your_own_that_passes_no_agent_is_held_to_the_tokens():
    side = costing(1000)
    graph = build_graph(ScriptedModel(["Draft."]), limits=Limits(max_total_tokens=2500))
    graph.insert_after("agent", "polish", lambda _: side.invoke("?") and Command(goto="polish"))
    assert graph.compile().invoke("Go.")["stop_reason"] == "max_total_tokens"
    assert len(side.inputs) == 3


def test_tokens_are_estimated_under_a_cap_and_only_there():
    capped, free, saver = Budget(max_total_tokens=300), Budget(max_steps=2), InMemorySaver()
    agent = create_agent(runaway(), [add], checkpointer=saver)
    assert agent.invoke("Go.", given(budget=capped))["stop_reason"] == "budget"
    assert capped.spent.is_estimate
    assert stored_usage(saver).is_estimate
    agent.invoke("Go.", given(budget=free))
    assert (free.spent.total_tokens, free.spent.is_estimate) == (0, False)


def test_a_node_that_is_denied_its_model_ends_the_turn_in_the_usual_way(run):
    critic = reliable(costing(1))
    graph = build_graph(caller(tokens=100), [add], limits=Limits(max_total_tokens=150))
    graph.insert_after("agent", "critic", lambda _: critic.invoke("Well?") and None)
    result = run(graph.compile(), "Go.")
    assert result["stop_reason"] == "max_total_tokens"
    assert final_answer(result).startswith("I stopped")
    assert_valid(result["messages"])


# Money


def test_a_listed_price_ends_the_turn_at_its_cost(run):
    model, budget = caller(tokens=100_000, kind=Named), Budget()  # $0.25 a call
    agent = create_agent(model, [add], limits=Limits(max_cost=0.6, on_limit="stop"))
    result = run(agent, "Go.", given(budget=budget))
    assert (result["stop_reason"], result["step_count"]) == ("max_cost", 3)
    assert budget.spent.cost == pytest.approx(0.75)


def test_a_price_of_your_own_comes_before_the_list():
    model, budget = reliable(caller(tokens=1_000_000, kind=Named), price=(1, 5)), Budget(max_cost=2)
    agent = create_agent(model, [add], limits=Limits(on_limit="stop"))
    assert agent.invoke("Go.", given(budget=budget))["stop_reason"] == "budget"
    assert budget.spent.cost == 2


def test_cached_tokens_cost_less():
    usage = used(1_000_000) | {"input_token_details": {"cache_read": 1_000_000}}
    model, budget = Named([AIMessage("Hi.", usage_metadata=usage)]), Budget()
    create_agent(model).invoke("Hi.", given(budget=budget))
    assert budget.spent.cost == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("name", "address", "is_free"),
    [
        ("qwen3", None, True),
        ("qwen3", "http://192.168.1.9:11434", True),
        ("house-blend:120b-cloud", None, False),
        ("house-blend", "https://ollama.com", False),
        ("house-blend", "https://gateway.example.com/ollama", False),
    ],
)
def test_only_a_model_that_ollama_runs_locally_is_free(name, address, is_free):
    model = caller(tokens=10**6, kind=Named, provider="ollama", model=name, base_url=address)
    agent = create_agent(model, [add], limits=Limits(max_steps=2, max_cost=0.01))
    if is_free:
        assert agent.invoke("Go.")["stop_reason"] == "max_steps"
    else:
        with pytest.raises(UsageError, match=rf"{name}.*price=\(input, output\)"):
            agent.invoke("Go.")
        assert not model.inputs


def test_a_model_with_no_price_that_is_met_later_ends_the_turn_by_name():
    side = Named([AIMessage("Hm.", usage_metadata=used(5))], model="house-blend")
    graph = build_graph(caller(tokens=10, kind=Named), [add], limits=Limits(max_cost=5))
    graph.insert_after("agent", "critic", lambda _: side.invoke("Well?") and None)
    result = graph.compile().invoke("Go.")
    assert result["stop_reason"] == "max_cost"
    assert "house-blend" in final_answer(result)


def test_a_reader_finds_the_cost_of_a_run_that_did_not_need_it():
    saver = InMemorySaver()
    model = Named([AIMessage("Hi.", usage_metadata=used(100_000))])
    create_agent(model, checkpointer=saver).invoke("Hi.", THREAD)
    assert stored_usage(saver).cost == pytest.approx(0.25)


def test_the_price_list_is_not_loaded_without_need():
    program = (
        "import sys; sys.path[:0] = sys.argv[1:]; from test_meter import *\n"
        "create_agent(caller(tokens=9, kind=Named), [add], limits=Limits(2)).invoke('Go.')\n"
        "assert 'genai_prices' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", program, *map(str, Path(__file__).parents[:2])], check=True
    )


@pytest.mark.parametrize("amount", [0, -1, "1", True, float("nan")])
def test_a_cap_on_cost_is_dollars_above_zero(amount):
    for kind in (Limits, Budget):
        with pytest.raises(UsageError, match="Give dollars above 0"):
            kind(max_cost=amount)


# Limits for one run


def test_one_agent_serves_several_plans(run):
    agent = create_agent(runaway(), [add], limits=Limits(max_steps=3))
    plans = [Limits(max_steps=1), Limits(max_steps=5), None]
    assert [run(agent, "Go.", given(limits=plan))["step_count"] for plan in plans] == [1, 5, 3]


def test_limits_in_the_config_are_the_outermost_agents_unless_they_name_another():
    def steps(limits):
        inner, budget = create_agent(runaway(), [add], limits=Limits(4), name="worker"), Budget()
        boss = ScriptedModel([call("worker", task="Work."), "Done."])
        agent = create_agent(boss, [as_tool(inner, description="Works.")], name="boss")
        agent.invoke("Go.", given(limits=limits, budget=budget))
        return {name: spent.steps for name, spent in budget.by_agent.items()}

    assert steps(Limits(max_steps=1)) == {"boss": 1, "worker": 4}
    assert steps({"worker": Limits(max_steps=2)}) == {"boss": 2, "worker": 2}


@pytest.mark.parametrize("wrap", [durable, lambda graph: graph], ids=["durable", "plain"])
def test_a_workflow_passes_its_limits_on_to_the_agent_in_it(wrap):
    graph = StateGraph(AgentState).add_node("inner", create_agent(runaway(), [add]))
    workflow = wrap(graph.add_edge(START, "inner").compile())
    assert workflow.invoke({"messages": ["Go."]}, given(limits=Limits(2)))["step_count"] == 2


def test_a_resume_keeps_the_amounts_of_its_turn_and_the_next_turn_does_not():
    model, saver = runaway(), InMemorySaver()
    agent = create_agent(model, [add], limits=Limits(max_steps=7), checkpointer=saver)
    paused = agent.invoke("Go.", given(limits=Limits(max_steps=2, on_limit="ask")))
    assert paused["__interrupt__"][0].value["step_count"] == 2
    assert agent.invoke(Command(resume=True), THREAD)["__interrupt__"][0].value["step_count"] == 4
    assert agent.invoke(Command(resume=False), THREAD)["stop_reason"] == "max_steps"
    assert agent.invoke("Again.", THREAD)["step_count"] == 7


def test_limits_in_the_config_bind_an_agent_that_was_built_with_none():
    agent = create_agent(runaway(), [add], limits=None)
    result = agent.invoke("Go.", given(limits=Limits(max_tool_calls=2)))
    assert result["stop_reason"] == "max_tool_calls"
    assert [r.status for r in results(result)] == ["success", "success", "error"]


@pytest.mark.filterwarnings("ignore:The dict in config")
@pytest.mark.parametrize("sent", [{"max_steps": 9}, {"agent": {"max_steps": 9}}, 9, "x", None, {}])
def test_nothing_that_json_can_say_raises_a_limit(sent):
    agent = create_agent(runaway(), [add], limits=Limits(max_steps=3))
    assert agent.invoke("Go.", given(limits=sent))["step_count"] == 3
    planned = agent.with_config(configurable={"limits": Limits(max_steps=2)})
    assert planned.invoke("Go.", given(limits=sent))["step_count"] == 2


def with_a_worker(*steps, **options):
    worker = as_tool(create_agent(runaway(), [add], limits=Limits(4)), name="worker")
    boss = ScriptedModel([*steps, call("worker", task="Work."), "Done."])
    return create_agent(boss, [add, worker], name="boss", **options)


def test_json_takes_neither_a_workers_limits_nor_the_budget_away():
    budget = Budget()
    agent = with_a_worker().with_config(configurable={"limits": {"worker": Limits(2)}})
    agent.with_config(configurable={"budget": budget}).invoke("Go.", given(limits="x", budget=None))
    assert budget.by_agent["worker"].steps == 2


@pytest.mark.parametrize(
    "sent", [{"glassloop_price": [0, 0]}, {"glassloop_passes_on": True}, {"lc_agent_name": "x"}]
)
def test_no_metadata_that_json_can_say_raises_a_limit(sent):
    side, limits = caller(tokens=100_000, kind=Named), Limits(max_cost=0.6, on_limit="stop")
    agent = create_agent(side, [add]).with_config(configurable={"limits": {"agent": limits}})
    result = agent.invoke("Go.", {"metadata": sent})
    assert (result["stop_reason"], result["step_count"]) == ("max_cost", 3)


def test_no_input_raises_a_limit():
    agent = create_agent(runaway(), [add], limits=Limits(2), state_schema=AgentState)
    assert (
        agent.invoke({"messages": "Go.", "_turn": {"granted": {"max_steps": 5}}})["step_count"] == 2
    )


@pytest.mark.parametrize(
    ("name", "advice"), [("wroker", "mean 'worker'"), ("guard", "name='guard'")]
)
def test_limits_for_a_name_that_no_agent_has_are_refused_at_once(name, advice):
    budget = Budget()
    with pytest.raises(UsageError, match=advice):
        with_a_worker().invoke("Go.", given(limits={name: Limits(2)}, budget=budget))
    assert not budget.spent.steps


@pytest.mark.parametrize("wrap", [durable, lambda graph: graph], ids=["durable", "plain"])
def test_an_agent_with_no_name_goes_by_its_nodes(wrap):
    graph = StateGraph(AgentState).add_node("first", create_agent(costing(1)))
    graph.add_node("second", create_agent(runaway(), [add])).add_edge("first", "second")
    workflow = wrap(graph.add_edge(START, "first").compile())
    result = workflow.invoke({"messages": ["Go."]}, given(limits={"second": Limits(2)}))
    assert result["step_count"] == 2


def test_a_resume_keeps_the_settings_beside_the_amounts(run):
    def poll() -> str:
        """Wait for news."""
        has_ended.wait(60)

    has_ended, model = threading.Event(), ScriptedModel([*[call("poll")] * 3, "No news."])
    agent = create_agent(model, [poll], checkpointer=InMemorySaver())
    limits = Limits(
        max_steps=3,
        max_repeats=2,
        repeatable=["poll"],
        tool_timeout={"poll": 0.01},
        wrap_up_prompt="Sum up.",
    )
    config = {"configurable": {**THREAD["configurable"], "limits": limits}}
    run(agent, "Go.", config, interrupt_before=["tools"])
    state = run(agent, None, THREAD)
    has_ended.set()
    assert "timed out" in state["messages"][2].text
    assert (state["stop_reason"], model.inputs[-1][-1].text) == ("max_steps", "Sum up.")


def test_a_resume_keeps_the_limits_of_an_agent_that_has_yet_to_start():
    budget = Budget()
    agent = with_a_worker(call("add", a=1, b=1), approve=["add"], checkpointer=InMemorySaver())
    agent.invoke("Go.", given(limits={"worker": Limits(2)}))
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), given(budget=budget))
    assert budget.by_agent["worker"].steps == 2


def test_a_resumed_workflow_keeps_the_limits_for_the_agent_in_it():
    graph = StateGraph(AgentState).add_node("inner", create_agent(runaway(), [add]))
    graph.add_edge(START, "inner")
    workflow = durable(graph.compile(InMemorySaver(), interrupt_before=["inner"]))
    workflow.invoke("Go.", given(limits=Limits(2)))
    assert workflow.invoke(None, THREAD)["step_count"] == 2


def test_a_dict_in_place_of_limits_is_not_passed_over_in_silence():
    with pytest.warns(UserWarning, match=r"Pass Limits\("):
        create_agent(costing(1)).invoke("Go.", given(limits={"max_steps": 1}))


# Time


@pytest.fixture
def hang():
    released = threading.Event()
    yield lambda *_: released.wait(30) and "Too late."
    released.set()


def test_max_seconds_cuts_short_a_bare_model_in_a_node_of_your_own(run, hang):
    critic, clerk = ScriptedModel([hang]), ScriptedModel(["Filed."])
    graph = build_graph(ScriptedModel(["Draft."]), limits=Limits(max_seconds=1))
    graph.insert_after("agent", "critic", lambda _: {"messages": [critic.invoke("Well?")]})
    graph.insert_after("guard", "clerk", lambda _: {"messages": [clerk.invoke("File it.")]})
    result = run(graph.compile(), "Go.")
    assert result["stop_reason"] == "max_seconds"
    notice, last = result["messages"][-2:]
    assert ("(max_seconds)" in notice.text, last.text) == (True, "Filed.")


def test_a_node_that_asks_no_model_runs_to_its_end_and_may_pause(run):
    budget = Budget()

    def sign(state):
        name = interrupt("Who?")
        budget.cancel()
        time.sleep(0.6)  # longer than a model's call would be waited for
        return {"messages": [AIMessage(f"Signed, {name}.")]}

    graph = build_graph(ScriptedModel(["Draft."])).insert_after("agent", "sign", sign)
    agent = graph.compile(InMemorySaver())
    assert run(agent, "Go.", given(budget=budget))["__interrupt__"]
    result = run(agent, Command(resume="me"), given(budget=budget))
    assert "Signed, me." in [message.text for message in result["messages"]]


def test_max_seconds_cuts_a_hung_tool_short_and_the_turn_wraps_up(run, hang):
    def wait() -> str:
        """Wait."""
        return hang()

    model = ScriptedModel([call("wait"), "No news."])
    result = run(create_agent(model, [wait], limits=Limits(max_seconds=1)), "Go.")
    assert (result["stop_reason"], final_answer(result)) == ("max_seconds", "No news.")
    assert "time limit" in results(result)[0].text


def test_max_seconds_cuts_a_hung_model_short_and_its_wrap_up_too(hang):
    agent = create_agent(ScriptedModel([hang], loop=True), limits=Limits(max_seconds=0.5))
    result = agent.invoke("Go.")
    assert result["stop_reason"] == "max_seconds"
    assert "time limit" in result["messages"][-1].response_metadata["wrap_up_failed"]


def test_work_that_a_finished_tool_has_queued_may_outlast_max_seconds(monkeypatch):
    contexts = []

    def later() -> str:
        """Queue a job."""
        contexts.append(contextvars.copy_context())
        return "Queued."

    model = ScriptedModel([call("later"), "Done."])
    create_agent(model, [later], limits=Limits(max_seconds=600)).invoke("Go.")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 601)
    assert contexts[0].run(costing(1).invoke, "?").text == "Fine."


def test_on_limit_applies_to_a_model_that_was_cut_short(hang):
    agent = create_agent(ScriptedModel([hang]), limits=Limits(max_seconds=0.3, on_limit="raise"))
    with pytest.raises(LimitReached, match="max_seconds"):
        agent.invoke("Go.")


def test_cancel_ends_a_stored_run_and_the_agent_inside_it(run, hang):
    meters = []
    inner = create_agent(ScriptedModel([lambda _: meters[0].cancel() or hang()]))
    boss = ScriptedModel([lambda _: meters.append(Meter.of()) or call("inner", task="Go."), "Hi."])
    tool = as_tool(inner, name="inner", description="Works.")
    agent = create_agent(boss, [tool], checkpointer=InMemorySaver())
    assert run(agent, "Go.", THREAD)["stop_reason"] == "cancelled"
    assert run(agent, "Hello.", THREAD)["stop_reason"] == "done"


def test_a_reply_that_is_cut_short_is_kept_and_passes_the_hooks(hang):
    class Halting(ScriptedModel):
        def _stream(self, *_, **__):
            yield ChatGenerationChunk(message=AIMessageChunk("It is 42 and"))
            budget.cancel()
            hang()

    budget = Budget(max_total_tokens=1000)
    agent = create_agent(Halting([]), post_model_hook=redact)
    *_, (_, result) = agent.stream("Go.", given(budget=budget), stream_mode=["messages", "values"])
    assert (result["stop_reason"], final_answer(result)) == ("cancelled", "It is ## and")
    assert budget.spent.is_estimate  # though the model still hangs


# The wrap-up


def test_a_turn_that_is_stopped_before_its_first_step_asks_no_model():
    model = costing(1)
    result = create_agent(model, limits=Limits(stop_when=lambda *_: "no_credit")).invoke("Go.")
    assert result["stop_reason"] == "no_credit"
    assert not model.inputs


def redact(state):
    reply = state["messages"][-1]
    return {"messages": [reply.model_copy(update={"content": reply.text.replace("42", "##")})]}


def test_the_wrap_up_passes_the_nodes_after_the_agent_and_then_those_after_the_guard(run):
    graph = build_graph(runaway("It is 42."), [add], limits=Limits(1), post_model_hook=redact)
    seen = []
    graph.insert_after("guard", "notify", lambda state: seen.append(state["messages"][-1].text))
    result = run(graph.compile(), "Go.")
    assert (result["stop_reason"], final_answer(result)) == ("max_steps", "It is ##.")
    assert seen == ["It is ##."]


@pytest.mark.parametrize("limit", range(5, 13))
def test_the_recursion_limit_leaves_room_to_check_the_wrap_up(limit):
    agent = create_agent(runaway("It is 42."), [add], post_model_hook=redact)
    result = agent.invoke("Go.", {"recursion_limit": limit})
    assert (result["stop_reason"], final_answer(result)) == ("recursion_limit", "It is ##.")


def test_a_wrap_up_that_its_guardrail_could_not_check_is_not_the_answer():
    judge = reliable(costing(1))
    agent = create_agent(
        caller(tokens=100),
        [add],
        limits=Limits(max_steps=1, max_total_tokens=150),
        post_model_hook=lambda _: judge.invoke("Is it safe?") and None,
    )
    assert final_answer(agent.invoke("Go.")).startswith("I stopped")


# An agent node of one's own


@pytest.mark.parametrize(
    ("limits", "reason", "requests"),
    [
        (Limits(max_total_tokens=250_000), "max_total_tokens", 3),
        (Limits(max_cost=0.5), "max_cost", 2),
        (Limits(max_tool_calls=2), "max_tool_calls", 3),
        (Limits(max_steps=4), "max_steps", 4),
    ],
)
def test_limits_in_the_config_hold_on_a_durable_graph_in_each_turn(run, limits, reason, requests):
    model = caller(tokens=100_000, kind=Named)
    agent = durable(by_hand(model, [add], InMemorySaver()))
    for turn in (1, 2):
        result = run(agent, "Go.", given(limits=limits))
        assert reason in result["messages"][-1].text
        assert "_turn" not in result
        assert len(model.inputs) == turn * requests
    assert_valid(result["messages"])


@pytest.mark.parametrize(
    ("limits", "reason", "requests"),
    [
        (Limits(max_steps=3), "max_steps", 3),
        (Limits(), "max_steps", 25),
        (Limits(max_steps=None, max_total_tokens=2700), "max_total_tokens", 27),
    ],
)
def test_the_limits_of_its_first_tools_node_hold_on_a_durable_graph(limits, reason, requests):
    model = caller(tokens=100)
    graph = by_hand(model, [add], limits=limits).builder
    graph.compiled = False
    agent = durable(graph.add_node("more", ToolsNode([], limits=Limits(9))).compile())
    assert reason in agent.invoke("Go.")["messages"][-1].text
    assert len(model.inputs) == requests


def test_a_durable_graph_counts_on_after_a_pause():
    def ask(a: int, b: int) -> str:
        """Ask."""
        return interrupt("May I?") if a == 3 else "Yes."

    model = caller("ask", tokens=100)
    agent = durable(by_hand(model, [ask], InMemorySaver()))
    assert agent.invoke("Go.", given(limits=Limits(max_total_tokens=300)))["__interrupt__"]
    assert "max_total_tokens" in agent.invoke(Command(resume="Yes."), THREAD)["messages"][-1].text
    assert len(model.inputs) == 3


def test_max_seconds_holds_on_a_durable_graph(hang):
    agent = durable(by_hand(ScriptedModel([hang]), [add]))
    result = agent.invoke("Go.", given(limits=Limits(max_seconds=0.3)))
    assert "max_seconds" in result["messages"][-1].text


@pytest.mark.parametrize("wrap", [durable, lambda graph: graph], ids=["durable", "plain"])
def test_a_budget_binds_an_agent_node_of_your_own(run, wrap):
    budget, agent = Budget(max_total_tokens=250), wrap(by_hand(caller(tokens=100), [add]))
    result = run(agent, {"messages": ["Go."]}, given(budget=budget))
    assert "(budget)" in result["messages"][-1].text
    assert (budget.spent.total_tokens, budget.spent.steps) == (300, 3)


def test_a_budget_binds_a_model_outside_any_graph():
    model, config = reliable(costing(100)), given(budget=Budget(max_total_tokens=150))
    assert [model.invoke("?", config).text for _ in range(2)] == ["Fine.", "Fine."]
    with pytest.raises(LimitReached, match="budget"):
        model.invoke("?", config)


def test_limits_that_a_graph_cannot_keep_are_not_passed_over_in_silence():
    model = caller(tokens=100)
    with pytest.raises(UsageError, match=r"durable\(graph\)"):
        by_hand(model, [add]).invoke(
            {"messages": ["Go."]}, given(limits=Limits(2)) | {"recursion_limit": 9}
        )
    assert not model.inputs
    model = ScriptedModel([call("add", a=1, b=1), "Done."])
    with pytest.warns(UserWarning, match=r"max_total_tokens.*durable\(graph\)"):
        by_hand(model, [add], limits=Limits(max_total_tokens=9)).invoke({"messages": ["Go."]})


def test_the_amounts_of_a_budget_can_be_read_and_raised():
    agent, budget = create_agent(runaway(), [add], limits=Limits(on_limit="stop")), Budget(2)
    agent.invoke("Go.", given(budget=budget))
    budget.max_steps += 3
    assert agent.invoke("Go.", given(budget=budget))["step_count"] == 3
    assert repr(budget) == "Budget(max_steps=5)"
