"""JSON mode through `ChatOpenAI`. The server is an imitation."""

import json

import pytest
from fake_providers import OpenAI, Responses
from kit import add, results
from langchain_core.tools import tool
from model_kit import streamed, text_of
from pydantic import BaseModel

from glassloop import Limits, UsageError, create_agent, final_answer


def listed(name, **arguments):
    return json.dumps([{"name": name, "arguments": arguments}])


SUM, NO_MORE = listed("add", a=1, b=2), listed("answer")


def agent_on(server, tools=(add,), **options):
    model = server.model(model="smollm3", extra_body={"top_k": 5})
    return create_agent(model, list(tools), tool_calling="json", **options)


def test_calls_are_held_to_a_schema_and_the_answer_is_not(host, run):
    server = host(OpenAI, SUM, NO_MORE, "It is 3.")
    state = run(agent_on(server), "Add.")
    assert (results(state)[0].text, final_answer(state)) == ("3", "It is 3.")
    first, _, last = (asked.body for asked in server.asked)
    assert first["response_format"]["json_schema"]["schema"]["type"] == "array"
    assert ("tools" in first, first["top_k"], "response_format" in last) == (False, 5, False)
    assert "add(a=1, b=2): 3" in last["messages"][-1]["content"]


def test_a_stream_shows_no_json(host):
    assert text_of(streamed(agent_on(host(OpenAI, SUM, NO_MORE, "It is 3.")))) == "It is 3."


def test_a_repeat_is_doubted_under_any_name(host):
    call = listed("maths.add", a=1, b=2)
    server = host(OpenAI, call, call, NO_MORE, "It is 3.")
    state = agent_on(server, [tool("maths.add")(add)]).invoke("Add.")
    assert (len(results(state)), final_answer(state)) == (1, "It is 3.")
    assert "You have made that call" in server.asked[2].items[-1].text


def test_the_wrap_up_is_one_plain_request(host):
    server = host(OpenAI, SUM, "So far, 3.")
    assert final_answer(agent_on(server, limits=Limits(1)).invoke("Add.")) == "So far, 3."
    assert not server.asked[1].body.keys() & {"tools", "tool_choice", "response_format"}


def test_a_structured_result_comes_as_a_call(host):
    class Sum(BaseModel):
        total: int

    agent = agent_on(host(OpenAI, SUM, listed("Sum", total=3)), response_format=Sum)
    assert agent.invoke("Add.")["structured_response"] == Sum(total=3)


def test_a_long_thread_is_shrunk_and_an_image_is_kept(host):
    def look() -> list:
        """Look."""
        image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
        return [{"type": "text", "text": "word " * 5000}, image]

    server = host(OpenAI, listed("look"), NO_MORE, "Seen.", window=20_000)
    assert final_answer(agent_on(server, [look]).invoke("Look.")) == "Seen."
    image = server.asked[-1].body["messages"][-1]["content"][-1]
    assert image["image_url"] == {"url": "data:image/png;base64,aGk="}


@pytest.mark.parametrize(("provider", "name"), [(OpenAI, "gpt-5"), (Responses, "smollm3")])
def test_a_closed_model_and_the_responses_api_are_refused(host, provider, name):
    with pytest.raises(UsageError, match="open model on a compatible server"):
        create_agent(host(provider).model(model=name), [add], tool_calling="json").invoke("Go.")
