"""`ChatOpenAI` against a real Ollama's `/v1`, with models that write fixed words."""

import os

import pytest
from kit import add, results
from langchain_openai import ChatOpenAI
from model_kit import calls_of, ping

from glassloop import Limits, create_agent, final_answer, reliable

pytestmark = pytest.mark.ollama

CALL = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'


@pytest.fixture
def model(fixed):
    return ChatOpenAI(model="any", base_url=f"{os.environ['OLLAMA_HOST']}/v1", api_key="none")


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_two_calls_run_and_their_results_are_sent_back(fixed, model, mode):
    sent = fixed.play(fixed.model(CALL, CALL.replace("1", "5")), fixed.model("It is ", "done."))
    parts = create_agent(model, [add]).stream("Add.", stream_mode=[mode, "values"])
    result = [part for kind, part in parts if kind == "values"][-1]
    assert [each.text for each in results(result)] == ["3", "7"]
    assert final_answer(result) == "It is done."
    assert [m["content"] for m in sent[1]["messages"] if m["role"] == "tool"] == ["3", "7"]


def test_a_call_that_ollama_does_not_parse_is_recovered(fixed, model):
    written = "<function=add><parameter=a>1</parameter><parameter=b>2</parameter></function>"
    fixed.play(fixed.model(written), fixed.model("It is 3."))
    result = create_agent(model, [add]).invoke("Add.")
    assert result["messages"][1].response_metadata["raw_text"] == written
    assert [each.text for each in results(result)] == ["3"]


def test_the_wrap_up_gets_an_answer_though_ollama_ignores_the_tool_choice(fixed, model):
    calling = fixed.model(CALL)
    sent = fixed.play(calling, calling, fixed.model("The best so far."))
    result = create_agent(model, [add], limits=Limits(1)).invoke("Add.")
    assert final_answer(result) == "The best so far."
    assert [("tools" in each, each.get("tool_choice")) for each in sent] == [
        (True, None),
        (True, "none"),
        (False, None),
    ]


def test_a_reply_at_the_token_limit_is_truncated(fixed, model):
    fixed.play(fixed.model("It is ", "very ", endless=True))
    result = create_agent(model.bind(extra_body={"max_tokens": 3})).invoke("Go.")
    assert result["stop_reason"] == "truncated"
    assert final_answer(result).startswith("It is very")


def test_in_json_mode_the_server_holds_a_real_model_to_the_list(real_ollama):
    address = f"{os.environ['OLLAMA_HOST']}/v1"
    model = ChatOpenAI(model=real_ollama, base_url=address, api_key="none", temperature=0)
    gate = reliable(model.bind(extra_body={"max_tokens": 200}), tool_calling="json")
    reply = gate.bind_tools([ping], tool_choice="any").invoke("Check the line.")
    assert calls_of(reply) == [("ping", {})]
