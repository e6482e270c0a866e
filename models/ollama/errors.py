"""What an Ollama server's errors mean."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from ollama import ResponseError

from glassloop.base.errors import ModelError
from glassloop.models.replies import BadOutput, broken_call
from glassloop.models.resolve import maker_of
from glassloop.models.retries import describe, is_busy

_OVERFLOW = re.compile(r"context (length|size|window)|input length|too long", re.IGNORECASE)
UNPARSED_CALL = re.compile(
    r"tool call|function (call|name)|^tool '.*' not found|arg_key|^invalid (format|argument)"
    r"|invalid character|unexpected end of JSON|JSON: |^(unexpected )?EOF$"
    r"|XML|expected element type|expected peg-\w+ format",
    re.IGNORECASE,
)
"""Ollama's parsers pass on their own errors, and those of Go's JSON and XML readers, bare."""
_AFTER_THE_REPLY = re.compile(r"error parsing tool call: raw=|expected peg-")
"""gpt-oss's parser and llama.cpp's read a call only once the model has ended its reply."""


class Overflow(Exception):
    """The server counted more tokens in the prompt than the window holds."""


class Unparsed(Exception):
    """The server's parser gave up on a call while the model was still writing."""


@contextmanager
def explained(address: str, name: str) -> Iterator[None]:
    """Turn the client's errors into ones that say what to do. Passing ones go by, for a retry."""
    try:
        yield
    except ResponseError as error:
        if is_busy(error):
            raise
        raise _meaning(error, address, name) from error
    except (ConnectionError, httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise ModelError(
            f"Ollama is not running at {address}. Start it with `ollama serve` "
            "(get it from https://ollama.com/download), or set OLLAMA_HOST to where it runs."
            + _hint(name)
        ) from error
    except httpx.TimeoutException as error:
        raise ModelError(
            f"Ollama at {address} timed out on {name}. Use a smaller model, or allow more seconds "
            'with ChatOllama(client_kwargs={"timeout": ...}).'
        ) from error
    except (httpx.ProxyError, httpx.UnsupportedProtocol) as error:
        raise ModelError(
            f"Cannot reach Ollama at {address} ({describe(error)}). Check OLLAMA_HOST, and that "
            "NO_PROXY lists it."
        ) from error
    except json.JSONDecodeError as error:
        if error.doc.startswith("{"):
            raise ConnectionResetError("the reply broke off") from error
        raise _not_ollama(address) from error


def _meaning(error: ResponseError, address: str, name: str) -> Exception:
    said = describe(Exception(error.error))
    if error.status_code == 401:
        return ModelError(
            f"Ollama at {address} wants you to sign in for {name}. Run `ollama signin`, or set "
            "OLLAMA_API_KEY to a key from https://ollama.com/settings/keys."
        )
    if UNPARSED_CALL.search(said) and not 400 <= error.status_code < 500:
        return broken_call() if _AFTER_THE_REPLY.search(said) else Unparsed(said)
    if "token repeat limit" in said:
        return BadOutput("one token, over and over", "Your reply got stuck. Send a short one.")
    if _OVERFLOW.search(said):
        return Overflow()
    if error.status_code == 404:
        if "model" not in said:
            return _not_ollama(address)
        fix = _hint(name) or f" Run: ollama pull {name}"
        return ModelError(f"Ollama at {address} does not have {name}.{fix}")
    if "does not support tools" in said:
        return ModelError(f'{name} has no native tool calling. Use tool_calling="auto" or "json".')
    if "does not support thinking" in said:
        return ModelError(f"{name} cannot think. Leave out ChatOllama's reasoning argument.")
    if "memory" in said:
        fix = "Use a smaller model, or a smaller window: ChatOllama(num_ctx=4096)."
    else:
        fix = "Check the model's name and the server's log."
    return ModelError(f"Ollama at {address} could not run {name}: {said.rstrip('.')}. {fix}")


def _hint(name: str) -> str:
    """LangChain guesses a provider from a bare name, which we take for one of Ollama's."""
    maker = maker_of(name) if "/" not in name else None
    return f' For the hosted model, write "{maker}:{name}".' if maker else ""


def _not_ollama(address: str) -> ModelError:
    return ModelError(f"The server at {address} does not answer as Ollama does. Check OLLAMA_HOST.")
