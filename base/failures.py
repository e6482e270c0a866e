"""The results that glassloop gives to calls that have none of their own, and reading them back."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from langchain_core.messages import ToolMessage

from glassloop.base.fates import Reason
from glassloop.base.metadata_keys import FATE, NOT_RUN, UNKNOWN
from glassloop.base.secrets import without_secrets

_WAYS_ON = "\nTry other arguments or another tool, or tell the user what went wrong."
_OPENING = re.compile(r"\AError in \S+: (?:(?:ValueError|RuntimeError|Exception): )?")

Call = Mapping[str, Any]


def error_result(call: Call, text: str, **metadata: Any) -> ToolMessage:
    result = ToolMessage(
        text, tool_call_id=call["id"], name=call["name"], status="error", response_metadata=metadata
    )
    hide_secrets(result)
    return result


def hide_secrets(failure: ToolMessage) -> None:
    """Every failure passes here, so that none takes a credential to the provider or the store."""

    def cleaned(part: Any) -> Any:
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            return {**part, "text": without_secrets(part["text"])}
        return without_secrets(part) if isinstance(part, str) else part

    content = failure.content
    failure.content = cleaned(content) if isinstance(content, str) else [*map(cleaned, content)]


def clipped(text: str, longest: int = 2000) -> str:
    """Both ends, since an error's point is often its last line. No secret is cut in half."""
    text, half = without_secrets(text), longest // 2
    return text if len(text) <= longest else f"{text[:half]} [...] {text[-half:]}"


def raised(call: Call, error: Exception, message: str) -> ToolMessage:
    return failed(call, f"{type(error).__name__}: {message}{_WAYS_ON}")


def given_up(call: Call, why: str) -> ToolMessage:
    """The result of a call that is still running."""
    text = (
        f"{why}. Its outcome is unknown: it may still take effect. Check before you repeat it, "
        "or go on without it."
    )
    return failed(call, text, **{UNKNOWN: True})


def not_run(call: Call, why: str, fate: Reason | Literal["rejected"] = "ended") -> ToolMessage:
    """The result of a call that certainly never started."""
    return error_result(call, f"This call was not run: {why}.", **{NOT_RUN: True, FATE: fate})


def malformed(call: Call, text: str, reason: Reason = "invalid_arguments") -> ToolMessage:
    """The result of a call that cannot run as it was written. The model may make it again."""
    return error_result(call, text, **{FATE: reason})


def outcome_unknown(call: Call, cause: str = "") -> ToolMessage:
    """The result of a call that may have been started, and left no result."""
    text = (
        "This call left no result, so its outcome is unknown: it may or may not have taken "
        "effect. Check before you repeat it."
    )
    if cause:
        text += f" Its round ended with {clipped(cause, 500)}"
    return error_result(call, text, **{UNKNOWN: True})


def is_placeholder(result: ToolMessage) -> bool:
    """Whether a result says nothing of how its call went: it never ran, or left no outcome."""
    return NOT_RUN in result.response_metadata or UNKNOWN in result.response_metadata


def gist(text: str) -> str:
    """A failure without our words around it, and without a type that says nothing."""
    return _OPENING.sub("", text.removesuffix(_WAYS_ON))


def failed(call: Call, text: str, **metadata: Any) -> ToolMessage:
    return error_result(call, f"Error in {call['name']}: {text}", **metadata)
