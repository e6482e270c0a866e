"""Messages, from any of the forms in which LangChain lets them be written."""

from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages, message_chunk_to_message

_ROLES = {"human", "user", "ai", "assistant", "system", "developer"}


def as_messages(written: Any) -> list[BaseMessage]:
    """One write, in any of LangChain's forms, as a list of whole messages."""
    items = written if isinstance(written, list) and not _is_pair(written) else [written]
    return [message_chunk_to_message(message) for message in convert_to_messages(items)]


def _is_pair(items: list[Any]) -> bool:
    """A lone `("ai", "text")` comes back from storage as a list, and is still one message."""
    is_role = len(items) == 2 and isinstance(items[0], str) and items[0] in _ROLES
    return is_role and isinstance(items[1], str | list)
