"""Endings and errors, through each provider's real client. The servers are imitations."""

import asyncio
import email.utils
import json
import threading
import time
from contextlib import nullcontext

import httpx
import pytest
from fake_providers import (
    PROVIDERS,
    Anthropic,
    Bedrock,
    Failure,
    Gemini,
    Mistral,
    OpenAI,
    Reply,
    Responses,
    Silence,
    calls,
)
from kit import THREAD, add, glassloop, results
from langchain.agents.middleware import wrap_model_call
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.load import dumps, loads
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from glassloop import Budget, Limits, ModelError, ScriptedModel, create_agent, final_answer
from glassloop.base.io import Io

each_provider = pytest.mark.parametrize("provider", PROVIDERS)

SUM = ("add", {"a": 1, "b": 2})
BLOCKED = {"candidates": [], "promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
EXPLAINED = {"stop_details": {"type": "refusal", "explanation": "Not that."}}
FLAGGED = "Invalid prompt: your prompt was flagged as potentially violating our usage policy."
LIMITED = "Invalid prompt: we've limited access to this content for safety reasons."


class Sum(BaseModel):
    total: int


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait of ours, which then takes no time."""
    waited = []

    async def sleep(self, seconds):
        waited.append(seconds)

    monkeypatch.setattr(Io, "sleep", sleep)
    return waited


def with_no_retries(server):
    return server.model(max_retries=1 if isinstance(server, Gemini | Mistral) else 0)


@pytest.mark.parametrize(
    ("provider", "reply", "words"),
    [
        (OpenAI, Reply(extra={"refusal": "Not that."}), "Not that."),
        (OpenAI, Reply(finish="content_filter"), "content_filter"),
        (OpenAI, Reply("First, the", [SUM], "content_filter"), "First, the"),
        (OpenAI, Failure(400, "The prompt was filtered.", "content_filter"), "was filtered"),
        (OpenAI, Failure(400, FLAGGED, "invalid_prompt"), FLAGGED),
        (Responses, Failure(400, LIMITED, "invalid_prompt"), LIMITED),
        (Responses, Reply(extra={"type": "refusal", "refusal": "Not that."}), "Not that."),
        (Responses, Reply(finish="content_filter"), "content_filter"),
        (Anthropic, Reply(finish="refusal"), "refusal"),
        (Anthropic, Reply(finish="refusal", extra=EXPLAINED), "Not that."),
        (Gemini, Reply(finish="SAFETY"), "SAFETY"),
        (Gemini, Reply(extra=BLOCKED), "PROHIBITED_CONTENT"),
        (Bedrock, Reply("Not here.", finish="guardrail_intervened"), "Not here."),
        (Bedrock, Reply(finish="content_filtered"), "content_filtered"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*stream_events")
@pytest.mark.parametrize("mode", ["values", "messages", "events"])
def test_a_refusal_ends_the_turn_with_the_providers_words(host, provider, reply, words, mode):
    server = host(provider, reply, "Hello.")
    agent = create_agent(server.model(), [add], checkpointer=InMemorySaver())
    if mode == "events":
        assert agent.stream_events({"messages": "Do it."}, THREAD, version="v3").output
    else:
        list(agent.stream("Do it.", THREAD, stream_mode=mode))
    result = agent.get_state(THREAD).values
    assert (result["stop_reason"], len(server.asked), results(result)) == ("refused", 1, [])
    assert words in final_answer(result)
    assert final_answer(agent.invoke("Hi.", THREAD)) == "Hello."


def test_a_response_that_failed_for_a_flag_is_a_refusal(host):
    server = host(Responses, "")
    write, error = server.write, {"code": "invalid_prompt", "message": LIMITED}
    server.write = lambda *given: write(*given) | {"status": "failed", "error": error}
    result = create_agent(server.model()).invoke("Do it.")
    assert (result["stop_reason"], final_answer(result)) == ("refused", LIMITED)


def test_the_command_exits_with_3_after_a_refusal(host, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_BASE", host(OpenAI, Reply(finish="content_filter")).url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    ran = glassloop("run", "--model", "openai:gpt-5", "Do it.")
    assert ran.returncode == 3, ran.stderr
    assert "refused" in ran.stdout


@pytest.mark.parametrize(
    ("provider", "finish"),
    [(OpenAI, "length"), (Responses, "max_output_tokens"), (Anthropic, "max_tokens")],
)
def test_a_structured_reply_that_was_cut_off_keeps_its_text(host, provider, finish):
    model = host(provider, Reply("It is", [SUM], finish), "Hello.").model()
    agent = create_agent(model, [add], response_format=Sum, checkpointer=InMemorySaver())
    result = agent.invoke("Add.", THREAD)
    assert (result["stop_reason"], final_answer(result)) == ("truncated", "It is")
    assert results(result) == []


@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        (Gemini, Reply(finish="MALFORMED_FUNCTION_CALL")),
        (Bedrock, Reply(finish="malformed_tool_use")),
        (OpenAI, calls(("add", '{"a": 1, "b'))),
        (Responses, calls(("add", '{"a": 1, "b'))),
        (Mistral, calls(("add", '{"a": 1, "b'))),
    ],
)
def test_a_malformed_call_is_asked_for_again(host, provider, reply):
    server = host(provider, reply, calls(SUM), "3")
    result = create_agent(server.model(), [add]).invoke("Add.")
    assert "call again" in server.asked[1].items[-1].text
    assert (results(result)[-1].text, final_answer(result)) == ("3", "3")


UNPARSED = [
    Failure(500, "error parsing tool call: raw='{', err=unexpected end of JSON input", "api_error"),
    Failure(500, "XML syntax error on line 3: unexpected EOF", "api_error"),
    Failure(500, "Failed to parse tool call arguments as JSON: parse error", "server_error"),
    Failure(500, "Failed to parse input at pos 184: <tool_call>", "server_error", None, True),
    Failure(500, "The output does not match the expected peg-native format", "server_error"),
    Failure(400, "Failed to call a function. Please adjust your prompt.", "tool_use_failed"),
    Failure(400, "tool call validation failed", "tool_use_failed", is_in_stream=True),
]


@pytest.mark.parametrize("failure", UNPARSED)
def test_a_call_that_a_compatible_server_could_not_parse_is_asked_for_again(host, failure, waits):
    server = host(OpenAI, failure, Failure(503), failure, calls(SUM), "3")
    result = create_agent(server.model(max_retries=0, streaming=True), [add]).invoke("Add.")
    assert "call again" in server.asked[3].items[-1].text
    assert failure.message in result["messages"][1].response_metadata["corrections"][0]["reply"]
    assert (results(result)[-1].text, final_answer(result)) == ("3", "3")


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "Invalid Responses API request", "invalid_prompt"),
        Failure(400, "Failed to parse tool call in messages[1]", "invalid_request_error"),
        Failure(400, "max_tokens is too large: 99999. This model supports at most 16384."),
        Failure(400, "Invalid 'tools[0].function.description': string too long."),
        Failure(422, "Input should be greater than or equal to 0"),
    ],
)
def test_any_other_error_is_the_clients_own_at_once(host, failure):
    server = host(OpenAI, failure, "Hello.")
    with pytest.raises(Exception, match=f"Error code: {failure.status}"):
        create_agent(with_no_retries(server), [add]).invoke("Hi.")
    assert len(server.asked) == 1


@pytest.mark.parametrize("provider", [OpenAI, Mistral, Gemini])
def test_streamed_calls_with_no_index_stay_apart(host, provider):
    server = host(provider, calls(SUM, ("add", {"a": 3, "b": 4})), "Done.")
    server.indexes = False
    parts = create_agent(server.model(), [add]).stream("Add.", stream_mode=["messages", "values"])
    state = [part for mode, part in parts if mode == "values"][-1]
    assert [result.text for result in results(state)] == ["3", "7"]


def last_state(agent, how):
    if how == "events":
        return agent.stream_events({"messages": "Add."}, version="v3").output
    if how == "invoked":
        return agent.invoke("Add.")
    parts = agent.stream("Add.", stream_mode=["messages", "values"])
    return [part for mode, part in parts if mode == "values"][-1]


@pytest.mark.filterwarnings("ignore:.*stream_events")
@pytest.mark.parametrize("how", ["tokens", "events", "invoked"])
@pytest.mark.parametrize("finish", ["stop", "tool_calls"])
def test_a_streamed_call_that_was_cut_off_does_not_run(host, how, finish):
    server = host(OpenAI, Reply("", [SUM, ("add", '{"a": 1, "b": 20')], finish), "Done.")
    server.token_length = 4
    state = last_state(create_agent(server.model(streaming=True), [add]), how)
    assert [each.text for each in results(state) if each.status == "success"] == ["3"]
    assert "could not be parsed" in results(state)[1].text


@pytest.mark.parametrize("provider", [Responses, Bedrock])
def test_nor_does_one_in_the_other_kinds_of_stream(host, provider):
    server = host(provider, calls(SUM, ("add", '{"a": 1, "b": 20')), "Done.")
    state = last_state(create_agent(server.model(), [add]), "tokens")
    assert [each.text for each in results(state) if each.status == "success"] == ["3"]
    assert "could not be parsed" in results(state)[1].text


class WrittenCache(InMemoryCache):
    """It keeps text, as a cache in a database does, and not the reply's own object."""

    def update(self, prompt, llm_string, return_val):
        super().update(prompt, llm_string, dumps(return_val))

    def lookup(self, prompt, llm_string):
        text = super().lookup(prompt, llm_string)
        return text and loads(text, allowed_objects="core")


@pytest.mark.filterwarnings("ignore:.*(stream_events|loads)")
@pytest.mark.parametrize("how", ["tokens", "events"])
@pytest.mark.parametrize("cache", [InMemoryCache, WrittenCache])
def test_a_call_that_was_cut_off_does_not_run_from_the_model_cache(host, cache, how):
    server = host(OpenAI, calls(SUM, ("add", '{"a": 1, "b": 20')), "Done.")
    server.token_length = 4
    agent = create_agent(server.model(cache=cache()), [add])
    for state in (last_state(agent, each) for each in (how, "invoked", how)):
        assert [each.text for each in results(state) if each.status == "success"] == ["3"]
        assert "could not be parsed" in results(state)[1].text
    assert len(server.asked) == 2


def test_a_failure_in_the_model_cache_is_not_the_answer_to_each_retry(host, no_waits):
    model = host(OpenAI, Reply("It", finish="error"), "Fine.").model(cache=InMemoryCache())
    assert final_answer(create_agent(model).invoke("Go.")) == "Fine."


def test_the_pieces_of_a_call_with_no_index_are_one_call(host):
    server = host(OpenAI, calls(SUM, ("add", {"a": 30, "b": 40})), "Done.")
    server.indexes, server.token_length = False, 4
    state = last_state(create_agent(server.model(), [add]), "tokens")
    assert [result.text for result in results(state)] == ["3", "70"]


class Ended(BaseCallbackHandler):
    def __init__(self):
        self.has_ended = threading.Event()

    def on_llm_error(self, error, **_):
        self.has_ended.set()


@each_provider
@pytest.mark.parametrize("mode", ["values", "messages"])
def test_a_sync_call_that_is_given_up_is_hung_up_and_not_sent_again(host, provider, mode):
    budget, ended = Budget(), Ended()
    silence = Silence(then=budget.cancel, after_headers=mode == "messages")
    server = host(provider, "Hi.", calls(SUM), silence, "Hello.")  # on a kept connection
    (model := server.model(max_retries=2, callbacks=[ended])).invoke("Hi.")
    agent = create_agent(model, [add])
    list(agent.stream("Add.", {"configurable": {"budget": budget}}, stream_mode=mode))
    assert silence.is_hung_up.wait(30)
    assert ended.has_ended.wait(30)
    assert len(server.asked) == 3
    assert final_answer(agent.invoke("Hi.")) == "Hello."


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_so_is_bedrocks_when_its_task_is_cancelled(host, mode):
    async def main():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        silence.then = lambda: loop.call_soon_threadsafe(task.cancel)
        async for _ in create_agent(server.model(max_retries=2)).astream("Hi.", stream_mode=mode):
            pass

    server = host(Bedrock, silence := Silence(None, after_headers=mode == "messages"))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())  # which waits for the client's thread
    assert silence.is_hung_up.wait(30)
    assert len(server.asked) == 1


def test_and_one_that_goes_through_a_transport_of_the_users(host):
    class Logging(httpx.BaseTransport):
        def __init__(self):
            self.inner = httpx.HTTPTransport()

        def handle_request(self, request):
            return self.inner.handle_request(request)

    budget = Budget()
    server = host(OpenAI, silence := Silence(then=budget.cancel))
    model = server.model(http_client=httpx.Client(transport=Logging()))
    create_agent(model).invoke("Hi.", {"configurable": {"budget": budget}})
    assert silence.is_hung_up.wait(30)


@pytest.mark.parametrize("provider", [OpenAI, Bedrock])
def test_a_call_that_ends_in_time_leaves_its_connection_for_the_next(host, provider):
    server = host(provider, calls(SUM), "3")
    create_agent(server.model(), [add]).invoke("Add.", {"configurable": {"budget": Budget()}})
    assert server.asked[0].port == server.asked[1].port


@pytest.mark.parametrize("provider", [OpenAI, Bedrock])
@pytest.mark.parametrize("ending", ["reply", "error", "given up"])
def test_a_request_that_a_callback_makes_is_left_alone(host, run, provider, ending):
    class Grader(BaseCallbackHandler):
        def on_chat_model_start(self, *_, **__):
            self.grade = pool.submit(model.invoke, "Grade it.", {"callbacks": []})
            is_grading.wait(30)

    def grade(_):
        is_grading.set()
        return has_ended.wait(30) and "Good."

    budget, is_grading, has_ended = Budget(), threading.Event(), threading.Event()
    endings = {"reply": "Hello.", "error": Failure(400, "No."), "given up": Silence(budget.cancel)}
    model = host(provider, grade, endings[ending]).model()
    agent = create_agent(model.with_config(callbacks=[grader := Grader()]))
    with ContextThreadPoolExecutor() as pool:
        with pytest.raises(Exception, match=r"No\.") if ending == "error" else nullcontext():
            run(agent, "Hi.", {"configurable": {"budget": budget}})
        has_ended.set()
    assert grader.grade.result().text == "Good."


def test_a_paused_reply_goes_on(host, run):
    server = host(Anthropic, Reply("Searching. ", finish="pause_turn"), "Found.", "Bye.")
    agent = create_agent(server.model(), checkpointer=InMemorySaver())
    _, reply = run(agent, "Search.", THREAD)["messages"]
    assert (reply.text, reply.usage_metadata["total_tokens"]) == ("Searching. Found.", 30)
    assert server.asked[1].items[-1].kind == "server_tool_use"
    assert final_answer(run(agent, "Thanks.", THREAD)) == "Bye."


def dump() -> str:
    """Dump the log."""
    return "word " * 20_000


@each_provider
def test_a_request_that_overflows_is_shrunk_and_the_thread_goes_on(host, provider):
    server = host(provider, calls(("dump", {})), "Long.", "Bye.", window=30_000)
    agent = create_agent(server.model(), [dump], checkpointer=InMemorySaver())
    result = agent.invoke("Dump.", THREAD)
    assert results(result)[0].text == dump()
    metadata = result["messages"][-1].response_metadata
    assert "clipped 1 long tool result" in metadata["shrunk"]
    assert len(metadata["retries"]) == len(server.asked) - 2

    before = len(server.asked)
    assert final_answer(agent.invoke("Thanks.", THREAD)) == "Bye."
    assert len(server.asked) == before + 1


TOO_LONG = [
    (Anthropic, Failure(400, "input length and `max_tokens` exceed context limit: 9 + 2 > 10")),
    (Bedrock, Failure(400, "input length and `max_tokens` exceed context limit: 9 + 2 > 10")),
    (Anthropic, Failure(413, "Request exceeds the maximum allowed number of bytes.")),
    (Gemini, Failure(413, "No.")),
    (Mistral, Failure(413, "No.")),
    (OpenAI, Failure(400, "No.", "context_length_exceeded")),
    (OpenAI, Failure(400, "Please reduce the length of the messages or completion.")),
    (OpenAI, Failure(400, "Trying to keep the first 9000 tokens when context the overflows.")),
    (OpenAI, Failure(400, "The input (9000 tokens) is longer than the model's context length.")),
    (OpenAI, Failure(400, "The decoder prompt (length 9) is longer than the maximum model length")),
    (OpenAI, Failure(400, "This model's maximum prompt length is 8 but the request contains 9.")),
    (OpenAI, Failure(400, "Invalid 'messages[2].content': string too long.")),
    (OpenAI, Failure(422, "`inputs` tokens + `max_new_tokens` must be <= 4096.")),
    (OpenAI, Failure(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000")),
    (OpenAI, Failure(500, "Context size has been exceeded.", "server_error")),
    (OpenAI, Failure(500, "Context size has been exceeded.", "server_error", is_in_stream=True)),
]


@pytest.mark.parametrize(("provider", "failure"), TOO_LONG)
def test_each_servers_words_for_an_overflow_shrink_the_request(host, provider, failure, waits):
    def if_short(asked):
        return failure if len(json.dumps(asked.body)) > 50_000 else "Long."

    server = host(provider, calls(("dump", {})), *[if_short] * 7)
    agent = create_agent(with_no_retries(server), [dump], checkpointer=InMemorySaver())
    list(agent.stream("Dump.", THREAD, stream_mode="messages"))
    reply = agent.get_state(THREAD).values["messages"][-1]
    assert (reply.text, "shrunk" in reply.response_metadata, waits) == ("Long.", True, [])


@pytest.mark.parametrize("provider", [Anthropic, Gemini, Bedrock])
def test_a_rate_limit_on_tokens_is_waited_for_and_shrinks_nothing(host, provider, waits):
    limit = Failure(429, "Too many input tokens per minute. Reduce the prompt length, or wait.")
    server = host(provider, calls(("dump", {})), limit, "Long.")
    create_agent(with_no_retries(server), [dump]).invoke("Dump.")
    assert (server.asked[2].body, len(waits)) == (server.asked[1].body, 1)


def test_an_error_of_middleware_is_never_an_overflow(host):
    @wrap_model_call
    def guard(request, handler):
        handler(request)
        raise ValueError("The input is too long for our audit log.")

    server = host(OpenAI, "Hello.", "Hello.")
    with pytest.raises(ValueError, match="audit log"):
        create_agent(server.model(), middleware=[guard]).invoke("Hi.")
    assert len(server.asked) == 1


def test_a_question_that_can_never_fit_fails_soon_and_the_thread_goes_on(host):
    server = host(Anthropic, "Hello.", window=30_000)
    agent = create_agent(server.model(), checkpointer=InMemorySaver())
    with pytest.raises(Exception, match="too long"):
        agent.invoke("word " * 20_000, THREAD)
    assert len(server.asked) <= 2
    assert final_answer(agent.invoke("Hi.", THREAD)) == "Hello."


def test_thinking_that_is_sent_back_counts_toward_the_window(host):
    thought = {"type": "thinking", "thinking": "hm " * 20_000, "signature": "x"}
    long = {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes."}]}
    server = host(Anthropic, "Hello.", window=30_000)
    server.faults = lambda asked: iter(())
    result = create_agent(server.model()).invoke({"messages": ["Think.", long, "Hi."]})
    assert (final_answer(result), len(server.asked)) == ("Hello.", 2)


@each_provider
@pytest.mark.parametrize("status", [429, 500])
def test_we_retry_for_a_client_that_does_not(host, provider, status, waits):
    server = host(provider, *[Failure(status)] * 5, "Hello.")
    agent = create_agent(with_no_retries(server), checkpointer=InMemorySaver())
    with pytest.raises(ModelError, match="4 times"):
        agent.invoke("Hi.", THREAD)
    assert (len(server.asked), len(waits)) == (4, 3)
    reply = agent.invoke(None, THREAD)["messages"][-1]
    assert reply.text == "Hello."
    [retry] = reply.response_metadata["retries"]
    assert retry["wait_s"] == round(waits[-1], 2)


@each_provider
@pytest.mark.parametrize("failure", [Failure(429), None], ids=["busy", "dropped"])
def test_one_layer_retries_and_the_error_counts_the_requests_that_were_sent(
    host, run, provider, failure, monkeypatch, waits
):
    sleep = asyncio.sleep
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(asyncio, "sleep", lambda _: sleep(0))
    server = host(provider, *[failure] * 20)
    with pytest.raises(ModelError) as raised:
        run(create_agent(server.model(max_retries=2)), "Hi.")
    assert f" {len(server.asked)} times" in str(raised.value)
    assert (len(server.asked), len(waits)) in [(2, 0), (3, 0), (4, 3)]


@pytest.mark.parametrize(
    ("provider", "failure", "how"),
    [
        (OpenAI, Failure(200, "Slow down.", "rate_limit_exceeded", is_in_stream=True), "tokens"),
        (OpenAI, Failure(200, "Upstream is gone.", 502, is_in_stream=True), "tokens"),
        (OpenAI, Failure(200, "Upstream is gone.", 502, is_in_stream=True), "invoked"),
        (Responses, Failure(200, "Sorry.", "server_error", is_in_stream=True), "invoked"),
        (Anthropic, Failure(200, "Busy.", "overloaded_error", is_in_stream=True), "tokens"),
        (Anthropic, Failure(200, "Sorry.", "api_error", is_in_stream=True), "tokens"),
        (Responses, Failure(200, "Sorry.", "server_error", is_in_stream=True), "tokens"),
        (Bedrock, Failure(200, "Slow down.", "throttlingException", is_in_stream=True), "tokens"),
        (Bedrock, Failure(200, "Oh.", "modelStreamErrorException", is_in_stream=True), "tokens"),
        (Gemini, Failure(503, is_in_stream=True), "tokens"),
        (Mistral, None, "tokens"),
    ],
)
def test_a_failure_that_the_client_does_not_retry_is_retried(host, provider, failure, how, waits):
    server = host(provider, failure, "Hello.")
    state = last_state(create_agent(server.model()), how)
    assert (final_answer(state), len(server.asked), len(waits)) == ("Hello.", 2, 1)


@pytest.mark.parametrize(
    "said", ["Tool call IDs should be alphanumeric!", "To the runner: context deadline exceeded"]
)
def test_any_other_fault_of_a_server_is_retried_with_the_same_request(host, said, waits):
    server = host(OpenAI, Failure(500, said, "server_error"), "Hello.")
    create_agent(with_no_retries(server), [add]).invoke("Hi.")
    assert server.asked[1].body == server.asked[0].body


def test_a_connection_of_a_closed_event_loop_is_replaced_at_once(waits):
    def closed(_):
        raise RuntimeError("Event loop is closed")

    agent = create_agent(ScriptedModel([closed, "Hello."]))
    assert (final_answer(asyncio.run(agent.ainvoke("Hi."))), waits) == ("Hello.", [0])


def test_a_spent_quota_is_not_retried(host, waits):
    server = host(OpenAI, Failure(429, "Check your plan.", "insufficient_quota"))
    with pytest.raises(ModelError, match="quota is spent"):
        create_agent(with_no_retries(server)).invoke("Hi.")
    assert len(server.asked) == 1


def test_a_timeout_is_not_multiplied(host, waits):
    over = threading.Event()
    server = host(OpenAI, *[lambda _: over.wait(30) and "Late."] * 4)
    with pytest.raises(ModelError, match="timed out"):
        create_agent(server.model(timeout=0.3, max_retries=0)).invoke("Hi.")
    over.set()
    assert waits == []


@pytest.mark.parametrize("provider", [OpenAI, Anthropic, Gemini, Bedrock, Mistral])
def test_retry_after_is_obeyed(host, provider, waits):
    server = host(provider, Failure(429, retry_after="45"), "Hello.")
    assert final_answer(create_agent(with_no_retries(server)).invoke("Hi.")) == "Hello."
    assert waits == [45]


def test_geminis_delay_in_the_body_is_obeyed(host, waits):
    server = host(Gemini, Failure(429), "Hello.")
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}
    server.error = lambda _: {"error": {"code": 429, "message": "Quota.", "details": [info]}}
    create_agent(with_no_retries(server)).invoke("Hi.")
    assert waits == [37]


def test_retry_after_may_be_a_date(host, waits):
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    create_agent(with_no_retries(host(OpenAI, Failure(503, retry_after=date), "Hi."))).invoke("Hi.")
    assert 40 < waits[0] <= 100


@pytest.mark.parametrize(
    ("wait", "turn", "shared", "is_obeyed"),
    [
        (100, 60, None, False),
        (100, None, 60, False),
        (600, None, None, False),
        (600, 3600, None, True),
        (600, None, 3600, True),
    ],
)
def test_retry_after_is_obeyed_only_within_the_turns_time(
    host, waits, wait, turn, shared, is_obeyed
):
    server = host(OpenAI, Failure(429, retry_after=str(wait)), "Hello.")
    agent = create_agent(with_no_retries(server), limits=Limits(max_seconds=turn))
    config = {"configurable": {"budget": Budget(max_seconds=shared)}}
    if is_obeyed:
        assert final_answer(agent.invoke("Hi.", config)) == "Hello."
    else:
        with pytest.raises(ModelError, match=f"cannot wait {wait}"):
            agent.invoke("Hi.", config)
    assert waits == [wait] * is_obeyed


def test_a_model_keeps_what_its_own_invoke_assigns():
    class Routing(ChatOpenAI):
        def invoke(self, *args, **kwargs):
            self.model_name = "gpt-chosen"
            return super().invoke(*args, **kwargs)

    with OpenAI(["Hello."]) as server:
        model = Routing(model="gpt-4o", base_url=server.url, api_key="none")
        create_agent(model, checkpointer=InMemorySaver()).invoke("Hi.", THREAD)
    assert (server.asked[0].body["model"], model.model_name) == ("gpt-chosen", "gpt-chosen")
