"""What an Ollama server says about a model, and what its errors mean."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import httpx
from ollama import ResponseError

from glassloop.base.errors import ModelError
from glassloop.models.replies import BadOutput, broken_call
from glassloop.models.retries import describe, is_passing

MAX_WINDOW = 16_384
"""The most context that is asked for unless the user asks for more. Memory grows with it."""
TINY_PARAMETERS = 500_000_000

_OVERFLOW = re.compile(r"context (length|size|window)|input length|too long", re.IGNORECASE)
_UNPARSED_CALL = re.compile(
    r"pars\w+ tool call|tool call pars|XML syntax error|invalid character|unexpected end of JSON",
    re.IGNORECASE,
)


class Overflow(Exception):
    """The server counted more tokens in the prompt than the window holds."""


@dataclass(frozen=True)
class Facts:
    has_tools: bool
    has_vision: bool
    opens_thinking: bool
    """Its template ends the prompt with `<think>`, whether thinking is on or off."""
    is_tiny: bool
    """So small that it copies any example in its prompt, whatever the question is."""
    trained_window: int | None
    modelfile_window: int | None

    @classmethod
    def from_shown(cls, shown: Mapping[str, Any]) -> Self:
        template, abilities = shown.get("template") or "", shown.get("capabilities")
        info = shown.get("model_info") or {}
        lengths = [value for key, value in info.items() if key.endswith(".context_length")]
        stated = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
        return cls(
            has_tools="tools" in abilities if abilities else ".Tools" in template,
            has_vision=not abilities or "vision" in abilities,
            opens_thinking=template.rfind("<think>") > template.rfind("</think>"),
            is_tiny=0 < (info.get("general.parameter_count") or 0) < TINY_PARAMETERS,
            trained_window=max(lengths, default=None),
            modelfile_window=int(stated[1]) if stated else None,
        )

    def window(self, asked: int | None) -> int:
        wanted = asked or self.modelfile_window or MAX_WINDOW
        return min(wanted, self.trained_window or wanted)


@contextmanager
def explained(address: str, name: str) -> Iterator[None]:
    """Turn the client's errors into ones that say what to do. Passing ones go by, for a retry."""
    try:
        yield
    except ResponseError as error:
        if is_passing(error):
            raise
        raise _meaning(error, address, name) from error
    except (ConnectionError, httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise ModelError(
            f"Ollama is not running at {address}. Start it with `ollama serve` "
            "(get it from https://ollama.com/download), or set OLLAMA_HOST to where it runs."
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
    if _UNPARSED_CALL.search(said) and error.status_code != 400:
        return broken_call()
    if "token repeat limit" in said:
        return BadOutput("one token, over and over", "Your reply got stuck. Send a short one.")
    if _OVERFLOW.search(said):
        return Overflow()
    if error.status_code == 404:
        if "model" not in said:
            return _not_ollama(address)
        return ModelError(f"Ollama at {address} does not have {name}. Run: ollama pull {name}")
    if "does not support tools" in said:
        return ModelError(f'{name} has no native tool calling. Use tool_calling="auto" or "json".')
    if "does not support thinking" in said:
        return ModelError(f"{name} cannot think. Leave out ChatOllama's reasoning argument.")
    if "memory" in said:
        fix = "Use a smaller model, or a smaller window: ChatOllama(num_ctx=4096)."
    else:
        fix = "Check the model's name and the server's log."
    return ModelError(f"Ollama at {address} could not run {name}: {said.rstrip('.')}. {fix}")


def _not_ollama(address: str) -> ModelError:
    return ModelError(f"The server at {address} does not answer as Ollama does. Check OLLAMA_HOST.")
