"""The wire and the loop on a real Ollama. The 135M model's answers prove nothing."""

from typing import Annotated, Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_ollama import ChatOllama
from model_kit import streamed, text_of
from pydantic import BaseModel, Field

from glassloop import Limits, ModelError, create_agent
from glassloop.base.metadata_keys import SHRUNK

pytestmark = pytest.mark.ollama


def stock(title: Literal["Dune", "Emma"]) -> str:
    """Look up a book in the shop."""
    return f"{title}: 3 copies"


def small(name, **options):
    return ChatOllama(model=name, **{"temperature": 0, "num_ctx": 512, "num_predict": 8, **options})


def test_json_mode_makes_a_call_and_streams_no_json(real_ollama):
    agent = create_agent(small(real_ollama, num_predict=150), [stock], limits=Limits(max_steps=3))
    chunks = streamed(agent, "Do you have Dune?")
    assert {call["name"] for chunk in chunks for call in chunk.tool_calls} == {"stock"}
    assert text_of(chunks).strip()
    assert '"arguments"' not in text_of(chunks)


def test_a_schema_that_no_grammar_can_express_still_gives_calls(real_ollama):
    def find(code: Annotated[str, Field(pattern=r"(?i)\d+\b", max_length=50_000)]) -> str:
        """Find a code."""
        return "found"

    model = small(real_ollama, num_predict=4)
    result = create_agent(model, [find], limits=Limits(max_steps=1)).invoke("Find 12.")
    assert result["messages"][1].usage_metadata["output_tokens"] > 0


def test_the_answer_is_held_to_a_schema(real_ollama, run):
    class Verdict(BaseModel):
        is_wet: bool

    agent = create_agent(small(real_ollama, num_predict=40), response_format=Verdict)
    assert isinstance(run(agent, "Is water wet?")["structured_response"], Verdict)


def test_the_token_limit_ends_the_turn_as_truncated(real_ollama):
    result = create_agent(small(real_ollama, num_predict=2)).invoke("Tell a long story.")
    assert result["stop_reason"] == "truncated"


def test_a_huge_result_is_clipped_to_the_real_window(real_ollama):
    call = AIMessage("", tool_calls=[{"name": "stock", "args": {}, "id": "1"}])
    thread = [HumanMessage("Sum it up."), call, ToolMessage("zq xj " * 9000, tool_call_id="1")]
    reply = create_agent(small(real_ollama)).invoke({"messages": thread})["messages"][-1]
    assert "clipped" in reply.response_metadata[SHRUNK]
    assert reply.usage_metadata["input_tokens"] < 512


def test_a_question_that_only_the_server_finds_too_long_is_refused(real_ollama):
    with pytest.raises(ModelError, match="does not fit the 512-token"):
        create_agent(small(real_ollama)).invoke("zq xj " * 200)


def test_a_model_that_is_not_pulled_is_named(real_ollama, run):
    with pytest.raises(ModelError, match="ollama pull absent"):
        run(create_agent("absent"), "Hi.")


def test_native_calls_on_a_model_without_them_name_the_fix(real_ollama):
    with pytest.raises(ModelError, match="no native tool calling"):
        create_agent(real_ollama, [stock], tool_calling="native").invoke("Hi.")
