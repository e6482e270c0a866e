"""`history="delta"`: a thread is stored as its writes, and now and then whole."""

from collections.abc import Sequence
from typing import Any, Self

from langgraph.channels import DeltaChannel

from glassloop.base.errors import UsageError
from glassloop.threads.history.copies import are_same, copies
from glassloop.threads.history.reducer import IndexedReducer, apply_writes

SNAPSHOT_EVERY = 1000
"""Updates between two whole copies, at the most."""

FEW_WRITES = 24
"""A load may replay so many, however short the thread."""

SHARE = 1 / 3
"""A whole copy is due when a load replays, or a step makes void, more than this of the thread.

The copies of a thread that only grows then add up to three times its size.
"""


class MessagesChannel(DeltaChannel[Any]):
    """Asks for a whole copy when the writes are too many, or do not add up to the messages.

    A message that is edited in place makes no write. So beside the run's messages this keeps
    those that a load would give, and nobody else sees them. What it is loaded from stays as it is.
    """

    _stored: DeltaChannel[Any] | None = None
    """None until there is something to store: a run with no checkpointer never asks."""
    _is_due = _has_asked = False

    @property
    def snapshot_frequency(self) -> int:
        """LangGraph reads this as it makes a checkpoint, and obeys 0 at once."""
        if not self.is_available():
            return SNAPSHOT_EVERY
        if self._is_due or not (self._stored and are_same(self.value, self._stored.value)):
            self._stored = _plain(copies(self.value))
            self._is_due = self._has_asked = True
            return 0
        return SNAPSHOT_EVERY

    @snapshot_frequency.setter
    def snapshot_frequency(self, _: int) -> None:
        pass

    def from_checkpoint(self, checkpoint: Any) -> Self:
        loaded = super().from_checkpoint(checkpoint)
        loaded.reducer = IndexedReducer()
        if loaded.value:
            loaded._stored, loaded.value = _plain(loaded.value), copies(loaded.value)
        return loaded

    def replay_writes(self, writes: Sequence[Any]) -> None:
        self._stored = self._stored or _plain([])
        self._stored.replay_writes(writes)
        super().replay_writes(copies(writes))
        self._is_due = len(writes) > max(FEW_WRITES, len(self.value) * SHARE)

    def update(self, values: Sequence[Any]) -> bool:
        if not self._stored:
            return super().update(values)
        before, has_changed = len(self.value), super().update(values)
        written = sum(len(value) if type(value) is list else 1 for value in values)
        made_void = before + written - len(self.value)
        is_owed = self._is_due and not self._has_asked
        self._is_due, self._has_asked = is_owed or made_void > before * SHARE, False
        try:
            if made_void:
                self._stored.update(copies(values))
            else:  # it has only grown
                self._stored.value = [*self._stored.value, *copies(self.value[before:])]
        except UsageError:  # it removes a message that was added in place
            self._is_due = True
        return has_changed

    def copy(self) -> Any:
        """For a router, which reads the state with its node's writes. None of that is stored."""
        return _plain(list(self.value), self.reducer) if self.is_available() else history_channel()


def history_channel() -> MessagesChannel:
    return MessagesChannel(apply_writes)


def _plain(messages: list[Any], reducer: Any = apply_writes) -> DeltaChannel[Any]:
    channel: DeltaChannel[Any] = DeltaChannel(reducer)
    channel.value = messages
    return channel
