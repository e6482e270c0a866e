"""Reading stored threads from any checkpointer, without the graph that wrote them."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from glassloop.base.errors import UsageError
from glassloop.base.io import run_now
from glassloop.base.text import one_line
from glassloop.base.upstream import stored_tasks
from glassloop.base.upstream.storage import Saver
from glassloop.threads.errors import UnknownThread
from glassloop.threads.history.checking import despite_pruning
from glassloop.threads.history.reducer import apply_writes
from glassloop.threads.reading.branches import (
    Branch,
    early_results,
    message_writes,
    messages_at,
    read_branches,
    whole_copy,
)
from glassloop.threads.reading.calls import Pause
from glassloop.threads.reading.records import StoredTurn
from glassloop.threads.reading.turns import turns_of
from glassloop.threads.stores.checkpointer import Checkpointer


def thread_ids(checkpointer: Saver, limit: int | None = None) -> list[str]:
    """Every thread's id, the most recently used first."""
    if isinstance(checkpointer, Checkpointer):
        return checkpointer.thread_ids(limit)
    latest: dict[str, str] = {}
    for saved in checkpointer.list(None):
        thread_id = saved.config["configurable"]["thread_id"]
        latest[thread_id] = max(latest.get(thread_id, ""), saved.checkpoint["id"])
    return sorted(latest, key=latest.__getitem__, reverse=True)[:limit]


def latest_thread(checkpointer: Saver) -> str:
    if not (ids := thread_ids(checkpointer, 1)):
        raise UsageError("No thread is stored there yet. `glassloop demo` stores one.")
    return ids[0]


def read_messages(checkpointer: Saver, thread_id: str) -> list[BaseMessage]:
    """The thread as it stands, with the results of the calls that finished before a stop."""
    where: Any = {"configurable": {"thread_id": str(thread_id), "checkpoint_ns": ""}}

    async def read() -> Branch:
        if not (latest := checkpointer.get_tuple(where)):
            raise _unknown(checkpointer, thread_id)
        stored = checkpointer.list(where) if whole_copy(latest) is None else [latest]
        return read_branches(stored, to_whole_copy=True)[""]

    *_, latest = branch = run_now(despite_pruning(read))
    thread = messages_at(branch)
    with suppress(UsageError):  # the write that crashed the run may be among these
        early = map(early_results, stored_tasks.tasks_of(latest, None))
        thread = apply_writes(thread, [*message_writes(latest), *early])
    return thread


def read_turns(checkpointer: Saver, thread_id: str, until: str | None = None) -> list[StoredTurn]:
    """The turns of the thread's current branch, oldest first, with all that ran inside them.

    With a checkpoint's id as `until`, the branch is the one that ends there.
    """

    async def read() -> dict[str, Branch]:
        stored = checkpointer.list({"configurable": {"thread_id": str(thread_id)}})
        return read_branches(s for s in stored if not until or s.checkpoint["id"] <= until)

    if "" not in (found := run_now(despite_pruning(read))):
        raise _unknown(checkpointer, thread_id)
    return turns_of(found)


def branch_named(checkpointer: Saver, thread: str | RunnableConfig) -> tuple[str, str | None]:
    """From a thread's id or its config: that id, and the checkpoint at which its branch ends."""
    where = thread.get("configurable", {}) if isinstance(thread, dict) else {"thread_id": thread}
    name, until = str(where.get("thread_id")), where.get("checkpoint_id")
    if until and not checkpointer.get_tuple({"configurable": {**where, "checkpoint_ns": ""}}):
        raise UsageError(f"Thread {name!r} has no checkpoint {until!r}. See get_state_history.")
    return name, until


def choose_turn(turns: list[StoredTurn], number: int | None) -> int:
    """The index of a turn. People count from 1, or back from -1; the default is the latest."""
    if not turns:
        raise UsageError("This thread has no turn yet. Run the graph on it first.")
    number = -1 if number is None else number
    if not isinstance(number, int) or not 0 < abs(number) <= len(turns):
        raise UsageError(
            f"There is no turn {number!r}: the thread has {len(turns):,} "
            f"turn{'s' if turns[1:] else ''}. The first is 1, and the latest is -1."
        )
    return number - 1 if number > 0 else len(turns) + number


def awaiting_approval(checkpointer: Saver, thread_id: str) -> list[str]:
    """The tools whose calls the thread's `approve=` pause asks about, if it has one."""
    saved = checkpointer.get_tuple({"configurable": {"thread_id": str(thread_id)}})
    tasks = stored_tasks.tasks_of(saved, None) if saved else ()
    asking = (task for task in tasks if task.node == "approve" and not task.finished)
    calls = (call for task in asking for asked in task.questions for call in Pause(asked).calls)
    return list(dict.fromkeys(call["name"] for call in calls))


def _unknown(checkpointer: Saver, thread_id: str) -> UsageError:
    ids = thread_ids(checkpointer)
    some = ", ".join(repr(one_line(known, 60)) for known in ids[:5])
    more = f", and {len(ids) - 5} more" if len(ids) > 5 else ""
    stored = f"The stored ones are {some}{more}." if ids else "No thread is stored there yet."
    error = UnknownThread(f"There is no thread {thread_id!r}.")
    error.add_note(stored)
    return error
