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

from langchain_core.exceptions import ContextOverflowError, ModelRateLimitError

from glassloop.base.errors import GlassloopError, ModelError
from glassloop.base.io import Io
from glassloop.base.metadata_keys import RETRIES
from glassloop.base.secrets import without_secrets
from glassloop.models.request import Log, Request

logger = logging.getLogger("glassloop")

WAITS = (0.5, 2.0, 6.0)
"""The seconds before each retry, unless the server says how long to wait."""
MAX_WAIT = 120.0
"""The longest wait that a server may ask for, in a turn with no time limit."""
MAX_SHRINKS = 6
SHRINK = 0.6
"""The share of a request that overflowed which is tried next."""

_BUSY = (429, 502, 503, 504, 529)
_STATUS_BY_NAME = {
    429: r"rate_limit_e(xceeded|rror)|throttlingException",
    503: r"overloaded_error|serviceUnavailableException",
    500: r"\b(server|api)_error|(internalServer|modelStreamError)Exception",
}
"""An error that comes after a status of 200, in a stream or in the body, may have only a name."""
_DROPPED = {
    "ConnectionError",
    "APIConnectionError",
    "NetworkError",
    "RemoteProtocolError",
    "ProtocolError",
    "ConnectionClosedError",
}
"""Base classes in Python and in HTTP clients, by name, since they may not be installed."""
_CLOSED_LOOP = "Event loop is closed"
"""A client has kept a connection from an earlier `asyncio.run`. The next try opens a new one."""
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
    if is_busy(error):  # A rate limit speaks of excess too. Waiting cures all but this one.
        return "Request too large" in str(error)
    return bool(_OVERFLOW.search(f"{getattr(error, 'code', '')} {error}"))


def _smaller(request: Request, error: Exception) -> Request | None:
    from glassloop.models.clipping import message_tokens

    log = request.log
    if not log.sent or _retries(log, shrunk=True) >= MAX_SHRINKS:
        return None
    size = sum(map(message_tokens, log.sent[-1].messages))
    if request.token_limit and size > request.token_limit / SHRINK:
        return None  # What is left cannot be left out.
    tokens = max(int(size * SHRINK), 1)
    log.add(RETRIES, error=describe(error), wait_s=0, shrunk_to=tokens)
    return replace(request, token_limit=tokens)


def _retries(log: Log, *, shrunk: bool) -> int:
    return sum(("shrunk_to" in retry) is shrunk for retry in log.events.get(RETRIES, ()))


def _wait(error: Exception, log: Log, seconds_left: float) -> float:
    """The seconds until the next try. Raises if there is to be none."""
    said = describe(error)
    if getattr(error, "code", None) == "insufficient_quota":
        raise ModelError(
            f"The account's quota is spent ({said}). Top it up, then {_AGAIN}"
        ) from error
    if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
        raise ModelError(f"The model timed out ({said}). Allow more time, then {_AGAIN}") from error
    ours = 1 + _retries(log, shrunk=False)
    failed = [sent for sent in log.sent if sent.reply is None]
    tries = max(ours, sum(sent.tries for sent in failed if sent.model is failed[-1].model))
    if tries > min(ours, len(WAITS)):  # A client or a wrapper that retries has had its turn.
        raise ModelError(
            f"The model's server was busy or failed {tries} times ({said}). "
            f"Check the server, then {_AGAIN}"
        ) from error
    if _CLOSED_LOOP in said:
        return 0
    wait = _asked_wait(error) or WAITS[tries - 1] * random.uniform(0.75, 1.25)
    if wait > (seconds_left if math.isfinite(seconds_left) else MAX_WAIT):
        raise ModelError(
            f"The model's server was busy or failed ({said}), and the turn cannot "
            f"wait {wait:.1f} s for it. After that time, {_AGAIN}"
        ) from error
    return wait


def is_passing(error: Exception) -> bool:
    """Whether the same request may well succeed in a moment."""
    if isinstance(error, GlassloopError):
        return False
    return bool(
        is_busy(error)
        or status_of(error) == 500
        or getattr(error, "is_retryable", False)
        or _DROPPED & {kind.__name__ for kind in type(error).__mro__}
        or _CLOSED_LOOP in str(error)
    )


def is_busy(error: Exception) -> bool:
    return isinstance(error, ModelRateLimitError) or status_of(error) in _BUSY


def status_of(error: Exception) -> int | None:
    """The HTTP status that the error has or stands for, from wherever a client keeps it."""
    body = next((given for given in error.args if isinstance(given, dict)), {})
    places = (
        getattr(error, "status_code", None),
        getattr(getattr(error, "response", None), "status_code", None),
        _aws_response(error).get("HTTPStatusCode"),
        getattr(error, "code", None),
        getattr(error.__cause__, "code", None),
        body.get("code"),
    )
    stated = (int(str(place)) for place in places if re.fullmatch(r"[45][0-9][0-9]", str(place)))
    said = f"{getattr(error, 'body', '')} {error}"
    named = (status for status, names in _STATUS_BY_NAME.items() if re.search(names, said))
    return next(stated, None) or next(named, None)


def _aws_response(error: BaseException) -> Mapping[str, Any]:
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}


def describe(error: BaseException) -> str:
    """An error on one short line."""
    return " ".join(without_secrets(str(error)).split())[:300] or type(error).__name__


def _asked_wait(error: BaseException) -> float | None:
    """What `Retry-After` says, in seconds or as a date. Gemini says it in the body instead."""
    if delay := re.search(r"retryDelay\W+([0-9]+(\.[0-9]+)?)s", str(error)):
        return float(delay[1])
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    headers = getattr(response, "headers", None) or _aws_response(error).get("HTTPHeaders", {})
    asked = str(headers.get("retry-after", ""))
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    with suppress(ValueError):
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0)
    return None
