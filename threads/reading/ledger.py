"""Following a thread's messages from write to write, to tell what each one changed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypedDict

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.threads.reading.records import Edit, mark


class Change(TypedDict):
    """The fields of a `Step` that say what it did to the messages."""

    messages: tuple[BaseMessage, ...]
    edits: tuple[Edit, ...]
    removed: tuple[BaseMessage, ...]


class Ledger:
    """A write may repeat what the thread has: a subgraph hands all of its input back."""

    def __init__(self) -> None:
        self._known: dict[Hashable, BaseMessage] = {}
        self._held: dict[Hashable, None] = {}
        self._without_id: dict[Hashable, list[BaseMessage]] = defaultdict(list)

    def enter(
        self, writes: Iterable[Sequence[BaseMessage]], copy: Sequence[BaseMessage] = ()
    ) -> Change:
        """What is new in some writes, and then in a whole copy of the thread."""
        added, edits, gone = [], [], dict[Hashable, None]()
        for message in (message for write in writes for message in write):
            if isinstance(message, RemoveMessage):
                gone |= self._held if message.id == REMOVE_ALL_MESSAGES else {message.id: None}
            elif message.id is None:
                self._without_id[mark(message)].append(message)
                added.append(message)
            else:
                if (old := self._known.get(message.id)) is None:
                    added.append(message)
                elif mark(old) != mark(message):
                    edits.append(Edit(old, message))
                self._hold(message.id, message)
                gone.pop(message.id, None)
        removed = [self._known[key] for key in gone if self._held.pop(key, True) is None]
        for index, message in enumerate(copy):
            if (key := message.id or (index, mark(message))) not in self._known:
                written = self._without_id[mark(message)]
                added += [] if written else [message]
                self._hold(key, written.pop(0) if written else message)
        return Change(messages=tuple(added), edits=tuple(edits), removed=tuple(removed))

    def _hold(self, key: Hashable, message: BaseMessage) -> None:
        self._known[key], self._held[key] = message, None
