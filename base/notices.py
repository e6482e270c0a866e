"""What people and models are told when a turn ends early."""

from langchain_core.messages import AIMessage

from glassloop.base.metadata_keys import NOTICE, STOP_REASON

WHY: dict[str, str] = {
    "max_steps": "the limit on steps is reached",
    "max_tool_calls": "the limit on tool calls is reached",
    "max_seconds": "the time limit is reached",
    "max_total_tokens": "the limit on tokens is reached",
    "max_cost": "the limit on cost is reached",
    "repeating": "the same calls keep giving the same results",
    "recursion_limit": "the graph's recursion limit is reached",
    "bad_output": "the model gave no usable reply",
    "truncated": "the model's reply was cut off by its token limit",
    "refused": "the provider refused, or filtered the reply",
    "budget": "the shared budget has run out",
    "cancelled": "the run was cancelled",
    "stopped": "the graph sent the turn to the guard",
}


def why(reason: str) -> str:
    return WHY.get(reason, "a limit is reached")


def stop_notice(reason: str, name: str | None) -> AIMessage:
    """The plain message that ends a turn in place of an answer."""
    return AIMessage(
        f"I stopped before finishing: {why(reason)} ({reason}).",
        name=name,
        response_metadata={STOP_REASON: reason, NOTICE: True},
    )
