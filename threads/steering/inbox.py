"""Where messages wait for a thread's agent: in a table of our stores, or else in memory."""

import json
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import ClassVar, Literal, NamedTuple

from langchain_core.messages import HumanMessage

from glassloop.base.io import ASYNC
from glassloop.base.metadata_keys import STEERED
from glassloop.base.upstream.storage import Saver
from glassloop.threads.locks.identity import store_of
from glassloop.threads.stores.checkpointer import INBOX, Checkpointer, Sql

State = Literal["offered", "accepted", "refused"]


class Entry(NamedTuple):
    thread_id: str
    id: str
    body: str | None
    """The message's fields as JSON. None asks the turn to stop."""
    state: State = "offered"

    def message(self) -> HumanMessage:
        fields = json.loads(self.body or "")
        return HumanMessage(**fields, id=self.id, response_metadata={STEERED: True})


class TableInbox:
    """Each statement is safe to send twice, as it is after a lost connection."""

    def __init__(self, saver: Checkpointer) -> None:
        self.store, self._sql = ("table", store_of(saver)[0]), saver.query
        self._saver, self.aside = saver, saver.aside

    def add(self, entry: Entry) -> None:
        place = f"SELECT coalesce(max(position), 0) + 1 FROM {INBOX} WHERE thread_id = ?"
        insert = f"INSERT INTO {INBOX} VALUES (?, ?, ?, ?, ({place})) ON CONFLICT DO NOTHING"
        self._saver.make_inbox()
        self._sql(insert, *entry, entry.thread_id)

    def find(self, field: str, *values: str) -> list[Entry]:
        """The oldest first."""
        if not self._saver.is_inbox_made():
            return []
        where = f"{field} IN ({', '.join('?' * len(values))})"
        select = f"SELECT thread_id, id, body, state FROM {INBOX} WHERE {where} ORDER BY position"
        return [Entry(*row) for row in self._sql(select, *values)]

    async def has_any(self, thread_id: str) -> bool:
        """Runs that start together ask with one query."""
        self._saver.check_usable()
        return bool(await self._saver.inbox_reads.call(self._have_any, thread_id, ASYNC))

    def _have_any(self, thread_ids: list[str]) -> list[bool]:
        found = {entry.thread_id for entry in self.find("thread_id", *thread_ids)}
        return [thread_id in found for thread_id in thread_ids]

    def settle(self, id: str, state: State) -> bool:
        """Accept or refuse an offer. False if it has been decided otherwise."""

        def update(sql: Sql) -> bool:
            sql(f"UPDATE {INBOX} SET state = ? WHERE id = ? AND state = 'offered'", state, id)
            return bool(sql(f"SELECT 1 FROM {INBOX} WHERE id = ? AND state = ?", id, state))

        return self._saver.transaction(update)

    def remove(self, thread_id: str, ids: Collection[str]) -> None:
        """A copy of the thread has messages with the same ids, and keeps them."""
        for id in ids:
            self._sql(f"DELETE FROM {INBOX} WHERE thread_id = ? AND id = ?", thread_id, id)


class MemoryInbox:
    """The same for any other checkpointer, within this process."""

    _entries: ClassVar[dict[str, tuple["MemoryInbox", Entry]]] = {}
    """An entry keeps its saver alive, so that no later saver is taken for the same store."""
    _mutex = threading.Lock()

    def __init__(self, saver: Saver) -> None:
        self.store, self._saver = ("memory", store_of(saver)[0]), saver

    async def aside(self, function: Callable[..., object], *args: object) -> None:
        function(*args)  # nothing here blocks

    def add(self, entry: Entry) -> None:
        self._entries[entry.id] = self, entry

    def find(self, field: str, value: str) -> list[Entry]:
        own = (entry for inbox, entry in self._entries.copy().values() if inbox.store == self.store)
        return [entry for entry in own if getattr(entry, field) == value]

    async def has_any(self, thread_id: str) -> bool:
        return bool(self.find("thread_id", thread_id))

    def settle(self, id: str, state: State) -> bool:
        with self._mutex, suppress(KeyError):
            if (entry := self._entries[id][1]).state in ("offered", state):
                self.add(entry._replace(state=state))
                return True
        return False

    def remove(self, thread_id: str, ids: Collection[str]) -> None:
        with self._mutex:
            for id in ids:
                self._entries.pop(id, None)


Inbox = TableInbox | MemoryInbox


def inbox_of(saver: Saver) -> Inbox:
    if isinstance(saver, Checkpointer) and saver.has_inbox:
        return TableInbox(saver)
    return MemoryInbox(saver)
