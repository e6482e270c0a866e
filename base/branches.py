"""Which checkpoints of a nested graph belong to the branch that its thread is on.

LangGraph gives a graph that remembers one history for the whole thread, and goes on from its
latest checkpoint. After a fork, that may be from the branch that was left.
"""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, get_checkpoint_id

from glassloop.base.io import Io


class StoredThread:
    """Checkpoints' ids sort by time."""

    def __init__(self, saver: BaseCheckpointSaver[Any], thread_id: str, io: Io) -> None:
        self._saver, self._thread_id, self._io = saver, thread_id, io

    async def get(self, namespace: str, id: str | None = None) -> CheckpointTuple | None:
        saver = self._saver
        return await self._io.either(saver.get_tuple, saver.aget_tuple, self._at(namespace, id))

    async def before(self, namespace: str, id: str | None) -> CheckpointTuple | None:
        """The latest that was stored before this id, on any branch."""
        if id is None:
            return await self.get(namespace)
        where, before = self._at(namespace), self._at(namespace, id)
        if self._io.is_async:
            found = [one async for one in self._saver.alist(where, before=before, limit=1)]
        else:
            found = list(self._saver.list(where, before=before, limit=1))
        return found[0] if found else None

    async def end_on_branch(self, namespace: str, tip: str, end: str | None = None) -> str | None:
        """The id before which this graph's latest checkpoint is on the branch that leads to `tip`.

        It is `end` as given, unless a fork has left that checkpoint behind. The root graph's
        checkpoints are read back only as far as the step that ran the nested one.
        """
        nested = await self.before(namespace, end)
        at = await self.get("", tip) if nested else None
        while nested and at and at.parent_config:
            step, ran_at = nested.metadata.get("parents", {}).get(""), nested.checkpoint["id"]
            parent = str(get_checkpoint_id(at.parent_config))
            if not (step and step < at.checkpoint["id"]):
                break
            at = await self.before("", at.checkpoint["id"])
            if at and (left := at.checkpoint["id"]) != parent:  # a fork from `parent`
                if parent < step <= left or (step == parent and ran_at < left):
                    nested = await self.before(namespace, end := parent)
                at = await self.get("", parent)
        return end

    def _at(self, namespace: str, id: str | None = None) -> Any:
        where = {"thread_id": self._thread_id, "checkpoint_ns": namespace}
        return {"configurable": where | ({"checkpoint_id": id} if id else {})}
