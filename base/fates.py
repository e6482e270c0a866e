"""What became of a tool call, read from the thread's messages alone."""

import re
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from glassloop.base.metadata_keys import EDITED, FATE, NOT_RUN, UNKNOWN

Reason = Literal["unknown_tool", "invalid_arguments", "limit", "withheld", "unapproved", "ended"]
"""Why a call was refused. "limit" includes a budget. "ended": its turn ended before it."""


@dataclass(frozen=True)
class Waiting:
    """It has no result yet."""


@dataclass(frozen=True)
class Approved:
    """A person has let it through, and it has no result yet."""


@dataclass(frozen=True)
class Rejected:
    """A person said no, and it did not run."""


@dataclass(frozen=True)
class AnsweredByPerson:
    """A person wrote its result, and it did not run."""


@dataclass(frozen=True)
class Refused:
    """It did not run, and no person decided that."""

    reason: Reason


@dataclass(frozen=True)
class Finished:
    """It ran to its end."""

    failed: bool = False


@dataclass(frozen=True)
class Unknown:
    """It timed out or left no result, so it may or may not have taken effect."""


Fate = Waiting | Approved | Rejected | AnsweredByPerson | Refused | Finished | Unknown

# Results of LangChain's own agents, and of glassloop before 0.3, tell this only by their wording.
_WORDINGS = {
    "rejected": r"This call was not run: a person rejected it|User rejected the tool call for `",
    "withheld": r"This call was not run: that tool is not offered",
    "unapproved": r"This call was not run: it needs a person's approval",
    "ended": r"This call was not run: (the turn ended|a new message came|the graph sent)",
    "limit": r"This call was not run: ",
    "unknown_tool": r"Error: .* is not a valid tool, try one of",
    "invalid_arguments": r"Error invoking tool '|Error: invalid arguments for "
    r"|Error: the arguments could not be parsed",
}


def fate_of(result: ToolMessage | None, *, is_approved: bool = False) -> Fate:
    """The fate of the call with this result. Only the pause knows whether it `is_approved`."""
    if result is None:
        return Approved() if is_approved else Waiting()
    if UNKNOWN in result.response_metadata:
        return Unknown()
    match result.response_metadata.get(FATE) or _unmarked(result):
        case "rejected":
            return Rejected()
        case "answered":
            return AnsweredByPerson()
        case "finished":
            return Finished(failed=result.status == "error")
        case reason:
            return Refused(reason)  # type: ignore[arg-type]


def before_edits(reply: AIMessage) -> dict[str | None, ToolCall]:
    """By their ids, the calls of a reply that a person has edited, as the model first made them."""
    return {call["id"]: call for call in reply.response_metadata.get(EDITED, ())}


def _unmarked(result: ToolMessage) -> str:
    notes = result.additional_kwargs
    if notes.get("lc_source") == "hitl_interrupt_decision":  # from `HumanInTheLoopMiddleware`
        return "answered" if notes["lc_data"]["decision"] == "respond" else "rejected"
    for fate, wording in _WORDINGS.items() if result.status == "error" else ():
        if re.match(wording, result.text):
            return fate
    return "ended" if NOT_RUN in result.response_metadata else "finished"
