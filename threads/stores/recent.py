"""The histories of the long threads that this process has run lately.

What led up to a checkpoint never changes. So a history that was read once is brought up to date
from the checkpoints since, whichever process wrote those, and only from what is stored.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from glassloop.threads.history.copies import bytes_if_copied_whole

MOST_BYTES = 64 * 2**20
"""Of all the histories together. Those that were run longest ago go first."""

FEWEST_MESSAGES = 100
"""A shorter thread is read anew as quickly."""

MOST_CHECKPOINTS = 32
"""If there are more since, the one query for the whole history is quicker."""

Load = Callable[[RunnableConfig], CheckpointTuple | None]


class _Known(NamedTuple):
    checkpoint_id: str
    history: Any
    size: float


_UNKNOWN = _Known("", {"seed": None, "writes": []}, 0)


class RecentHistories:
    """Give these only to a `MessagesChannel`, which hands out copies of what it is loaded from.

    A history with a value that a copy would share, such as an array, is not kept.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._known: dict[tuple[str, str], _Known] = {}

    def has(self, saved: CheckpointTuple) -> bool:
        return _place(saved) in self._known

    def caught_up(self, saved: CheckpointTuple, load: Load) -> Any:
        """The history of a checkpoint's messages, or None if it is not near to one that we have."""
        known_id, known, _ = self._known.get(_place(saved), _UNKNOWN)
        writes: list[Any] = []
        for _ in range(MOST_CHECKPOINTS):
            if saved.checkpoint["id"] == known_id:
                return {"seed": known["seed"], "writes": known["writes"] + writes}
            if not (parent := saved.parent_config and load(saved.parent_config)):
                break
            saved = parent
            writes[:0] = [write for write in saved.pending_writes or () if write[1] == "messages"]
            if "messages" in saved.checkpoint["channel_values"]:
                return {"seed": saved.checkpoint["channel_values"]["messages"], "writes": writes}
        return None

    def keep(self, saved: CheckpointTuple, history: Any) -> None:
        seed = history.get("seed") or ()
        messages = getattr(seed, "value", seed)
        with self._mutex:
            known = self._known.pop(_place(saved), _UNKNOWN)
        if len(messages) < FEWEST_MESSAGES:
            return
        if seed is known.history["seed"]:  # it was caught up, so only the rest is yet to be weighed
            size, rest = known.size, history["writes"][len(known.history["writes"]) :]
        else:
            size, rest = 0, [messages, *history["writes"]]
        if (size := size + bytes_if_copied_whole(rest)) > MOST_BYTES:
            return
        with self._mutex:
            self._known[_place(saved)] = _Known(saved.checkpoint["id"], history, size)
            while sum(one.size for one in self._known.values()) > MOST_BYTES:
                del self._known[next(iter(self._known))]

    def forget(self, thread_id: str) -> None:
        with self._mutex:
            self._known = {at: known for at, known in self._known.items() if at[0] != thread_id}


def _place(saved: CheckpointTuple) -> tuple[str, str]:
    where = saved.config["configurable"]
    return str(where["thread_id"]), where.get("checkpoint_ns", "")
