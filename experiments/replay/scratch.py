"""Where a replay writes: a copy of the thread's past, and a store that keeps nothing."""

import copy
from collections import deque
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, Op, PutOp, Result

from glassloop.threads.reading import Saver, read_branches


class Past:
    """A thread as it stood before each of its turns, which are asked for in order."""

    def __init__(self, source: Saver, thread: str) -> None:
        found = read_branches(source.list({"configurable": {"thread_id": thread}}))
        # Of the nested graphs, only one with a memory of its own outlives its task.
        kept = (saved for name, branch in found.items() if ":" not in name for saved in branch)
        self._ahead = deque(sorted(kept, key=lambda saved: saved.checkpoint["id"]))
        self._saver = InMemorySaver(serde=source.serde)
        self._versions: dict[str, Any] = {}

    def before(self, checkpoint_id: str) -> InMemorySaver:
        while self._ahead and self._ahead[0].checkpoint["id"] < checkpoint_id:
            self._add(self._ahead.popleft())
        return copy.deepcopy(self._saver, {id(self._saver.serde): self._saver.serde})

    def _add(self, saved: CheckpointTuple) -> None:
        where, checkpoint = saved.config["configurable"], saved.checkpoint
        known = self._versions.get(where["checkpoint_ns"], {})
        versions = self._versions[where["checkpoint_ns"]] = checkpoint["channel_versions"]
        values = checkpoint["channel_values"]
        new = {key: at for key, at in versions.items() if key in values or known.get(key) != at}
        root: Any = {"configurable": {**where, "checkpoint_id": None}}
        self._saver.put(saved.parent_config or root, checkpoint, saved.metadata, new)
        tasks = groupby(saved.pending_writes or (), lambda write: write[0])
        for place, (task, writes) in enumerate(tasks):
            self._saver.put_writes(saved.config, [w[1:] for w in writes], task, f"{place:09}")


class ReadOnly(BaseStore):
    def __init__(self, store: BaseStore) -> None:
        self._store, self.supports_ttl = store, store.supports_ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [None if isinstance(op, PutOp) else self._store.batch([op])[0] for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        store = self._store
        return [None if isinstance(op, PutOp) else (await store.abatch([op]))[0] for op in ops]
