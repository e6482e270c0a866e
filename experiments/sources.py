"""The stored threads that an experiment reads."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from glassloop.base.errors import UsageError
from glassloop.threads.reading import Saver
from glassloop.threads.stores.opening import open_checkpointer


def opened(source: Any) -> AbstractContextManager[Saver]:
    """The checkpointer of what `Threads` takes. It is closed only if it is opened here."""
    if isinstance(source, str | os.PathLike):
        return open_checkpointer(source, create=False)
    saver = getattr(source, "checkpointer", source)
    if not isinstance(saver, BaseCheckpointSaver):
        raise UsageError("Give a database, a checkpointer, or a graph that has one.")
    return nullcontext(saver)
