"""Every form of prompt, as the messages that a model is sent."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.upstream.nodes import as_runnable

PromptLike = str | BaseMessage | Sequence[Any] | Callable[[Any], Any] | Runnable[Any, Any]


class Prompt:
    """`system_prompt` goes before the thread. A `prompt` function gives the whole input."""

    def __init__(self, system_prompt: PromptLike | None, prompt: PromptLike | None) -> None:
        if system_prompt is not None and prompt is not None:
            raise UsageError("Both system_prompt and prompt were given. Keep one of them.")
        given = system_prompt if prompt is None else prompt
        is_function = callable(given) or isinstance(given, Runnable)
        self.function = as_runnable(given) if is_function else None
        self.fixed = [] if is_function else _messages(given, text_as="system")
        self._gives_whole_input = prompt is not None

    async def render(
        self, state: Any, thread: list[BaseMessage], config: RunnableConfig, io: Io
    ) -> tuple[list[BaseMessage], list[BaseMessage]]:
        """What the function makes, in two parts: what goes first, and the conversation."""
        assert self.function is not None
        made = await io.invoke(self.function, state, config)
        if not self._gives_whole_input:
            return _messages(made, text_as="system"), thread
        whole = _messages(made, text_as="human")
        if thread and not _quotes_any(whole, thread):
            warnings.warn(
                "The prompt function returned no message of the thread, so the model will not "
                "see the conversation. Add state['messages'] to its result, or pass the function "
                "as system_prompt.",
                stacklevel=2,
            )
        start = 1 if whole and isinstance(whole[0], SystemMessage) else 0
        return whole[:start], whole[start:]


def _messages(given: Any, text_as: str) -> list[BaseMessage]:
    if given is None:
        return []
    if isinstance(given, PromptValue):
        return given.to_messages()
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str)
    items = given if isinstance(given, list | tuple) and not is_pair else [given]
    try:
        return convert_to_messages([(text_as, i) if isinstance(i, str) else i for i in items])
    except (NotImplementedError, ValueError) as error:
        raise UsageError(
            f"A prompt must be text, a message, a list of messages or a function, not {given!r}."
        ) from error


def _quotes_any(made: list[BaseMessage], thread: list[BaseMessage]) -> bool:
    ids = {message.id for message in made if message.id}
    if any(message.id in ids for message in reversed(thread)):
        return True
    text = "".join(message.text for message in made)
    return any(message.text and message.text in text for message in thread)
