"""`reliable(model)` wherever a chat model serves. The models are scripted, or on imitations."""

import asyncio
import threading
from functools import reduce
from operator import add

import pytest
from fake_ollama import listed
from fake_providers import PROVIDERS, OpenAI, Reply, calls
from kit import THREAD, assert_valid, call
from langchain.agents import create_agent as langchain_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_ollama import ChatOllama
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from model_kit import PLUS, TOOLS, calls_of, ping, plus, text_of
from pydantic import BaseModel

from glassloop import ModelError, ScriptedModel, UsageError, create_agent, reliable
from glassloop.threads.reading import read_requests

SUM = ("plus", {"a": 1, "b": 2})
WRITTEN = f"<think>secret plan</think>Wait. <tool_call>{PLUS}</tool_call>"
pytestmark = pytest.mark.usefixtures("no_waits")


class Total(BaseModel):
    total: int


class Counter(BaseCallbackHandler):
    started = ended = 0

    def on_chat_model_start(self, *_, **__):
        self.started += 1

    def on_llm_end(self, *_, **__):
        self.ended += 1


async def gathered(chunks):
    return [chunk async for chunk in chunks]


WAYS = {
    "invoke": lambda model, *args: model.invoke(*args),
    "ainvoke": lambda model, *args: asyncio.run(model.ainvoke(*args)),
    "stream": lambda model, *args: reduce(add, model.stream(*args)),
    "astream": lambda model, *args: reduce(add, asyncio.run(gathered(model.astream(*args)))),
}


@pytest.fixture(params=WAYS)
def ask(request):
    return WAYS[request.param]


def one_node(model, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("mine", lambda state: {"messages": model.invoke(state["messages"])})
    return graph.add_edge(START, "mine").compile(**options)


def test_it_retries_corrects_and_reads_a_call_from_text(ask):
    model = ScriptedModel([ConnectionError("dropped"), "", WRITTEN])
    reply = ask(reliable(model).bind_tools(TOOLS), "Go.")
    assert (reply.text.strip(), calls_of(reply)) == ("Wait.", [SUM])
    assert [len(reply.response_metadata[key]) for key in ("retries", "corrections")] == [1, 1]


@pytest.mark.parametrize("streams", [True, False])
def test_callbacks_see_one_call_with_its_usage(ask, streams):
    usage = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}
    model = ScriptedModel([AIMessage("So it is.", usage_metadata=usage)])
    model.disable_streaming, counter = not streams, Counter()
    reply = ask(reliable(reliable(model)), "Go.", {"callbacks": [counter]})
    assert (reply.text, reply.usage_metadata) == ("So it is.", usage)
    assert (counter.started, counter.ended) == (1, 1)


def test_generate_is_one_call_too():
    counter, model = Counter(), reliable(ScriptedModel(["<think>Hm.</think>Yes."]))
    result = model.generate([[HumanMessage("Go.")]], callbacks=[counter])
    assert (result.generations[0][0].text, counter.started) == ("Yes.", 1)


@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_a_graph_streams_each_token_once(way):
    model = reliable(ScriptedModel(["<think>Hm.</think>It is three."]))
    graph = one_node(RunnableLambda(lambda messages: WAYS[way](model, messages)))
    chunks = graph.stream({"messages": "Go."}, stream_mode="messages")
    assert [chunk.text for chunk, _ in chunks if chunk.text] == ["It ", "is ", "three."]


def test_leaving_a_stream_closes_the_models():
    has_left, is_closed, written = threading.Event(), threading.Event(), []

    class Endless(ScriptedModel):
        def _stream(self, *args, **kwargs):
            try:
                for chunk in super()._stream(*args, **kwargs):
                    written.append(chunk)
                    yield chunk
                    has_left.wait(30)
            finally:
                is_closed.set()

    chunks = reliable(Endless(["word " * 50])).stream("Go.")
    assert next(chunks).text == "word "
    chunks.close()
    has_left.set()
    assert is_closed.wait(30)
    assert len(written) == 2


def test_a_call_that_cannot_be_parsed_is_asked_for_again(ask):
    broken = AIMessage("", invalid_tool_calls=[{"name": "plus", "args": "{a b", "id": "1"}])
    model = ScriptedModel([broken, call("plus", a=1, b=2)])
    reply = ask(reliable(model).bind_tools(TOOLS), "Go.")
    assert (calls_of(reply), reply.invalid_tool_calls) == ([SUM], [])


def test_no_call_is_sent_without_a_result():
    model = ScriptedModel(["Fine."])
    asked = AIMessage("", tool_calls=[{**call("plus"), "id": "1"}])
    reliable(model).invoke([("user", "Go."), asked, ("user", "Well?")])
    assert [message.type for message in model.inputs[0]] == ["human", "ai", "tool", "human"]
    assert_valid(model.inputs[0])


def test_functions_are_described_as_the_agent_describes_them(serve):
    def double(number: int) -> int:
        """Double a number.

        Args:
            number: The one to double.
        """

    server = serve("Fine.", "Fine.")
    reliable("m").bind_tools([double]).invoke("Go.")
    create_agent("m", [double]).invoke("Go.")
    assert server.chats[0]["tools"] == server.chats[1]["tools"]
    assert "The one to double." in str(server.chats[0]["tools"])
    with pytest.raises(UsageError, match="must be a list"):
        reliable("m").bind_tools(double)


@pytest.mark.parametrize("reply", [call("plus", a=1, b=2), WRITTEN, ""])
def test_with_tool_choice_none_the_reply_has_words_and_no_call(ask, reply):
    answer = ask(reliable(ScriptedModel([reply])).bind_tools(TOOLS, tool_choice="none"), "Go.")
    assert answer.text.strip()
    assert not answer.tool_calls


def test_tool_choice_none_asks_for_words_in_json_mode(serve):
    server = serve(listed(SUM), "It is three.", capabilities=["completion"])
    model, thread = reliable("m"), [HumanMessage("Go.")]
    thread.append(model.bind_tools(TOOLS).invoke(thread))
    answer = model.bind_tools(TOOLS, tool_choice="none").invoke([*thread, ("user", "Answer.")])
    assert (calls_of(thread[1]), answer.text, answer.tool_calls) == ([SUM], "It is three.", [])
    assert not server.chats[1].get("format")


WRAPPED = {
    "twice": lambda model: reliable(reliable(model)).bind_tools(TOOLS),
    "twice, bound between": lambda model: reliable(reliable(model).bind_tools(TOOLS)),
    "bound inside": lambda model: reliable(model.bind_tools(TOOLS)),
    "configured": lambda model: reliable(model).with_config(tags=["mine"]).bind_tools(TOOLS),
    "after a prompt": lambda model: (
        RunnableLambda(lambda text: {"q": text})
        | ChatPromptTemplate([("user", "{q}")])
        | reliable(model).bind_tools(TOOLS)
    ),
    "as a fallback": lambda model: (
        ScriptedModel([KeyError()]).with_fallbacks([reliable(model)]).bind_tools(TOOLS)
    ),
}


@pytest.mark.parametrize("wrap", WRAPPED.values(), ids=WRAPPED)
def test_wrappers_change_nothing(wrap):
    assert calls_of(wrap(ScriptedModel([WRITTEN])).invoke("Go.")) == [SUM]
    down = ScriptedModel([ConnectionError("dropped")], loop=True)
    with pytest.raises((ModelError, KeyError)):
        wrap(down).invoke("Go.")
    assert len(down.inputs) == 4


def test_a_parser_after_it_streams():
    chain = reliable(ScriptedModel(["<think>Hm.</think>It is three."])) | StrOutputParser()
    assert list(filter(None, chain.stream("Go."))) == ["It ", "is ", "three."]


@pytest.mark.parametrize(
    "wrap",
    [lambda m: m, lambda m: m.with_config(tags=["mine"]), lambda m: lambda state, runtime: m],
    ids=["bare", "in a binding", "from a function"],
)
def test_its_options_hold_in_an_agent(wrap):
    model, saver = (
        reliable(ScriptedModel([PLUS]), recover_calls=False, record=True),
        InMemorySaver(),
    )
    result = create_agent(wrap(model), TOOLS, checkpointer=saver).invoke("Go.", THREAD)
    assert result["messages"][-1].text == PLUS
    assert [len(request.calls) for [request] in read_requests(saver, "t").values()] == [1]


def test_middleware_sees_the_users_own_model():
    model, seen = ScriptedModel(["Fine."]), []
    spy = wrap_model_call(lambda request, ask: seen.append(request.model) or ask(request))
    create_agent(reliable(model), middleware=[spy]).invoke("Go.")
    assert seen[0] is model


def test_a_node_of_ones_own_is_recorded():
    saver = InMemorySaver()
    model = reliable(ScriptedModel(["", "Fine."]), record=True)
    one_node(model, checkpointer=saver).invoke({"messages": "Go."}, THREAD)
    [requests] = read_requests(saver, "t").values()
    calls = [call for request in requests for call in request.calls]
    assert [sent.messages[0].text for sent in calls] == ["Go.", "Go."]
    assert reliable(ScriptedModel(["Fine."]), record=True).invoke("Go.").text == "Fine."


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_an_invalid_structured_result_is_asked_for_again(way):
    model = ScriptedModel([call("Total", total="five"), "Five.", call("Total", total=5)])
    assert WAYS[way](reliable(model).with_structured_output(Total), "Go.") == Total(total=5)
    assert_valid(model.inputs[-1])


def test_a_structured_result_that_never_comes_is_an_error():
    model = reliable(ScriptedModel([call("Total", total="five")], loop=True))
    with pytest.raises(OutputParserException, match="total"):
        model.with_structured_output(Total).invoke("Go.")
    both = model.with_structured_output(Total, include_raw=True).invoke("Go.")
    assert (both["parsed"], type(both["parsing_error"])) == (None, OutputParserException)
    assert calls_of(both["raw"]) == [("Total", {"total": "five"})]


@pytest.mark.parametrize(
    "schema",
    [Total.model_json_schema(), {"name": "Total", "parameters": Total.model_json_schema()}],
)
def test_a_model_is_held_to_a_schema_natively_where_it_can_be(serve, schema):
    server = serve('{"total": 5}')
    assert reliable("m").with_structured_output(schema).invoke("Go.") == {"total": 5}
    assert "total" in server.chats[0]["format"]["properties"]


def test_it_serves_langchains_agent():
    model = ScriptedModel([ConnectionError("dropped"), WRITTEN, call("Total", total=3)])
    agent = langchain_agent(reliable(model), [plus], response_format=Total)
    result = agent.invoke({"messages": "Go."})
    assert (result["messages"][2].text, result["structured_response"]) == ("3", Total(total=3))


def test_it_serves_the_summarizer_with_its_models_profile():
    scripted = ScriptedModel(["<think>Hm.</think>The gist."], profile={"max_input_tokens": 40})
    model = reliable(scripted.with_config(tags=["mine"]))
    assert isinstance(model, BaseChatModel)
    summarizer = SummarizationMiddleware(model, trigger=("fraction", 0.5), keep=("messages", 1))
    agent = create_agent(ScriptedModel(["Fine."]), middleware=[summarizer])
    thread = agent.invoke([("user", "word " * 40), ("ai", "Yes."), ("user", "Go.")])["messages"]
    assert "The gist." in thread[0].text
    assert "Hm." not in text_of(thread)


def test_a_reply_never_takes_the_id_of_an_earlier_message(ask):
    model, thread = reliable(ScriptedModel([AIMessage("Yes.", id="same")], loop=True)), []
    for number in range(4):
        thread += [HumanMessage("Go.", id=str(number))]
        thread += [model.invoke(thread)]
    assert len({message.id for message in thread}) == 8
    assert ask(model, thread).text == "Yes."


def test_a_message_that_is_edited_in_place_is_recorded_as_it_was_sent():
    scripted, saver = ScriptedModel([call("plus", a=1, b=2), "Three."], loop=True), InMemorySaver()

    def edit(state):
        if len(state["messages"]) == 5:
            state["messages"][1].tool_calls[0]["args"]["a"] = 9

    agent = create_agent(scripted, TOOLS, record=True, pre_model_hook=edit, checkpointer=saver)
    for _ in range(2):
        agent.invoke("Go.", THREAD)
    replies = [request.messages[1] for [request] in list(read_requests(saver, "t").values())[1:]]
    assert [reply.tool_calls[0]["args"]["a"] for reply in replies] == [1, 9, 9]


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_a_loop_by_hand_keeps_each_providers_rules_to_its_last_answer(host, provider, way):
    model = reliable(host(provider, calls(SUM), "It is three.").model())
    thread = [HumanMessage("Go.")]
    thread.append(WAYS[way](model.bind_tools(TOOLS), thread))
    thread += [ToolMessage("3", tool_call_id=thread[1].tool_calls[0]["id"]), ("user", "Answer.")]
    answer = WAYS[way](model.bind_tools(TOOLS, tool_choice="none"), thread)
    assert (calls_of(thread[1]), answer.text, answer.tool_calls) == ([SUM], "It is three.", [])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_provider_that_calls_in_spite_of_the_choice_is_asked_without_tools(host, provider):
    model = reliable(host(provider, calls(SUM), "It is three.").model())
    answer = WAYS["stream"](model.bind_tools(TOOLS, tool_choice="none"), "Go.")
    assert (answer.text, answer.tool_calls) == ("It is three.", [])


def test_a_streamed_call_that_was_cut_off_is_asked_for_again(host):
    server = host(OpenAI, Reply("", [("plus", '{"a": 1, "b": 20')], "stop"), calls(SUM))
    assert calls_of(WAYS["stream"](reliable(server.model()).bind_tools(TOOLS), "Go.")) == [SUM]


@pytest.mark.ollama
def test_a_real_model_in_json_mode_calls_and_then_answers(real_ollama):
    model = reliable(ChatOllama(model=real_ollama, temperature=0, num_ctx=512, num_predict=40))
    thread = [HumanMessage("Check the line.")]
    thread.append(model.bind_tools([ping], tool_choice="any").invoke(thread))
    thread.append(ToolMessage("pong", tool_call_id=thread[1].tool_calls[0]["id"]))
    answer = WAYS["stream"](model.bind_tools([ping], tool_choice="none"), thread)
    assert (calls_of(thread[1]), answer.tool_calls) == ([("ping", {})], [])
    assert answer.text.strip()
