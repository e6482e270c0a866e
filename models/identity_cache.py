"""A small cache for things that are worked out from unhashable objects."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
SIZE = 32


class IdentityCache(Generic[T]):
    """Remembers a value for as long as it is asked for with the very same objects."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], tuple[object, object, T]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts empty, since the ids in the keys are those of the originals."""
        return type(self), ()

    def get(self, objects: Sequence[object], make: Callable[[], T], equal: object = None) -> T:
        """The value for these objects. It is made again when `equal` has changed."""
        key = tuple(map(id, objects))
        entry = self._entries.get(key)
        if entry is None or entry[1] != equal:
            entry = (tuple(objects), equal, make())  # Holding the objects keeps their ids taken.
            with self._lock:
                self._entries[key] = entry
                if len(self._entries) > SIZE:
                    del self._entries[next(iter(self._entries))]
        return entry[2]
