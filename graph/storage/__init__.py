"""Where threads are kept."""

import os

from glassloop.graph.storage.errors import StorageError
from glassloop.graph.storage.sqlite import SqliteCheckpointer


def open_checkpointer(where: str | os.PathLike[str], *, create: bool = True) -> SqliteCheckpointer:
    """A ready checkpointer, for `invoke` and `ainvoke` alike. It is also a context manager."""
    if not create and not os.path.exists(where):
        raise StorageError(f"There is no database at {where}. Check the path.")
    return SqliteCheckpointer(where)
