"""Noticing that a thread's early checkpoints are gone.

A delta history is rebuilt from the writes of a checkpoint's ancestors, back to a whole copy.
Where an ancestor is missing, savers give what is left and say nothing.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from glassloop.base.io import Io
from glassloop.base.upstream.storage import Relay, keep_ids_after, since_whole_copy
from glassloop.threads.errors import StorageError


class Checked(Relay):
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
        histories = await super().history(config, channels, io)
        for key, history in histories.items():
            if not (saved and await self._is_whole(saved, key, history, io)):
                raise history_lost(config["configurable"]["thread_id"])
        return histories

    async def _is_whole(self, saved: CheckpointTuple, key: str, history: Any, io: Io) -> bool:
        updates, supersteps = since_whole_copy(saved).get(key, (0, 0))
        is_short, has_copy = len(history["writes"]) < updates, "seed" in history
        # The count alone can miss a loss, because parallel calls are one update of many writes.
        if not is_short and (has_copy or key != "messages"):
            return True
        oldest: CheckpointTuple | None = saved
        while oldest and oldest.parent_config:
            oldest = await super().load(oldest.parent_config, io)
        if oldest is None:
            return False
        if has_copy:  # a run that was under way during a prune counts from before that copy
            pruned_at = oldest.metadata["step"]
            return pruned_at >= 0 and supersteps > saved.metadata["step"] - pruned_at
        return not is_short and key not in oldest.checkpoint["channel_versions"]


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


def history_lost(thread_id: object) -> StorageError:
    return StorageError(
        f"Thread {str(thread_id)!r} has lost part of its history: it is stored as changes, and "
        "some of its earlier checkpoints were deleted. Restore them from a backup, or delete the "
        "thread. To drop old checkpoints safely, use `glassloop threads prune`."
    )
