"""What can go wrong with stored threads."""

from glassloop.base.errors import GlassloopError


class StorageError(GlassloopError):
    """Threads could not be read or written."""


class StoreUnavailable(StorageError):
    """The store did not answer, for as long as we would wait."""


class ThreadBusy(GlassloopError, TimeoutError):
    """Another run kept the thread for longer than this one would wait."""
