"""The formats through a real Ollama, from models that write fixed words."""

import pytest
from call_formats import RENDERERS, TOOLS
from model_kit import calls_of, streamed, text_of

from glassloop import create_agent

pytestmark = pytest.mark.ollama

CALL = ("find", {"text": 'say "größe"\nand go', "data": {"v": [120, "ab"]}})


def in_three(text):
    return text[:5], text[5:-6], text[-6:]


@pytest.mark.parametrize(
    ("dialect", "parser"),
    [
        ("gemma", "gemma4"),
        ("glm", "glm-4.7"),
        ("qwen", "qwen3-coder"),
        ("deepseek", "deepseek3"),
        ("mistral, newer", "ministral"),
    ],
)
def test_a_call_is_the_same_whether_ollama_parses_it_or_we_do(fixed, dialect, parser):
    text, done = RENDERERS[dialect]([CALL]), fixed.model("Done.")
    for is_ours in (False, True):
        pieces, name = (in_three(text), "passthrough") if is_ours else ([text], parser)
        fixed.play(fixed.model(*pieces, parser=name), done)
        reply = create_agent("any", TOOLS, tool_calling="native").invoke("Go.")["messages"][1]
        assert (calls_of(reply), "recovered" in reply.response_metadata) == ([CALL], is_ours)


def test_harmony_that_the_server_leaves_unparsed_streams_only_its_answer(fixed):
    thought = "<|channel|>analysis<|message|>Look it up.<|end|>"
    sent = fixed.play(
        fixed.model(*in_three(thought + RENDERERS["harmony"]([CALL]))),
        fixed.model(*in_three(f"{thought}<|start|>assistant<|channel|>final<|message|>Found it.")),
    )
    assert text_of(streamed(create_agent("any", TOOLS))) == "Found it."
    assert "[tool] found" in fixed.prompt(sent[1])
