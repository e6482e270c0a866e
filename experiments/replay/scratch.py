"""Where a replay writes: a checkpointer for one turn, and a store that keeps nothing."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START
from langgraph.store.base import BaseStore, Op, PutOp, Result

from glassloop.threads.reading import Saver, messages_at, read_branches


class Past:
    """The checkpoints that a turn can start from. They are read once, for all turns."""

    def __init__(self, source: Saver, thread: str, until: str | None) -> None:
        stored = source.list({"configurable": {"thread_id": thread}})
        found = read_branches(saved for saved in stored if not until or _id(saved) <= until)
        # Of the nested graphs, only one with a memory of its own outlives its task.
        self.branches = {name: branch for name, branch in found.items() if ":" not in name}
        self.by_id = {_id(saved): saved for branch in self.branches.values() for saved in branch}
        self.serde = source.serde

    def input_at(self, checkpoint_id: str) -> Any:
        return self.by_id[checkpoint_id].checkpoint["channel_values"].get(START)


class Scratch(InMemorySaver):
    """The thread as a turn found it. Only its last checkpoints are copied, whatever its length.

    That is the turn's own first checkpoint, less its input. So whatever came between two turns,
    be it a fork, an edit or the healing of a crash, is there as it was.
    """

    def __init__(self, past: Past, turn_id: str, entrypoint: str | None) -> None:
        super().__init__(serde=past.serde)
        self._past, self._messages = past, dict[str, Any]()
        for namespace, branch in past.branches.items():
            if before := branch[: bisect_right(branch, turn_id, key=_id)]:
                self._messages[_id(before[-1])] = messages_at(before)
                self._add(before[-1] if namespace else _without_input(before[-1], entrypoint))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        wanted = config["configurable"].get("checkpoint_id", "")
        return super().get_tuple(config) or self._past.by_id.get(wanted)

    # These walk back through `get_tuple`, and so into the past.
    get_delta_channel_history = BaseCheckpointSaver.get_delta_channel_history
    aget_delta_channel_history = BaseCheckpointSaver.aget_delta_channel_history

    def list(self, *args: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        """As after pruning: the oldest checkpoints hold all messages."""
        for saved in super().list(*args, **kwargs):
            if _id(saved) in self._messages:
                saved.checkpoint["channel_values"]["messages"] = self._messages[_id(saved)]
            yield saved

    def _add(self, saved: CheckpointTuple) -> None:
        root: Any = {"configurable": {**saved.config["configurable"], "checkpoint_id": None}}
        versions = saved.checkpoint["channel_versions"]
        self.put(saved.parent_config or root, saved.checkpoint, saved.metadata, versions)
        tasks = groupby(saved.pending_writes or (), lambda write: write[0])
        for place, (task, writes) in enumerate(tasks):
            self.put_writes(saved.config, [w[1:] for w in writes], task, f"{place:09}")


def _without_input(saved: CheckpointTuple, entrypoint: str | None) -> CheckpointTuple:
    """An `@entrypoint` is noted as having taken it. Only so is its name known to a reader."""
    values = {k: v for k, v in saved.checkpoint["channel_values"].items() if k != START}
    checkpoint: Any = {**saved.checkpoint, "channel_values": values}
    if entrypoint:
        taken = {START: checkpoint["channel_versions"][START]}
        checkpoint["versions_seen"] = {**checkpoint["versions_seen"], entrypoint: taken}
    return saved._replace(checkpoint=checkpoint, pending_writes=[])


def _id(saved: CheckpointTuple) -> str:
    return saved.checkpoint["id"]


class ReadOnly(BaseStore):
    def __init__(self, store: BaseStore) -> None:
        self._store, self.supports_ttl = store, store.supports_ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [None if isinstance(op, PutOp) else self._store.batch([op])[0] for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        store = self._store
        return [None if isinstance(op, PutOp) else (await store.abatch([op]))[0] for op in ops]
