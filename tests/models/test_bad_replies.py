"""Empty, cut-short and failed replies, from scripted models and a fake Ollama."""

import httpx
import pytest
from fake_ollama import Reply, calls
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama
from langgraph.checkpoint.memory import InMemorySaver
from model_kit import PLUS, TOOLS, first_reply

from glassloop import Limits, ModelError, ScriptedModel, create_agent, final_answer
from glassloop.base.io import Io

UNPARSED = "error parsing tool call: raw='{', err=unexpected end of JSON input"
SUM = ("plus", {"a": 1, "b": 2})


@pytest.mark.parametrize(
    "bad",
    [
        "",
        "<think>hm</think>\n",
        Reply(thinking="hm"),
        "<tool_call>[]</tool_call>",
        Reply(status=500, error=UNPARSED),
        Reply(error=UNPARSED),
        Reply("It is " + "000" * 31, ending="early"),
        Reply(thinking="hm " * 31, ending="early"),
        Reply(error="prediction aborted, token repeat limit reached"),
    ],
)
def test_a_useless_reply_is_asked_again_twice_then_ends_the_turn(serve, run, bad):
    server = serve(bad, bad, "Three.", bad, bad, bad)
    agent = create_agent("m", TOOLS)

    mended = run(agent, "Go.")
    assert [message.text for message in mended["messages"]] == ["Go.", "Three."]
    assert (mended["stop_reason"], mended["step_count"]) == ("done", 1)
    assert "Go.\n\nYour " in server.chats[1]["messages"][-1]["content"]

    failed = run(agent, "Go.")
    assert (failed["stop_reason"], len(server.chats)) == ("bad_output", 6)
    assert "no usable reply" in final_answer(failed)


def test_corrections_count_toward_the_token_budget(serve):
    serve("", "", calls(SUM))
    limits = Limits(max_total_tokens=40, on_limit="stop")
    result = create_agent("m", TOOLS, limits=limits).invoke("Go.")
    assert result["messages"][1].usage_metadata["total_tokens"] == 45
    assert result["stop_reason"] == "max_total_tokens"


@pytest.mark.parametrize(
    "metadata",
    [
        {"done_reason": "length"},
        {"finish_reason": "length"},
        {"finish_reason": "MAX_TOKENS"},
        {"stop_reason": "max_tokens"},
        {"stopReason": "max_tokens"},
        {"incomplete_details": {"reason": "max_output_tokens"}},
    ],
)
def test_a_reply_cut_by_the_token_limit_ends_the_turn_and_runs_no_call(metadata):
    call = {"name": "save", "args": {"path": "a", "text": "Dea"}, "id": "1"}
    model = ScriptedModel([AIMessage("So far", tool_calls=[call], response_metadata=metadata)])
    result = create_agent(model, TOOLS).invoke("Go.")
    assert (result["stop_reason"], len(result["messages"])) == ("truncated", 2)
    assert (final_answer(result), result["messages"][1].tool_calls) == ("So far", [])


@pytest.mark.parametrize("mode", ["native", "json"])
def test_a_call_cut_by_the_token_limit_is_not_shown(serve, mode):
    serve(Reply(f"[{PLUS[:-4]}", done_reason="length"))
    result = create_agent("m", TOOLS, tool_calling=mode).invoke("Go.")
    assert result["stop_reason"] == "truncated"
    assert final_answer(result) == "The model hit its token limit before it answered."


def test_a_refusal_ends_the_turn_with_its_words():
    model = ScriptedModel(AIMessage("", additional_kwargs={"refusal": "No."}))
    result = create_agent(model).invoke("Go.")
    assert (result["stop_reason"], final_answer(result)) == ("refused", "No.")


def test_a_reply_with_something_other_than_text_is_not_empty():
    reply = AIMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])
    assert first_reply(reply).content == reply.content


@pytest.mark.parametrize("text", ["", PLUS, f"<tool_call>{PLUS}", "<tool_call>{"])
def test_the_wrap_up_is_one_call_and_markup_is_not_its_answer(serve, text):
    server = serve(calls(SUM), text)
    result = create_agent("m", TOOLS, limits=Limits(max_steps=1)).invoke("Go.")
    assert (result["stop_reason"], len(server.chats)) == ("max_steps", 2)
    assert "tools" not in server.chats[1]
    assert final_answer(result)
    assert "{" not in final_answer(result)


@pytest.mark.parametrize(
    "failure",
    [Reply(status=503), Reply(status=429), Reply("Th", ending="drop"), Reply("Th", ending="early")],
)
def test_a_passing_failure_is_retried_and_a_lasting_one_can_be_resumed(
    serve, run, no_waits, failure
):
    server = serve(failure, calls(SUM), *[failure] * 4, "Three.")
    agent = create_agent("m", TOOLS, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    with pytest.raises(ModelError, match=r"busy or failed 4 times .*resume"):
        run(agent, "Go.", thread)
    result = run(agent, None, thread)
    assert [message.text for message in result["messages"]] == ["Go.", "", "3", "Three."]
    assert len(server.chats) == 7


def status_error(status, **headers):
    request = httpx.Request("POST", "http://provider.invalid")
    response = httpx.Response(status, headers=headers, request=request)
    return httpx.HTTPStatusError("refused", request=request, response=response)


def test_waits_grow_unless_the_server_names_one(monkeypatch):
    waits = []

    async def note(_, seconds):
        waits.append(seconds)

    monkeypatch.setattr(Io, "sleep", note)
    named = status_error(429, **{"retry-after": "17"})
    reply = first_reply(ModelRateLimitError(), httpx.ReadError("reset"), named, "Three.")
    assert reply.text == "Three."
    assert 0 < waits[0] < waits[1] < waits[2] == 17


@pytest.mark.parametrize("error", [ValueError("bad"), PermissionError(), status_error(401)])
def test_other_errors_of_other_providers_pass_through_at_once(run, error):
    model = ScriptedModel([error, "unused"])
    with pytest.raises(type(error)) as raised:
        run(create_agent(model, TOOLS), "Go.")
    assert (raised.value, len(model.inputs)) == (error, 1)


def test_a_silent_server_times_out(serve, run):
    serve(Reply("Th", ending="hang"))
    model = ChatOllama(model="m", client_kwargs={"timeout": httpx.Timeout(30, read=1)})
    with pytest.raises(ModelError, match="timed out"):
        run(create_agent(model), "Go.")
