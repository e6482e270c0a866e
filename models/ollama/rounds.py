"""A thread as rounds of calls and results, and which of a turn's calls are repeats."""

from collections.abc import Collection, Iterable, Sequence
from typing import Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from glassloop.base.metadata_keys import NOT_RUN
from glassloop.base.repeats import fingerprint
from glassloop.models.toolbox import Toolbox

Result = tuple[ToolCall | None, ToolMessage]


def with_results(messages: Sequence[BaseMessage]) -> list[tuple[BaseMessage, list[Result]]]:
    """Each message that is no result, with the results that follow it."""
    grouped: list[tuple[BaseMessage, list[Result]]] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            grouped.append((message, []))
        elif grouped and isinstance(asker := grouped[-1][0], AIMessage):
            call = next((c for c in asker.tool_calls if c["id"] == message.tool_call_id), None)
            grouped[-1][1].append((call, message))
        else:
            grouped.append((HumanMessage(message.content), []))
    return grouped


class Made:
    """The calls that a turn has made. Outcomes are compared as the loop compares them."""

    def __init__(self, tools: Toolbox, repeatable: Collection[str]) -> None:
        self._tools, self._repeatable = tools, repeatable
        self._outcomes: dict[int, list[int]] = {}
        self._last_round: set[int] = set()

    def after(self, messages: Sequence[BaseMessage]) -> Self:
        for message, results in with_results(messages):
            self.add(message, results)
        return self

    def add(self, message: BaseMessage, results: list[Result]) -> list[ToolMessage]:
        """Go past a message. Gives those of its results that the same call gave before."""
        if isinstance(message, HumanMessage):
            self._outcomes = {}
        self._last_round, repeats = set(), []
        for call, result in results:
            if not call or call["name"] in self._repeatable or NOT_RUN in result.response_metadata:
                continue
            self._last_round.add(self._key(call))
            earlier = self._outcomes.setdefault(self._key(call), [])
            if (outcome := fingerprint([call], [result])) in earlier:
                repeats.append(result)
            earlier.append(outcome)
        return repeats

    def news(self, calls: Iterable[ToolCall], *, polling: bool = False) -> list[ToolCall]:
        """The calls that may tell something new: first ones, and those whose result is changing.

        `polling` also lets through a call that was made only once.
        """
        found: dict[object, ToolCall] = {}
        for call in calls:
            earlier = self._outcomes.get(self._key(call), [])
            if call["name"] in self._repeatable:
                found[object()] = call
            elif earlier[-1] != earlier[-2] if len(earlier) > 1 else polling or not earlier:
                found.setdefault(self._key(call), call)
        return list(found.values())

    def may_be_polling(self, calls: Sequence[ToolCall]) -> bool:
        """Whether these are just the last round's calls, and it is open whether results change."""
        keys = set(map(self._key, calls))
        return keys == self._last_round and bool(self.news(calls, polling=True))

    def _key(self, call: ToolCall) -> int:
        """Spelling out a default does not make a call new."""
        defaults = {
            name: schema["default"]
            for name, schema in self._tools.parameters(call["name"]).items()
            if isinstance(schema, dict) and "default" in schema
        }
        return fingerprint([{**call, "args": {**defaults, **call["args"]}}], [])
