"""Following a thread's messages from write to write, to tell what each one changed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypedDict

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolCall, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from glassloop.base.fates import before_edits
from glassloop.threads.reading.calls import StoredCall
from glassloop.threads.reading.records import Edit, content_key


class Change(TypedDict):
    """The fields of a `StoredStep` that say what it did to the messages."""

    messages: tuple[BaseMessage, ...]
    edits: tuple[Edit, ...]
    removed: tuple[BaseMessage, ...]


class MessageFollower:
    """A write may repeat what the thread has: a subgraph hands all of its input back."""

    def __init__(self) -> None:
        self._known: dict[Hashable, BaseMessage] = {}
        self._in_thread: dict[Hashable, None] = {}
        self._without_id: dict[Hashable, list[BaseMessage]] = defaultdict(list)

    def follow(
        self, writes: Iterable[Sequence[BaseMessage]], copy: Sequence[BaseMessage] = ()
    ) -> Change:
        """What is new in some writes, and then in a whole copy of the thread."""
        added, edits, gone = [], [], dict[Hashable, None]()
        for message in (message for write in writes for message in write):
            if isinstance(message, RemoveMessage):
                is_all = message.id == REMOVE_ALL_MESSAGES
                gone |= self._in_thread if is_all else {message.id: None}
            elif message.id is None:
                self._without_id[content_key(message)].append(message)
                added.append(message)
            else:
                if (old := self._known.get(message.id)) is None:
                    added.append(message)
                elif content_key(old) != content_key(message):
                    edits.append(Edit(old, message))
                self._keep(message.id, message)
                gone.pop(message.id, None)
        removed = [self._known[key] for key in gone if self._in_thread.pop(key, True) is None]
        for index, message in enumerate(copy):
            if (key := message.id or (index, content_key(message))) not in self._known:
                written = self._without_id[content_key(message)]
                added += [] if written else [message]
                self._keep(key, written.pop(0) if written else message)
        return Change(messages=tuple(added), edits=tuple(edits), removed=tuple(removed))

    def _keep(self, key: Hashable, message: BaseMessage) -> None:
        self._known[key], self._in_thread[key] = message, None


class CallFollower:
    """Pairs each result with its call, as the model made it and as it was edited."""

    def __init__(self) -> None:
        self._originals: dict[str | None, ToolCall] = {}
        self._calls: dict[str | None, ToolCall] = {}
        self._open: dict[str | None, ToolCall] = {}

    @property
    def open_calls(self) -> list[ToolCall]:
        """Those of the latest reply that have no result yet."""
        return [self._calls[id] for id in self._open]

    def follow(self, added: Sequence[BaseMessage], edits: Sequence[Edit] = ()) -> None:
        for message in added:
            if isinstance(message, AIMessage):
                self._open = {call["id"]: call for call in message.tool_calls}
                self._calls |= self._open
                self._originals |= self._open | before_edits(message)
            elif isinstance(message, ToolMessage):
                self._open.pop(message.tool_call_id, None)
        for _, new in edits:
            self._calls |= {call["id"]: call for call in getattr(new, "tool_calls", ())}

    def answered_by(self, messages: Sequence[BaseMessage]) -> list[ToolCall]:
        """The earlier calls whose results are among the messages."""
        own = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
        ids = (message.tool_call_id for message in messages if isinstance(message, ToolMessage))
        return [self._calls[id] for id in ids if id in self._calls and id not in own]

    def paired(
        self, calls: Iterable[ToolCall], messages: Sequence[BaseMessage]
    ) -> tuple[StoredCall, ...]:
        results = {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
        return tuple(StoredCall(c, self._original(c), results.get(c["id"] or "")) for c in calls)

    def _original(self, call: ToolCall) -> ToolCall | None:
        first = self._originals.get(call["id"], call)
        # As text, since NaN is not equal to itself.
        is_same = (first["name"], repr(first["args"])) == (call["name"], repr(call["args"]))
        return None if is_same else first
