"""What a failed model call leads to: a wait and another try, a smaller request, or an error."""

import logging
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core.exceptions import (
    ContextOverflowError,
    IncompleteStreamError,
    ModelConnectionError,
    ModelRateLimitError,
)

from glassloop.base.errors import GlassloopError, ModelError
from glassloop.base.io import Io
from glassloop.base.metadata_keys import RETRIES
from glassloop.models.request import Log, Request

logger = logging.getLogger("glassloop")

WAITS = (0.5, 2.0, 6.0)
"""The seconds before each retry, unless the server says how long to wait."""
MAX_WAIT = 120.0
"""The longest wait that a server may ask for, in a turn with no time limit."""
MAX_SHRINKS = 6
SHRINK = 0.6
"""The share of a request that overflowed which is tried next."""

_BUSY = (429, 502, 503, 529)
_PASSING = (ConnectionError, IncompleteStreamError, ModelConnectionError)
_DROPPED = {"APIConnectionError", "NetworkError", "RemoteProtocolError", "ConnectionClosedError"}
"""Base classes in httpx and in providers' clients, by name, since they may not be installed."""
_BUSY_IN_STREAM = re.compile(r"overloaded_error|\((throttling|serviceUnavailable)Exception\)")
_INPUT = r"\b(context(?! deadline)|prompt|input|messages|payload|number of tokens|token limit)"
_EXCESS = r"exceed|overflow|too (long|large|many)|(longer|larger|greater) than the|must be <="
_OVERFLOW = re.compile(
    rf"{_INPUT}.{{0,60}}({_EXCESS})|({_EXCESS}|maximum|reduce).{{0,60}}{_INPUT}", re.IGNORECASE
)
"""Servers share no status and no wording for it, but each names the input next to an excess."""
_AGAIN = "resume the thread or ask again."


async def next_try(
    request: Request, error: Exception, io: Io, seconds_left: float
) -> Request | None:
    """The request to send again, once it is time. None if the error is for the user as it is."""
    if _is_overflow(error, request.log):
        return _smaller(request, error)
    if not is_passing(error):
        return None
    wait = _wait(error, request.log, seconds_left)
    logger.info("The model call failed (%s). Retrying in %.1f s.", describe(error), wait)
    request.log.add(RETRIES, error=describe(error), wait_s=round(wait, 2))
    await io.sleep(wait)
    return request


def _is_overflow(error: Exception, log: Log) -> bool:
    if isinstance(error, ContextOverflowError) or status_of(error) == 413:
        return True
    if isinstance(error, GlassloopError) or not log.sent or log.sent[-1].reply:
        return False  # These are not a server's words, but ours or those of middleware.
    if _is_busy(error):  # A rate limit speaks of excess too. Waiting cures all but this one.
        return "Request too large" in str(error)
    return bool(_OVERFLOW.search(f"{getattr(error, 'code', '')} {error}"))


def _smaller(request: Request, error: Exception) -> Request | None:
    from glassloop.models.clipping import message_tokens

    log = request.log
    if not log.sent or len(log.events.get(RETRIES, ())) >= MAX_SHRINKS:
        return None
    size = sum(map(message_tokens, log.sent[-1].messages))
    if request.room and size > request.room / SHRINK:  # What is left cannot be left out.
        return None
    log.add(RETRIES, error=describe(error), wait_s=0)
    return replace(request, room=max(int(size * SHRINK), 1))


def _wait(error: Exception, log: Log, seconds_left: float) -> float:
    """The seconds until the next try. Raises if there is to be none."""
    said = describe(error)
    if getattr(error, "code", None) == "insufficient_quota":
        raise ModelError(
            f"The account's quota is spent ({said}). Top it up, then {_AGAIN}"
        ) from error
    if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
        raise ModelError(f"The model timed out ({said}). Allow more time, then {_AGAIN}") from error
    ours = 1 + len(log.events.get(RETRIES, ()))
    failed = [sent for sent in log.sent if sent.reply is None]
    tries = max(ours, sum(sent.tries for sent in failed if sent.model is failed[-1].model))
    if tries > min(ours, len(WAITS)):  # A client or a wrapper that retries has had its turn.
        raise ModelError(
            f"The model's server was busy or dropped the connection {tries} times ({said}). "
            f"Check the server, then {_AGAIN}"
        ) from error
    wait = _asked_wait(error) or WAITS[tries - 1] * random.uniform(0.75, 1.25)
    if wait > (seconds_left if math.isfinite(seconds_left) else MAX_WAIT):
        raise ModelError(
            f"The model's server was busy or dropped the connection ({said}), and the turn cannot "
            f"wait {wait:.1f} s for it. After that time, {_AGAIN}"
        ) from error
    return wait


def is_passing(error: Exception) -> bool:
    """Whether the same request may well succeed in a moment."""
    if isinstance(error, GlassloopError):
        return False
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(_is_busy(error) or isinstance(error, _PASSING) or kinds & _DROPPED)


def _is_busy(error: Exception) -> bool:
    is_said = isinstance(error, ModelRateLimitError) or _BUSY_IN_STREAM.search(str(error))
    return bool(is_said or status_of(error) in _BUSY)


def status_of(error: Exception) -> int | None:
    """The HTTP status, from wherever a client keeps it."""
    places = (
        getattr(error, "status_code", None),
        getattr(getattr(error, "response", None), "status_code", None),
        aws_response(error).get("HTTPStatusCode"),
        getattr(error, "code", None),
        getattr(error.__cause__, "code", None),
    )
    return next((status for status in places if isinstance(status, int)), None)


def aws_response(error: BaseException) -> Mapping[str, Any]:
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}


def describe(error: BaseException) -> str:
    """An error on one short line."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def _asked_wait(error: BaseException) -> float | None:
    """What `Retry-After` says, in seconds or as a date. Gemini says it in the body instead."""
    if delay := re.search(r"retryDelay\W+([0-9]+(\.[0-9]+)?)s", str(error)):
        return float(delay[1])
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    headers = getattr(response, "headers", None) or aws_response(error).get("HTTPHeaders", {})
    asked = str(headers.get("retry-after", ""))
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    with suppress(ValueError):
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0)
    return None
