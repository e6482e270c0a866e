"""Waking the async calls that are being waited for, so that they need not poll for a stop."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

_alarms: WeakValueDictionary[object, asyncio.Future[None]] = WeakValueDictionary()
"""One for each event loop in which somebody waits."""


def alarm() -> asyncio.Future[None]:
    """A future that ends at the next `ring`. Get it before you look whether to wait."""
    loop = asyncio.get_running_loop()
    if (found := _alarms.get(loop)) is None or found.done():
        found = _alarms[loop] = loop.create_future()
    return found


def ring() -> None:
    """From any thread. It wakes all who wait, and each looks whether it was meant."""
    for reference in _alarms.valuerefs():
        if found := reference():
            with suppress(RuntimeError):  # its loop is closed
                found.get_loop().call_soon_threadsafe(_end, found)


def _end(found: asyncio.Future[None]) -> None:
    if not found.done():
        found.set_result(None)
