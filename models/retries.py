"""Waiting out a busy server, a rate limit or a dropped connection."""

import logging
import random

from langchain_core.exceptions import (
    IncompleteStreamError,
    ModelConnectionError,
    ModelRateLimitError,
)

from glassloop.base.errors import GlassloopError, ModelError
from glassloop.base.io import Io
from glassloop.base.metadata_keys import RETRIES
from glassloop.models.request import Log

logger = logging.getLogger("glassloop")

WAITS = (0.5, 2.0, 6.0)
"""The seconds before each retry, unless the server says how long to wait."""
MAX_WAIT = 30.0

_BUSY = (429, 502, 503, 529)
_PASSING = (ConnectionError, IncompleteStreamError, ModelConnectionError, ModelRateLimitError)
_DROPPED = {"APIConnectionError", "NetworkError", "RemoteProtocolError"}
"""Base classes in httpx and in providers' clients, by name, since they may not be installed."""


async def wait_out(error: Exception, log: Log, io: Io) -> None:
    """Wait until the request is worth sending again. Raises if it never will be."""
    if not is_passing(error):
        raise error
    tries = len(log.events.get(RETRIES, ())) + 1
    if tries > len(WAITS):
        raise ModelError(
            f"The model's server was busy or dropped the connection {tries} times "
            f"({describe(error)}). Check the server, then resume the thread or ask again."
        ) from error
    wait = _asked_wait(error) or WAITS[tries - 1] * random.uniform(0.75, 1.25)
    logger.info("The model call failed (%s). Retrying in %.1f s.", describe(error), wait)
    log.add(RETRIES, error=describe(error), wait_s=round(wait, 2))
    await io.sleep(wait)


def is_passing(error: Exception) -> bool:
    """Whether the same request may well succeed in a moment."""
    if isinstance(error, GlassloopError):
        return False
    status = getattr(error, "status_code", None) or _of_response(error, "status_code")
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return status in _BUSY or isinstance(error, _PASSING) or bool(kinds & _DROPPED)


def describe(error: BaseException) -> str:
    """An error on one short line."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def _asked_wait(error: Exception) -> float | None:
    headers = _of_response(error, "headers")
    seconds = str(headers.get("retry-after", "")) if hasattr(headers, "get") else ""
    return min(float(seconds), MAX_WAIT) if seconds.isdecimal() else None


def _of_response(error: Exception, name: str) -> object:
    return getattr(getattr(error, "response", None), name, None)
