"""Deleting, copying and pruning a thread, each in one transaction and under the thread's lock."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from langgraph.checkpoint.base import get_checkpoint_id

from glassloop.base.errors import UsageError, check_choice
from glassloop.base.io import ASYNC, SYNC, Io, run_now
from glassloop.threads.locks.thread_lock import lock_thread
from glassloop.threads.stores.checkpointer import INBOX, Checkpointer, Sql
from glassloop.threads.stores.pruning import make_latest_stand_alone, make_stand_alone

T = TypeVar("T")

_CUT_FROM_PARENT = "UPDATE checkpoints SET parent_checkpoint_id = NULL"
_COPY_WAITING_MESSAGES = f"""
    INSERT INTO {INBOX} SELECT ?, id, body, state, position FROM {INBOX}
    WHERE thread_id = ? AND state = 'accepted' AND body IS NOT NULL ON CONFLICT DO NOTHING
"""


class CheckpointerWithUpkeep(Checkpointer):
    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    async def adelete_thread(self, thread_id: str) -> None:
        await self.aprune([thread_id], strategy="delete")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with all its checkpoints to a new id."""
        run_now(self._locked(SYNC, self._copy, source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._locked(ASYNC, self._copy, source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run_now(self._prune(SYNC, thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._prune(ASYNC, thread_ids, strategy)

    def prune_thread(self, thread_id: str, graph: Any) -> int:
        """For `Threads.prune`, which counts what went, and may have the graph."""
        return run_now(self._locked(SYNC, partial(self._keep_latest, graph=graph), thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints that these runs made. Those of later runs read as before."""
        for thread_id in self._threads_of_runs(run_ids):
            run_now(self._locked(SYNC, partial(self._delete_runs, run_ids), thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        for thread_id in await self.aside(self._threads_of_runs, run_ids):
            await self._locked(ASYNC, partial(self._delete_runs, run_ids), thread_id)

    async def _locked(self, io: Io, change: Callable[..., T], *thread_ids: str) -> T:
        """Wait for the locks out here: the run that has one needs the store's threads to end."""
        ids = [*map(str, thread_ids)]
        async with AsyncExitStack() as locks:
            for thread_id in sorted(set(ids)):  # in one order, or two copies could deadlock
                lock = lock_thread(self, thread_id)
                await io.either(locks.enter_context, locks.enter_async_context, lock)
            return await io.either(change, partial(self.aside, change), *ids)

    async def _prune(self, io: Io, thread_ids: Sequence[str], strategy: str) -> None:
        if isinstance(thread_ids, str):
            raise UsageError(f"prune takes a list of ids. Write [{thread_ids!r}].")
        check_choice("strategy", strategy, ("keep_latest", "delete"))
        change, has_deleted = self._delete if strategy == "delete" else self._keep_latest, False
        try:
            for thread_id in thread_ids:
                await self._locked(io, change, thread_id)
                has_deleted = strategy == "delete"
        finally:
            if has_deleted:  # once for all, since it empties the log
                await io.either(self._erase_deleted, partial(self.aside, self._erase_deleted))

    def _delete(self, thread_id: str) -> None:
        lock_thread(self, thread_id).outside_its_run()  # raises inside a run on this thread
        has_inbox = self.is_inbox_made()

        def delete(sql: Sql) -> None:
            self._delete_rows(sql, self.TABLES, "thread_id = ?", thread_id)
            if has_inbox:
                sql(f"DELETE FROM {INBOX} WHERE thread_id = ?", thread_id)

        self._change_thread(thread_id, delete)
        self.recent.forget(thread_id)

    def _copy(self, source: str, target: str) -> None:
        if self.namespaces(target):
            raise UsageError(f"Thread {target!r} exists already. Copy to a new id.")
        has_inbox = self.is_inbox_made()

        def copy(sql: Sql) -> None:
            for table, columns in self.TABLES.items():
                rows = f"SELECT ?, {columns} FROM {table} WHERE thread_id = ?"
                into = f"{table} (thread_id, {columns})"
                sql(f"INSERT INTO {into} {rows} ON CONFLICT DO NOTHING", target, source)
            if has_inbox:
                sql(_COPY_WAITING_MESSAGES, target, source)

        self._change_thread(target, copy)

    def _keep_latest(self, thread_id: str, graph: Any = None) -> int:
        """Keep only the latest checkpoint of each graph that is still in play. Count the others.

        What a plain graph, which takes no lock, adds meanwhile stays.
        """
        newest, kept, forked_from = make_latest_stand_alone(self, thread_id, graph)

        def drop(sql: Sql) -> int:
            old = "thread_id = ? AND checkpoint_id <= ?"
            dropped = f"{old} AND checkpoint_id NOT IN ({', '.join('?' * len(kept))})"
            values = thread_id, newest, *kept
            [(count,)] = sql(f"SELECT count(*) FROM checkpoints WHERE {dropped}", *values)
            self._delete_rows(sql, [self.WRITES, "checkpoints"], dropped, *values)
            for one in forked_from:
                itself = "(thread_id, checkpoint_id) = (?, ?)"
                self._delete_rows(sql, [self.WRITES], itself, thread_id, one)
            self._change_rows(sql, "checkpoints", _CUT_FROM_PARENT, old, thread_id, newest)
            self._drop_unused_values(sql, thread_id)
            return int(count)

        count = self._change_thread(thread_id, drop) if kept else 0
        self._free_room()
        return count

    def _threads_of_runs(self, run_ids: Sequence[str]) -> set[str]:
        found = (saved for one in run_ids for saved in self.list(None, filter={"run_id": one}))
        return {saved.config["configurable"]["thread_id"] for saved in found}

    def _delete_runs(self, run_ids: Sequence[str], thread_id: str) -> None:
        stored = [*self.list({"configurable": {"thread_id": thread_id}})]
        doomed = {s.checkpoint["id"] for s in stored if s.metadata.get("run_id") in run_ids}
        for saved in stored:
            parent = saved.parent_config and get_checkpoint_id(saved.parent_config)
            if parent in doomed and saved.checkpoint["id"] not in doomed:
                make_stand_alone(self, saved)

        def drop(sql: Sql) -> None:
            itself = "(thread_id, checkpoint_id) = (?, ?)"
            children = "(thread_id, parent_checkpoint_id) = (?, ?)"
            for one in doomed:
                self._delete_rows(sql, [self.WRITES, "checkpoints"], itself, thread_id, one)
                self._change_rows(sql, "checkpoints", _CUT_FROM_PARENT, children, thread_id, one)
            self._drop_unused_values(sql, thread_id)

        self._change_thread(thread_id, drop)
        self._free_room()

    def _change_thread(self, thread_id: str, change: Callable[[Sql], Any]) -> Any:
        """A transaction of the one who holds this thread's lock."""
        return self.transaction(change)

    def _delete_rows(self, sql: Sql, tables: Iterable[str], where: str, *values: object) -> None:
        for table in tables:
            self._change_rows(sql, table, f"DELETE FROM {table}", where, *values)

    def _change_rows(self, sql: Sql, table: str, change: str, where: str, *values: object) -> None:
        """Each DELETE or UPDATE of checkpoints and writes goes this way, for SQLite's `scraps`."""
        sql(f"{change} WHERE {where}", *values)

    def _drop_unused_values(self, sql: Sql, thread_id: str) -> None:
        """For a store that keeps a checkpoint's values in a table of their own."""

    def _free_room(self) -> None:
        """For a store whose file is ours: let it shrink."""

    def _erase_deleted(self) -> None:
        """For a store whose file is ours: leave nothing in it of what was deleted."""
