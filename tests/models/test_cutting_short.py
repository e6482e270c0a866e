"""A model call under a `Budget` that is spent or cancelled. The models are scripted."""

import asyncio
import threading

import pytest
from kit import THREAD, add, call, runaway
from langchain.agents import create_agent as langchain_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from model_kit import text_of

from glassloop import Budget, LimitReached, ScriptedModel, UsageError, create_agent, reliable

USAGE = {"input_tokens": 1_000_000, "output_tokens": 500_000, "total_tokens": 1_500_000}
SCHEMA = {"title": "Anything", "type": "object"}


def under(budget):
    return {"configurable": {**THREAD["configurable"], "budget": budget}}


@pytest.fixture
def stalled():
    """A model that cancels its `budget` after two words and half a call, and then hangs."""

    class Stalled(ScriptedModel):
        def _stream(self, *_, **__):
            half = {"name": "add", "args": '{"a": 1, "b": 2', "id": "1", "index": 0}
            try:
                for text in ("<think>Hm.</think>", "So ", "far"):
                    yield ChatGenerationChunk(message=AIMessageChunk(text))
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[half]))
                self.budget.cancel()
                self.goes_on.wait(30)
                for _ in range(50):
                    self.late.append(" late")
                    yield ChatGenerationChunk(message=AIMessageChunk(" late"))
            finally:
                self.is_closed.set()

    Stalled.budget, Stalled.late = Budget(max_total_tokens=10_000), []
    Stalled.goes_on, Stalled.is_closed = threading.Event(), threading.Event()
    yield Stalled([])
    Stalled.goes_on.set()


def replies_in(stream):
    return [message for message, _ in stream if isinstance(message, AIMessage)]


def test_the_words_that_were_shown_stay_and_the_stream_is_closed(stalled):
    agent = create_agent(stalled, [add], checkpointer=InMemorySaver())
    shown = replies_in(agent.stream("Go.", under(stalled.budget), stream_mode="messages"))
    state = agent.get_state(THREAD).values
    reply = state["messages"][1]
    assert (reply.text, reply.tool_calls, state["stop_reason"]) == ("So far", [], "cancelled")
    assert reply.response_metadata["cut_short"]
    assert text_of(shown).count("So far") == 1
    assert (tokens := stalled.budget.spent.total_tokens)
    stalled.goes_on.set()
    assert stalled.is_closed.wait(30)
    assert (len(stalled.late), stalled.budget.spent.total_tokens) == (1, tokens)


async def test_so_do_those_of_an_async_run(stalled):
    agent = create_agent(stalled, [add], checkpointer=InMemorySaver())
    async for _ in agent.astream("Go.", under(stalled.budget), stream_mode="messages"):
        pass
    stalled.goes_on.set()
    assert (await agent.aget_state(THREAD)).values["messages"][1].text == "So far"


def test_middleware_sees_a_reply_that_was_cut_short(stalled):
    @wrap_model_call
    def redact(request, ask):
        return ask(request).result[0].model_copy(update={"content": "[redacted]"})

    agent = create_agent(stalled, [add], middleware=[redact], checkpointer=InMemorySaver())
    list(agent.stream("Go.", under(stalled.budget), stream_mode="messages"))
    assert agent.get_state(THREAD).values["messages"][1].text == "[redacted]"


def test_the_chunks_of_a_cut_reply_have_no_half_call(stalled):
    first, *rest = reliable(stalled).bind_tools([add]).stream("Go.", under(stalled.budget))
    whole = first + rest
    assert (whole.text, whole.tool_call_chunks) == ("So far", [])
    assert whole.response_metadata["cut_short"]


def test_half_of_what_nobody_reads_is_no_reply(stalled):
    """Such as a summary, which would take the place of the thread."""
    with pytest.raises(LimitReached, match="cancelled"):
        list(reliable(stalled).stream("Go.", {**under(stalled.budget), "tags": ["nostream"]}))


def test_a_wait_for_a_busy_server_is_cut_short(monkeypatch):
    budget = Budget()

    async def sleep(self, seconds):
        budget.cancel()
        await asyncio.sleep(600)

    monkeypatch.setattr("glassloop.base.io.Io.sleep", sleep)
    model = reliable(ScriptedModel([ConnectionError("dropped")]))
    with pytest.raises(LimitReached, match="cancelled"):
        asyncio.run(model.ainvoke("Go.", under(budget)))


@pytest.mark.parametrize("reason", ["cancelled", "budget"])
def test_under_a_budget_that_is_over_nothing_is_asked(reason):
    scripted, budget = ScriptedModel([call("add", a=1, b=2)]), Budget(max_steps=1)
    model, config = reliable(scripted), under(budget)
    assert model.bind_tools([add]).invoke("Go.", config).tool_calls
    if reason == "cancelled":
        budget.cancel()
    notice = model.bind_tools([add]).invoke("Go.", config)
    assert (reason in notice.text, notice.tool_calls) == (True, [])
    for asked in (model, model.with_structured_output(SCHEMA)):
        with pytest.raises(LimitReached, match=reason):
            asked.invoke("Go.", config)
    assert len(scripted.inputs) == 1


def test_a_budget_ends_the_loop_of_langchains_agent():
    model = runaway()
    agent = langchain_agent(reliable(model), [add])
    last = agent.invoke({"messages": "Go."}, under(Budget(max_steps=3)))["messages"][-1]
    assert (len(model.inputs), "budget" in last.text) == (3, True)


def test_each_fallback_is_counted_at_its_own_price():
    dear = reliable(ScriptedModel([KeyError()]), price=(100, 100))
    cheap = reliable(ScriptedModel([AIMessage("Fine.", usage_metadata=USAGE)]), price=(1, 2))
    budget = Budget(max_cost=50)
    create_agent(dear.with_fallbacks([cheap])).invoke("Go.", under(budget))
    assert budget.spent.cost == 2


def test_a_cap_on_cost_refuses_a_model_with_no_price():
    model = ScriptedModel([])
    for asked in (create_agent(model), reliable(model).bind_tools([add])):
        with pytest.raises(UsageError, match="price="):
            asked.invoke("Go.", under(Budget(max_cost=1)))


@pytest.mark.parametrize("price", [1, "ab", (1,), (1, -2), ("1", "2"), (float("nan"), 1)])
def test_a_price_is_two_amounts(price):
    with pytest.raises(UsageError, match=r"\(input, output\)"):
        reliable(ScriptedModel([]), price=price)


def test_generate_is_counted_once():
    model, budget = reliable(ScriptedModel([AIMessage("Fine.", usage_metadata=USAGE)])), Budget()

    def ask_aside(state):
        model.generate([state["messages"]])

    create_agent(ScriptedModel(["Done."]), pre_model_hook=ask_aside).invoke("Go.", under(budget))
    assert budget.spent.total_tokens == USAGE["total_tokens"]
