"""A set over a thread's messages, kept from round to round so that only new ones are read."""

from collections.abc import Callable, Hashable, Sequence

from langchain_core.messages import BaseMessage

THREADS = 256
"""So many are remembered at once. Any other is read whole."""


class RunningSet:
    """`of(messages)` is `set(map(key, messages))`, for a key that an edit leaves as it is.

    A thread is recognised by its last reply: the same object, in the same place.
    """

    def __init__(self, key: Callable[[BaseMessage], Hashable]) -> None:
        self._key = key
        self._known: dict[tuple[int, int], tuple[BaseMessage, set[Hashable]]] = {}

    def of(self, messages: Sequence[BaseMessage]) -> set[Hashable]:
        found: set[Hashable] = set()
        last_reply = None
        for place in range(len(messages) - 1, -1, -1):
            if (message := messages[place]).type == "ai":
                last_reply = place if last_reply is None else last_reply
                if known := self._known.pop((id(message), place), None):
                    known[1].update(found)
                    found = known[1]
                    break
            found.add(self._key(message))
        if last_reply is not None:
            if len(self._known) >= THREADS:
                self._known.clear()
            reply = messages[last_reply]  # Holding it keeps its id taken.
            self._known[id(reply), last_reply] = reply, found
        return found
