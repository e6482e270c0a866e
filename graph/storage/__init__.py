"""Where threads are kept."""

import os

from glassloop.graph.storage.sqlite import SqliteCheckpointer


def open_checkpointer(where: str | os.PathLike[str]) -> SqliteCheckpointer:
    """A ready checkpointer, for `invoke` and `ainvoke` alike. It is also a context manager."""
    return SqliteCheckpointer(where)
