"""Reading, steering and looking after threads: what `glassloop threads` does."""

import builtins
import os
import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from pydantic_core import to_jsonable_python

from glassloop.base.errors import GlassloopError, UsageError
from glassloop.base.io import ASYNC
from glassloop.base.text import dollars, one_line
from glassloop.base.usage import Usage
from glassloop.threads.locks.thread_lock import lock_thread
from glassloop.threads.reading import (
    StoredTurn,
    ThreadInfo,
    each_thread,
    format_trace,
    read_messages,
    read_turns,
    thread_info,
)
from glassloop.threads.steering import sending
from glassloop.threads.steering.inbox import inbox_of
from glassloop.threads.stores.arrays import as_plain
from glassloop.threads.stores.checkpointer import Checkpointer
from glassloop.threads.stores.opening import open_checkpointer
from glassloop.threads.stores.upkeep import CheckpointerWithUpkeep


class Threads:
    """The threads of a store, whichever graph wrote them.

    Args:
        source: What `open_checkpointer` takes, a checkpointer, or a graph that has one.
    """

    def __init__(self, source: Any) -> None:
        is_place = isinstance(source, str | os.PathLike)
        self._opened = open_checkpointer(source, create=False) if is_place else None
        self._graph = source if hasattr(source, "checkpointer") else None
        saver = self._opened or getattr(source, "checkpointer", source)
        if not isinstance(saver, BaseCheckpointSaver):
            raise UsageError("Threads needs a database, a checkpointer, or a graph that has one.")
        self._saver = saver

    def __iter__(self) -> Iterator[ThreadInfo]:
        """As `list`, but each thread is read when its turn comes."""
        return each_thread(self._saver)

    def list(self, limit: int | None = None) -> builtins.list[ThreadInfo]:
        """The most recently used first."""
        if limit is not None and limit < 0:
            raise UsageError(f"limit must be 0 or more, not {limit}.")
        return [*islice(self, limit)]

    def messages(self, thread_id: str) -> builtins.list[BaseMessage]:
        """The whole conversation, with the results that an unfinished turn has so far."""
        return read_messages(self._saver, thread_id)

    def show(self, thread_id: str) -> str:
        """The conversation as `format_trace` gives it, and then the turns of nested agents."""
        shown, saver = format_trace(self.messages(thread_id)), self._saver
        if isinstance(saver, Checkpointer) and not any(saver.namespaces(str(thread_id))):
            return shown  # without reading each of its steps
        return "\n\n".join(filter(None, [shown, *_nested_traces(read_turns(saver, thread_id))]))

    def export(self, thread_id: str) -> dict[str, Any]:
        """The thread as JSON's types. Its `messages` are valid input for an agent."""
        messages = self.messages(thread_id)
        info = thread_info(self._saver, self._latest(thread_id))
        exported = {
            "thread_id": info.id,
            "updated": info.updated.isoformat(),
            "status": info.status,
            "stop_reason": info.stop_reason,
            "messages": list(map(_as_dict, messages)),
        }
        plain = to_jsonable_python(
            exported, fallback=as_plain, bytes_mode="base64", inf_nan_mode="null"
        )
        return dict(plain)

    def delete(self, *thread_id: str) -> None:
        """Delete threads for good, each once no run is using it. An unknown id deletes none."""
        for one in thread_id:
            self._latest(one)
        if isinstance(self._saver, CheckpointerWithUpkeep) and self._saver.has_inbox:
            self._saver.prune(thread_id, strategy="delete")
            return
        for one in thread_id:
            with lock_thread(self._saver, one).outside_its_run():
                self._saver.delete_thread(str(one))
                inbox = inbox_of(self._saver)  # the saver knows nothing of it
                inbox.remove(str(one), [entry.id for entry in inbox.find("thread_id", str(one))])

    def steer(self, thread_id: str, message: str | HumanMessage) -> bool:
        """Add a user's message to the turn that is running or paused, before its next model call.

        True: it is stored, and reaches the model once, in this run or else in the next. False: no
        turn is under way and nothing was stored, so send the message as a new turn.
        """
        return sending.steer(self._saver, str(thread_id), message)

    def stop(self, thread_id: str) -> bool:
        """End the running turn, and the agents inside it, as `cancelled`. False if none runs."""
        return sending.stop(self._saver, str(thread_id))

    async def asteer(self, thread_id: str, message: str | HumanMessage) -> bool:
        return await ASYNC.blocking(self.steer, thread_id, message)

    async def astop(self, thread_id: str) -> bool:
        return await ASYNC.blocking(self.stop, thread_id)

    def copy(self, thread_id: str, new_id: str) -> None:
        """Copy a thread, with its earlier steps and any pause, once no run is using it."""
        self._latest(thread_id)
        self._ours("Copying").copy_thread(thread_id, new_id)

    def prune(self, *thread_id: str) -> int:
        """Drop the old checkpoints of these threads, or of all, and say how many went.

        The conversation, the state and any pause stay. Time travel to before now ends.
        """
        saver = self._ours("Pruning")
        for one in thread_id:
            self._latest(one)
        dropped, failures = 0, []
        for one in thread_id or saver.thread_ids():
            try:
                dropped += saver.prune_thread(one, self._graph)
            except GlassloopError as error:  # a busy or damaged thread must not hold up the rest
                failures.append(error)
        if failures:
            others = f" {len(failures) - 1} more could not be pruned." if failures[1:] else ""
            rest = f" Other threads lost {dropped} old checkpoints." if dropped else ""
            raise type(failures[0])(f"{failures[0]}{others}{rest}") from failures[0]
        return dropped

    def close(self) -> None:
        """Close the database, if it was opened here."""
        if self._opened:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ours(self, task: str) -> CheckpointerWithUpkeep:
        if not isinstance(self._saver, CheckpointerWithUpkeep):
            raise UsageError(f"{task} needs a store that open_checkpointer has opened.")
        self._saver.check_writable()
        return self._saver

    def _latest(self, thread_id: str) -> CheckpointTuple:
        if saved := self._saver.get_tuple({"configurable": {"thread_id": str(thread_id)}}):
            return saved
        raise UsageError(
            f"There is no thread {thread_id!r}. `glassloop threads list` shows those there are."
        )


def _nested_traces(turns: list[StoredTurn]) -> Iterator[str]:
    for number, outer in enumerate(turns, 1):
        for path, turn in outer.walk():
            if not (path and turn.is_agent):
                continue
            tokens = f", tokens: {turn.tokens:,}" if turn.tokens else ""  # a model may report none
            cost = Usage.total(turn.usages).cost
            spent = f"steps: {turn.step_count}{tokens}{f', cost: {dollars(cost)}' if cost else ''}"
            title = one_line(f"{'/'.join(path)}, in turn {number} ({spent}, {turn.ending})", 400)
            made = (message for step in turn.steps for message in step.made)
            trace = format_trace(filter(None, [turn.question, *made]))
            yield f"{'agent':<8}{title}\n{textwrap.indent(trace, '  ')}"


def _as_dict(message: BaseMessage) -> dict[str, Any]:
    """Without the empty fields, some of which LangChain would read back as a provider's own."""
    fields = ((key, item) for key, item in message.model_dump().items() if item is not None)
    return {key: item for key, item in fields if key in ("content", "artifact") or item}
