"""What a provider's finish reason means for the reply."""

from typing import Any, Literal

from langchain_core.messages import AIMessage

Ending = Literal["truncated", "refused", "void", "failed"]
"""A void reply is the model's fault, so it is told. A failed one is the server's, and retried."""

_REASONS: dict[Ending, tuple[str, ...]] = {
    "truncated": (
        "length", "max_tokens", "model_length", "model_context_window_exceeded", "context_exceeded",
        "max_output_tokens", "max_messages", "reasoning_deadline_exceeded", "steered", "incomplete",
        "CONTINUATION", "TOO_MANY_TOOL_CALLS",
    ),
    "refused": (
        "refusal", "content_filter", "content_filtered", "guardrail_intervened",
        "SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION",
        "MODEL_ARMOR", "PUP_LIMITED_DISABLED", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT",
        "IMAGE_RECITATION",
    ),
    "void": (
        "schema_enforcement_failed", "malformed_tool_use", "malformed_model_output",
        "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "OTHER",
        "MISSING_THOUGHT_SIGNATURE", "IMAGE_OTHER", "NO_IMAGE",
    ),
    "failed": ("error", "server_timeout"),
}  # fmt: skip
"""Of all providers together, since a gateway passes on any of them. Other reasons are ordinary."""
_ENDINGS = {reason: kind for kind, reasons in _REASONS.items() for reason in reasons}


def ending(reply: AIMessage) -> tuple[Ending | None, str]:
    """How the reply ended, if not in the ordinary way, and what the provider says of that."""
    metadata, refusal = reply.response_metadata, reply.additional_kwargs.get("refusal")
    for block in refusal_blocks(reply):
        refusal = refusal or block.get("refusal")
    if refusal:
        return "refused", str(refusal)
    if blocked := (metadata.get("prompt_feedback") or {}).get("block_reason"):
        return "refused", f"The provider blocked the question ({_name(blocked)})."
    reasons = [
        (metadata.get("incomplete_details") or {}).get("reason"),
        *map(metadata.get, ("done_reason", "finish_reason", "stop_reason", "stopReason")),
        metadata.get("normalized_finish_reason"),
    ]
    for reason in map(_name, filter(None, reasons)):
        kind = _ENDINGS.get(reason) or _ENDINGS.get(reason.lower())
        if kind == "refused":
            explained = (metadata.get("stop_details") or {}).get("explanation")
            return kind, explained or f"The provider refused to answer ({reason})."
        if kind:
            return kind, reason
    return None, ""


def refusal_blocks(reply: AIMessage) -> list[dict[str, Any]]:
    blocks = reply.content if isinstance(reply.content, list) else ()
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == "refusal"]


def _name(reason: object) -> str:
    """A reason may be a member of an enum."""
    return str(getattr(reason, "name", reason))
