"""Ollama's own templates and parsers, with models that write fixed words."""

import asyncio
import json
import logging

import pytest
from fixed_models import ALWAYS_THINKS, MAY_THINK, TAGGED
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama
from model_kit import PLUS, TOOLS, calls_of, streamed, text_of
from pydantic import BaseModel

from glassloop import create_agent, final_answer

pytestmark = pytest.mark.ollama

CALL = f"<tool_call>{PLUS}</tool_call>"
SAVE = '<tool_call>{"name": "save", "arguments": {"path": "a", "text": ""}}</tool_call>'
EACH_TOOL = "{{- range .Tools }}Tool: {{ json . }}\n{{ end }}"


def test_a_call_that_was_drafted_in_thinking_and_rejected_never_runs(fixed):
    sent = fixed.play(
        fixed.model("I could ", SAVE, ", but no.", "</think>", CALL, template=ALWAYS_THINKS),
        fixed.model("No <tool_call> now.", "</think>", "It is ", "three.", template=ALWAYS_THINKS),
    )
    chunks = streamed(create_agent("m", TOOLS))
    assert [call for chunk in chunks for call in calls_of(chunk)] == [("plus", {"a": 1, "b": 2})]
    assert text_of(chunks) == "It is three."
    assert "but no" in "".join(c.additional_kwargs.get("reasoning_content", "") for c in chunks)
    assert [request["think"] for request in sent] == [True, True]


def test_only_a_model_that_cannot_stop_thinking_gets_its_own_sampling(fixed):
    def asked(model):
        sent = fixed.play(thinker)
        create_agent(model).invoke("Go.")
        return sent[0]["think"], sent[0]["options"].get("temperature"), fixed.prompt(sent[0])

    thinker = fixed.model("Hm.", "</think>", "Hello.", template=ALWAYS_THINKS)
    assert asked("m")[:2] == (True, None)
    assert asked(ChatOllama(model="m", temperature=0, reasoning=False))[:2] == (True, 0)
    thinker = fixed.model("Hello.", template=MAY_THINK)
    assert asked("m") == (False, 0, "[user] Go.\n[assistant] ")


def test_gpt_oss_is_left_to_think_before_a_structured_answer(fixed):
    """With thinking off, Ollama applies the format before the header that its parser needs."""
    words = '<|channel|>final<|message|>{"pages": 3}'
    sent = fixed.play(fixed.model(words, parser="harmony", template="<|start|>assistant"))
    count = {"title": "Count", "type": "object", "properties": {"pages": {"type": "integer"}}}
    result = create_agent("m", response_format=count).invoke("Go.")
    assert (result["structured_response"], sent[0]["think"]) == ({"pages": 3}, True)


def test_thinking_that_hits_the_token_limit_is_not_the_answer(fixed):
    fixed.play(fixed.model("Wait, ", "once more. ", endless=True, template=ALWAYS_THINKS))
    result = create_agent(ChatOllama(model="m", reasoning=False, num_predict=20)).invoke("Go.")
    assert result["stop_reason"] == "truncated"
    assert "Wait" not in final_answer(result)


@pytest.mark.parametrize(
    ("parser", "words"),
    [
        (None, '<tool_call>{"name": "nope", "arguments": {}}</tool_call>'),
        ("ministral", '[TOOL_CALLS]nope[ARGS]{"a": 1}'),
        ("qwen3", "<tool_call>[1, 2]</tool_call>"),
        ("qwen3", '<tool_call>{"arguments": {}}</tool_call>'),
        ("qwen3-coder", CALL),
        ("qwen3-coder", "<tool_call><parameter=a>1</parameter></tool_call>"),
        ("qwen3-coder", "<tool_call><function=plus><parameter=a>1</function></tool_call>"),
        ("glm-4.7", "<tool_call>plus<arg_key>a</arg_key></tool_call>"),
        ("harmony", "<|channel|>commentary to=functions.plus<|message|>{a: 1"),
    ],
)
def test_a_call_that_ollama_cannot_parse_is_asked_for_again(fixed, parser, words):
    sent = fixed.play(
        fixed.model(words, parser=parser),
        fixed.model("Hm.", "</think>", "Sorry.", template=MAY_THINK),
    )
    assert final_answer(create_agent("m", TOOLS).invoke("Go.")) == "Sorry."
    assert "call" in sent[1]["messages"][-1]["content"]


def test_a_model_still_answers_after_a_call_that_ollama_could_not_parse(fixed, monkeypatch):
    """Left loaded, it takes no further request once its parser has failed in mid-reply."""
    monkeypatch.setenv("OLLAMA_HOST", fixed.host)
    name = fixed.model('[TOOL_CALLS]nope[ARGS]{"a": 1}', " And", " so", " on.", parser="ministral")
    agent = create_agent(ChatOllama(model=name, client_kwargs={"timeout": 20}), TOOLS)
    assert agent.invoke("Go.")["stop_reason"] == "bad_output"
    assert asyncio.run(agent.ainvoke("Go."))["stop_reason"] == "bad_output"


@pytest.mark.parametrize(
    ("condition", "hides"),
    [
        ("{{ $end := eq (len (slice $.Messages $i)) 1 }}{{ if and $.Tools $end }}", True),
        ("{{ if and (le (len (slice $.Messages $i)) 2) $.Tools }}", True),
        ("{{ $first := eq $i 0 }}{{ if and $.Tools $first }}", False),
    ],
)
def test_the_tools_are_still_in_the_prompt_after_a_result(fixed, condition, hides):
    beside_question = (
        '{{ range $i, $m := .Messages }}{{ if eq .Role "user" }}'
        + condition
        + "{{ json $.Tools }}{{ end }}{{ end }}{{ end }}"
    )
    template = TAGGED.replace(EACH_TOOL, beside_question)
    sent = fixed.play(fixed.model(CALL, template=template), fixed.model("Hm.", template=template))
    create_agent("m", TOOLS).invoke("Go.")
    assert [fixed.prompt(request).count("Get the forecast.") for request in sent] == [1, 1]
    assert (sent[1]["messages"][-1]["content"] != "3") is hides


@pytest.mark.parametrize(
    ("label", "in_json"),
    [
        ("{{ .Role }}", False),
        ('{{ if eq .Role "tool" }}result{{ else if eq .Role "user" }}user{{ end }}', False),
        ('{{ if or (eq .Role "user") (eq .Role "tool") }}user{{ else }}assistant{{ end }}', True),
        ('{{ if eq .Role "assistant" }}assistant{{ else }}user{{ end }}', True),
    ],
)
def test_a_template_that_takes_a_result_for_the_users_words_gets_json_mode(fixed, label, in_json):
    template = TAGGED.replace("{{ .Role }}", label)
    sent = fixed.play(*(fixed.model(words, template=template) for words in ("[]", "Hello.")))
    create_agent("m", TOOLS).invoke("Go.")
    assert ("format" in sent[0], "tools" in sent[0]) == (in_json, not in_json)
    assert len(sent) == (2 if in_json else 1)


def test_a_template_that_prints_go_structs_is_named_once(fixed, caplog):
    model = fixed.model("Hello.", template=TAGGED.replace("json . }}", ". }}"))
    sent = fixed.play(model)
    agent = create_agent("m", TOOLS)
    with caplog.at_level(logging.INFO, "glassloop"):
        agent.batch(["Go.", "Again."], {"max_concurrency": 1})
    assert "{function <nil> {forecast" in fixed.prompt(sent[0])
    assert caplog.text.count("{{ json . }}") == 1


def test_schemas_that_ollamas_struct_would_refuse_or_thin_out_reach_the_model(fixed):
    fields = {
        "anything": True,
        "needed": {"type": "string", "required": True},
        "order": {"oneOf": [{"const": "up"}, {"const": "down"}]},
        "size": {"allOf": [{"type": "integer"}]},
    }
    schema = {"type": "object", "properties": fields}
    find = StructuredTool(name="find", description="Find.", args_schema=schema, func=dict)
    sent = fixed.play(fixed.model("Hello."))
    create_agent("m", [find]).invoke("Go.")
    shown = json.loads(fixed.prompt(sent[0]).splitlines()[0].removeprefix("Tool: "))
    assert shown["function"]["parameters"] == {
        "type": "object",
        "required": ["needed"],
        "properties": {
            "anything": {},
            "needed": {"type": "string"},
            "order": {"anyOf": [{"enum": ["up"]}, {"enum": ["down"]}]},
            "size": {"type": "integer"},
        },
    }


class Total(BaseModel):
    total: int


@pytest.mark.parametrize(
    "make",
    [
        lambda: create_agent("m", TOOLS, response_format=ProviderStrategy(Total)),
        lambda: create_agent(ChatOllama(model="m", format="json"), TOOLS),
    ],
)
def test_with_a_format_a_tool_can_still_be_called(fixed, make):
    sent = fixed.play(fixed.model(CALL), fixed.model("It is three."), fixed.model('{"total": 3}'))
    chunks = streamed(make())
    assert [call for chunk in chunks for call in calls_of(chunk)] == [("plus", {"a": 1, "b": 2})]
    assert text_of(chunks) == '{"total": 3}'
    assert ["format" in request for request in sent] == [False, False, True]
    assert "tools" not in sent[2]


def test_unicodes_line_breaks_do_not_split_the_stream(fixed, run):
    fixed.play(fixed.model("One\u0085", "two\u2028", "three"))
    assert final_answer(run(create_agent("m"), "Go.")) == "One\u0085two\u2028three"
