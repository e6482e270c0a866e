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
        ran = [(c, r) for c, r in results if c and NOT_RUN not in r.response_metadata]
        self._last_round, repeats = {self._key(call) for call, _ in ran}, []
        if self._last_round - self._outcomes.keys():  # A new call may have changed any result.
            self._outcomes = {key: earlier[-1:] for key, earlier in self._outcomes.items()}
        for call, result in ran:
            if call["name"] not in self._repeatable:
                earlier = self._outcomes.setdefault(self._key(call), [])
                if (outcome := fingerprint([call], [result])) in earlier:
                    repeats.append(result)
                earlier.append(outcome)
        return repeats

    def news(self, calls: Iterable[ToolCall], *, insisted: bool = False) -> list[ToolCall]:
        """The calls that may tell something new: first ones, and those whose result is changing.

        `insisted` also lets through a call of which it is not known whether its result changes.
        """
        found: dict[object, ToolCall] = {}
        for call in calls:
            earlier = self._outcomes.get(self._key(call), [])
            if call["name"] in self._repeatable:
                found[object()] = call
            elif earlier[-1] != earlier[-2] if len(earlier) > 1 else insisted or not earlier:
                found.setdefault(self._key(call), call)
        return list(found.values())

    def may_be_meant(self, repeats: Sequence[ToolCall]) -> bool:
        """Whether the model may be polling, or reading again what another call has changed.

        One that lists the last round and more is only reciting what it has done.
        """
        is_recital = set(map(self._key, repeats)) > self._last_round
        return not is_recital and bool(self.news(repeats, insisted=True))

    def _key(self, call: ToolCall) -> int:
        """Spelling out a default does not make a call new."""
        arguments = self._tools.with_defaults(call["name"], call["args"])
        return fingerprint([{**call, "args": arguments}], [])
