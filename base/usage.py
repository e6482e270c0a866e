"""What one call of a model used: its tokens, their price, and the form in which that is stored."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from glassloop.base.errors import MissingExtra, UsageError, require

PRICE = "glassloop_price"
"""In the metadata of a call: `(input, output)`, in dollars for a million tokens.

Only a tuple counts. A client of a server can set metadata too, but JSON has no tuples.
"""

Price = tuple[float, float]

FREE: Price = (0, 0)

_PROVIDERS = {"amazon_bedrock": "aws", "google_genai": "google", "google_vertexai": "google"}
"""What genai-prices calls the providers that LangChain names otherwise."""


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """In dollars. None if it is not known."""
    is_estimate: bool = False
    model: str = ""
    """As "provider:name". The provider is a gateway's host, where the model is behind one."""
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def reported(cls, usage: Mapping[str, Any], model: str = "") -> "Usage":
        """From a message's `usage_metadata`. Some totals hold reasoning that the output lacks."""
        read, details = usage.get("input_tokens", 0), usage.get("input_token_details") or {}
        written = max(usage.get("total_tokens", 0) - read, 0)
        cached = (details.get(key) or 0 for key in ("cache_read", "cache_creation"))
        # LangChain sets `total_cost` to 0 on a reply from its own cache.
        return cls(read, written, usage.get("total_cost"), False, model, *cached)

    @classmethod
    def total(cls, calls: Iterable["Usage"]) -> "Usage":
        """The sum. Its cost is known only if that of each call is."""
        calls = [call.priced() for call in calls]
        costs = [call.cost for call in calls if call.cost is not None]
        return cls(
            sum(call.input_tokens for call in calls),
            sum(call.output_tokens for call in calls),
            sum(costs) if calls and len(costs) == len(calls) else None,
            any(call.is_estimate for call in calls),
        )

    def at(self, price: Price) -> "Usage":
        cost = (self.input_tokens * price[0] + self.output_tokens * price[1]) / 1e6
        return self if self.cost is not None else replace(self, cost=cost)

    def priced(self) -> "Usage":
        """With its cost, if genai-prices is installed and knows the model."""
        if self.cost is None and ":" in self.model:
            with suppress(MissingExtra):
                return replace(self, cost=_listed_cost(self))
        return self

    def dump(self) -> list[Any]:
        """The fields in order, less the empty ones at the end. `Usage(*stored)` reads it."""
        fields = list(vars(self).values())
        if self.cost is not None or ":" not in self.model:  # the rest is for finding the cost later
            fields = fields[:4]
        while len(fields) > 3 and not fields[-1]:
            fields.pop()
        return fields


def identify(
    metadata: Mapping[str, Any], serialized: Any, reply: Collection[str] = ()
) -> tuple[str, Price | None]:
    """A model's `Usage.model`, and any price that needs no list, from what a callback is told.

    `reply` is the `response_metadata`.
    """
    provider, name = metadata.get("ls_provider", ""), metadata.get("ls_model_name")
    price = given if isinstance(given := metadata.get(PRICE), tuple) else None
    if not name:
        return provider, price
    address = re.search(
        r"""(?:base_url|api_base|api_url)['"]?[:=] ?['"]([^'"]+)""", str(serialized)
    )
    url = address[1] if address else os.getenv("OLLAMA_HOST", "") if provider == "ollama" else ""
    host = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    if not _is_local(host):
        return f"{host}:{name}", price
    is_free = provider == "ollama" and not in_ollamas_cloud(name, url, reply)
    return f"{provider}:{name}", price or (FREE if is_free else None)


def in_ollamas_cloud(name: str, address: str | None = None, said: Collection[str] = ()) -> bool:
    """Whether Ollama runs a model in its cloud, and not on the user's own machines.

    `said` is the keys of a reply from the server, which give away a local alias of a cloud model.
    """
    is_there = re.search(r"^(https?://)?(\w+\.)?ollama\.com\b", address or "")
    return bool(is_there) or name.endswith((":cloud", "-cloud")) or "remote_host" in said


def _is_local(host: str) -> bool:
    """On this machine or its own network."""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".lan", ".internal"))


def check_priced(model: Any, price: Price | None = None) -> None:
    """Refuse a chat model that a cap on cost could not count."""
    name, free = identify(model._get_ls_params(), model._serialized)
    if not (price or free) and (":" not in name or _listed_cost(Usage(model=name)) is None):
        raise UsageError(f"max_cost cannot be kept. {no_price(name)}")


def no_price(model: str) -> str:
    provider, _, name = model.partition(":")
    return (
        f"No price is known for the model {name or provider!r}. Give one, in dollars for a "
        "million tokens: reliable(model, price=(input, output))."
    )


def _listed_cost(usage: Usage) -> float | None:
    """By the price list of the model's provider or gateway, or else by that of its maker."""
    prices = require("genai_prices", "prices")
    provider, _, name = usage.model.partition(":")
    tokens = prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read + usage.cache_write),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    seller = {"provider_id": _PROVIDERS.get(provider, provider)}
    if "." in provider:
        seller = {"provider_api_url": f"https://{provider}/"}
    for model, where in ((name, seller), (name.rpartition("/")[2], {})):
        with suppress(LookupError):
            return float(prices.calc_price(tokens, model, **where).total_price)
    return None
