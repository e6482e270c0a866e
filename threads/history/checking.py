"""Noticing that a thread's early checkpoints are gone.

A delta history is rebuilt from the writes of a checkpoint's ancestors, back to a whole copy.
Where an ancestor is missing, savers give what is left and say nothing.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from glassloop.base.io import Io
from glassloop.base.upstream.storage import (
    COMMAND_TASK,
    Relay,
    Saver,
    keep_ids_after,
    since_whole_copy,
    with_whole_values,
)
from glassloop.threads.errors import StorageError
from glassloop.threads.history.reducer import apply_writes
from glassloop.threads.stores.checkpointer import Checkpointer

T = TypeVar("T")

_DAMAGED = (
    "has lost part of its history: it is stored as changes, and some of its earlier checkpoints "
    "were deleted. Restore them from a backup, or delete the thread. To drop old checkpoints "
    "safely, use `glassloop threads prune`."
)


class HistoryLost(StorageError):
    """The ancestors of a checkpoint are missing."""

    checkpoint_id = ""


class HistoryCheckingSaver(Relay):
    """A saver that gives a history whole, or not at all."""

    _loaded: CheckpointTuple | None = None

    async def load(self, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
        self._loaded = saved = await super().load(config, io)
        if saved:
            keep_ids_after(saved.checkpoint["id"])
        return saved

    async def history(self, config: RunnableConfig, channels: Sequence[str], io: Io) -> Any:
        saved = self._loaded
        if not saved or saved.checkpoint["id"] != config["configurable"].get("checkpoint_id"):
            saved = await super().load(config, io)
        histories = dict(await super().history(config, channels, io))
        for key, history in histories.items():
            whole = saved and await self._whole(saved, key, history, io)
            histories[key] = whole or await self._since_prune(config, key, io)
        return histories

    async def _since_prune(self, config: RunnableConfig, key: str, io: Io) -> Any:
        """A prune during this read has either made the checkpoint whole, or dropped it."""
        place = config["configurable"]["thread_id"], config["configurable"]["checkpoint_id"]
        if not (saved := await super().load(config, io)):
            raise history_lost(*place, "was pruned or deleted while it was read. Read it again.")
        if key not in (values := saved.checkpoint["channel_values"]):
            raise history_lost(*place)
        return {"seed": values[key], "writes": []}

    async def _whole(self, saved: CheckpointTuple, key: str, history: Any, io: Io) -> Any:
        """The history, or None if a part of it is missing."""
        updates, supersteps = since_whole_copy(saved).get(key, (0, 0))
        is_short, has_copy = len(history["writes"]) < updates, "seed" in history
        # The count alone can miss a loss, because parallel calls are one update of many writes.
        if not is_short and (has_copy or key != "messages"):
            return history
        oldest: CheckpointTuple | None = saved
        while oldest and oldest.parent_config:
            oldest = await super().load(oldest.parent_config, io)
        if oldest is None or (is_short and not has_copy):
            return None
        if has_copy:  # a run that was under way during a prune counts from before that copy
            pruned_at = oldest.metadata["step"]
            was_pruned = pruned_at >= 0 and supersteps > saved.metadata["step"] - pruned_at
            return history if was_pruned else None
        if key not in oldest.checkpoint["channel_versions"]:
            return history
        values = (await io.blocking(with_first_input, self.saver, oldest)).checkpoint[
            "channel_values"
        ]
        return {**history, "seed": values[key]} if key in values else None


def with_empty_start(checkpoint: Any, new_versions: Any) -> tuple[Any, Any]:
    """A thread's first checkpoint with a whole copy of its messages, which are none.

    A load that arrives at a copy has missed no ancestor, and need not walk them again.
    """
    versions = checkpoint["channel_versions"]
    if not versions or "messages" in versions:
        return checkpoint, new_versions
    version = {"messages": max(versions.values())}
    values = {**checkpoint["channel_values"], "messages": []}
    seeded = {**checkpoint, "channel_values": values, "channel_versions": versions | version}
    return seeded, new_versions | version


def with_first_input(saver: Saver, oldest: CheckpointTuple) -> CheckpointTuple:
    """The first checkpoint of a thread that version 0.1.0 began with `Command(update=...)`.

    The messages of that were stored as writes to an earlier checkpoint, which itself was not.
    """
    values = oldest.checkpoint["channel_values"]
    if oldest.metadata["step"] != -1 or "messages" in values or not isinstance(saver, Checkpointer):
        return oldest
    writes = saver.stray_input(oldest.config, COMMAND_TASK)
    return with_whole_values(oldest, {"messages": apply_writes([], writes)}) if writes else oldest


def history_lost(thread_id: object, checkpoint_id: str = "", why: str = _DAMAGED) -> HistoryLost:
    lost = HistoryLost(f"Thread {str(thread_id)!r} {why}")
    lost.checkpoint_id = checkpoint_id
    return lost


async def despite_pruning(read: Callable[[], Awaitable[T]]) -> T:
    """Read again if a prune came between two queries. Real damage is at the same place twice."""
    failed_at = None
    while True:
        try:
            return await read()
        except HistoryLost as lost:
            if lost.checkpoint_id == failed_at:
                raise
            failed_at = lost.checkpoint_id
