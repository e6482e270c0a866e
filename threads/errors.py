"""What can go wrong with stored threads."""

from glassloop.base.errors import GlassloopError, UsageError


class StorageError(GlassloopError):
    """Threads could not be read or written."""


class StoreUnavailable(StorageError):
    """The store did not answer, for as long as we would wait."""


class ThreadBusy(GlassloopError, TimeoutError):
    """Another run kept the thread for longer than this one would wait."""


class UnknownThread(UsageError):
    """Its note names the stored threads. Its message, which a server may pass on, names none."""
