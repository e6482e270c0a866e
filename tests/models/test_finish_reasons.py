"""Every finish reason of each provider's SDK, through its real client, on imitated servers."""

from typing import get_args

import botocore.session
import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaStopReason
from fake_providers import Anthropic, Bedrock, Gemini, Mistral, OpenAI, Reply, Responses
from google.genai.types import FinishReason
from kit import add, results
from openai.types.chat.chat_completion import Choice
from openai.types.responses.response import IncompleteDetails

from glassloop import create_agent

CLASSED = {
    OpenAI: {
        "runs": "stop tool_calls function_call",
        "truncated": "length",
        "refused": "content_filter",
    },
    Responses: {
        "truncated": "max_output_tokens max_messages steered reasoning_deadline_exceeded",
        "refused": "content_filter",
    },
    Anthropic: {
        "runs": "end_turn stop_sequence tool_use pause_turn compaction",
        "truncated": "max_tokens model_context_window_exceeded",
        "refused": "refusal",
        "corrections": "schema_enforcement_failed",
        "retries": "server_timeout",
    },
    Gemini: {
        "runs": "STOP FINISH_REASON_UNSPECIFIED",
        "truncated": "MAX_TOKENS CONTINUATION TOO_MANY_TOOL_CALLS",
        "refused": """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR
            ESCALATION PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT
            IMAGE_RECITATION""",
        "corrections": """MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL OTHER
            MISSING_THOUGHT_SIGNATURE IMAGE_OTHER NO_IMAGE""",
    },
    Bedrock: {
        "runs": "end_turn tool_use stop_sequence",
        "truncated": "max_tokens model_context_window_exceeded",
        "refused": "guardrail_intervened content_filtered",
        "corrections": "malformed_model_output malformed_tool_use",
    },
    # Its LangChain client uses no SDK, so there is no list to hold these against.
    Mistral: {"runs": "stop tool_calls", "truncated": "length model_length", "retries": "error"},
}


def test_no_sdk_has_a_reason_that_is_not_classed():
    bedrock = botocore.session.get_session().get_service_model("bedrock-runtime")
    listed = {
        OpenAI: get_args(Choice.model_fields["finish_reason"].annotation),
        Responses: get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0]),
        Anthropic: get_args(StopReason) + get_args(BetaStopReason),
        Gemini: [reason.name for reason in FinishReason],
        Bedrock: bedrock.shape_for("StopReason").enum,
    }
    for provider, reasons in listed.items():
        assert reasons
        assert set(reasons) - set(" ".join(CLASSED[provider].values()).split()) == set()


@pytest.mark.parametrize("provider", CLASSED)
@pytest.mark.parametrize("mode", ["values", "messages"])
def test_a_replys_calls_run_only_if_it_ended_well(host, provider, mode, no_waits):
    server = host(provider)
    server.faults = lambda asked: iter(())
    agent = create_agent(server.model(), [add])

    def outcome(reason):
        server.replies = iter([Reply("It is", [("add", {"a": 1, "b": 2})], reason), "Done."])
        parts = agent.stream("Add.", stream_mode=list({mode, "values"}))
        state = [part for kind, part in parts if kind == "values"][-1]
        again = {"corrections", "retries"} & state["messages"][1].response_metadata.keys()
        return "runs" if results(state) else min(again, default=state["stop_reason"])

    expected = {one: kind for kind, some in CLASSED[provider].items() for one in some.split()}
    if provider is Anthropic:
        del expected["pause_turn"]  # It has a test of its own, since it comes with a server's tool.
    assert {reason: outcome(reason) for reason in expected} == expected
