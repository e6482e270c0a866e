"""Deleting, copying and pruning a thread, each in one transaction and under the thread's lock."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any

from langgraph.checkpoint.base import get_checkpoint_id

from glassloop.base.errors import UsageError, check_choice
from glassloop.threads.locks.thread_lock import lock_thread
from glassloop.threads.stores.checkpointer import INBOX, Checkpointer, Sql
from glassloop.threads.stores.pruning import make_latest_stand_alone, make_stand_alone

_CUT_FROM_PARENT = "UPDATE checkpoints SET parent_checkpoint_id = NULL WHERE"
_COPY_WAITING_MESSAGES = f"""
    INSERT INTO {INBOX} SELECT ?, id, body, state, position FROM {INBOX}
    WHERE thread_id = ? AND state = 'accepted' AND body IS NOT NULL ON CONFLICT DO NOTHING
"""


class CheckpointerWithUpkeep(Checkpointer):
    def delete_thread(self, thread_id: str) -> None:
        self.delete_threads(thread_id)

    def delete_threads(self, *thread_ids: str) -> None:
        """Delete threads for good, each once no run is using it."""
        deleted = 0
        try:
            for thread_id in thread_ids:
                self._delete(thread_id)
                deleted += 1
        finally:
            if deleted:  # once for all, since it empties the log
                self._erase_deleted()

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with all its checkpoints to a new id, once no run is using it."""
        source, target = str(source_thread_id), str(target_thread_id)

        def copy(sql: Sql) -> None:
            for table, columns in self.TABLES.items():
                rows = f"SELECT ?, {columns} FROM {table} WHERE thread_id = ?"
                into = f"{table} (thread_id, {columns})"
                sql(f"INSERT INTO {into} {rows} ON CONFLICT DO NOTHING", target, source)
            if self.has_inbox:
                sql(_COPY_WAITING_MESSAGES, target, source)

        with ExitStack() as locks:
            for thread_id in sorted({source, target}):  # in one order, or two copies could deadlock
                locks.enter_context(lock_thread(self, thread_id))
            if self.namespaces(target):
                raise UsageError(f"Thread {target!r} exists already. Copy to a new id.")
            self._change_thread(target, copy)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """LangGraph's way to prune. `Threads.prune` also counts, and can use the graph."""
        _check_prune(thread_ids, strategy)
        if strategy == "delete":
            self.delete_threads(*thread_ids)
        else:
            for thread_id in thread_ids:
                self.prune_thread(thread_id)

    def prune_thread(self, thread_id: str, graph: Any = None) -> int:
        """Keep only the latest checkpoint of each graph that is still in play. Count the others.

        What a plain graph, which takes no lock, adds meanwhile stays.
        """
        thread_id = str(thread_id)

        def drop(sql: Sql) -> int:
            old = "thread_id = ? AND checkpoint_id <= ?"
            dropped = f"{old} AND checkpoint_id NOT IN ({', '.join('?' * len(kept))})"
            values = thread_id, newest, *kept
            [(count,)] = sql(f"SELECT count(*) FROM checkpoints WHERE {dropped}", *values)
            for table in (self.WRITES, "checkpoints"):
                sql(f"DELETE FROM {table} WHERE {dropped}", *values)
            sql(f"{_CUT_FROM_PARENT} {old}", *values[:2])
            self._drop_unused_values(sql, thread_id)
            return int(count)

        with lock_thread(self, thread_id):
            newest, kept = make_latest_stand_alone(self, thread_id, graph)
            count = self._change_thread(thread_id, drop) if kept else 0
        self._free_room()
        return count

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints that these runs made. Those of later runs read as before."""
        for thread_id in self._threads_of_runs(run_ids):
            self._delete_runs(set(run_ids), thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        for thread_id in await self.aside(self._threads_of_runs, run_ids):
            await self._aside_with_locks(partial(self._delete_runs, set(run_ids)), thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._aside_with_locks(self.delete_thread, thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._aside_with_locks(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        _check_prune(thread_ids, strategy)
        prune = self._delete if strategy == "delete" else self.prune_thread
        try:
            for thread_id in thread_ids:
                await self._aside_with_locks(prune, thread_id)
        finally:
            if strategy == "delete":
                await self.aside(self._erase_deleted)

    def _threads_of_runs(self, run_ids: Sequence[str]) -> set[str]:
        found = (saved for one in run_ids for saved in self.list(None, filter={"run_id": one}))
        return {saved.config["configurable"]["thread_id"] for saved in found}

    def _delete_runs(self, run_ids: set[str], thread_id: str) -> None:
        def drop(sql: Sql) -> None:
            for values in ((thread_id, checkpoint_id) for checkpoint_id in doomed):
                for table in (self.WRITES, "checkpoints"):
                    sql(f"DELETE FROM {table} WHERE (thread_id, checkpoint_id) = (?, ?)", *values)
                sql(f"{_CUT_FROM_PARENT} (thread_id, parent_checkpoint_id) = (?, ?)", *values)
            self._drop_unused_values(sql, thread_id)

        with lock_thread(self, thread_id):
            stored = [*self.list({"configurable": {"thread_id": thread_id}})]
            doomed = {s.checkpoint["id"] for s in stored if s.metadata.get("run_id") in run_ids}
            for saved in stored:
                parent = saved.parent_config and get_checkpoint_id(saved.parent_config)
                if parent in doomed and saved.checkpoint["id"] not in doomed:
                    make_stand_alone(self, saved)
            self._change_thread(thread_id, drop)
        self._free_room()

    def _delete(self, thread_id: str) -> None:
        def delete(sql: Sql) -> None:
            for table in [*self.TABLES, INBOX] if self.has_inbox else self.TABLES:
                sql(f"DELETE FROM {table} WHERE thread_id = ?", thread_id)

        with lock_thread(self, thread_id := str(thread_id)).outside_its_run():
            self._change_thread(thread_id, delete)
        self.recent.forget(thread_id)

    async def _aside_with_locks(self, change: Callable[..., object], *thread_ids: str) -> None:
        """Wait for the locks out here: the run that has one needs the store's threads to end."""
        async with AsyncExitStack() as locks:
            for thread_id in sorted(set(map(str, thread_ids))):
                await locks.enter_async_context(lock_thread(self, thread_id))
            await self.aside(change, *thread_ids)

    def _change_thread(self, thread_id: str, change: Callable[[Sql], Any]) -> Any:
        """A transaction of the one who holds this thread's lock."""
        return self.transaction(change)

    def _drop_unused_values(self, sql: Sql, thread_id: str) -> None:
        """For a store that keeps a checkpoint's values in a table of their own."""

    def _free_room(self) -> None:
        """For a store whose file is ours: let it shrink."""

    def _erase_deleted(self) -> None:
        """For a store whose file is ours: leave nothing in it of what was deleted."""


def _check_prune(thread_ids: Sequence[str], strategy: str) -> None:
    if isinstance(thread_ids, str):
        raise UsageError(f"prune takes a list of ids. Write [{thread_ids!r}].")
    check_choice("strategy", strategy, ("keep_latest", "delete"))
