"""Google's Gemini."""

import json
from typing import Any

from glassloop.models.binding import Binding
from glassloop.models.blocks import Block
from glassloop.models.providers.hosted import Hosted
from glassloop.models.request import Request


class Gemini(Hosted):
    no_calls = "none"

    def bind(self, request: Request) -> Binding:
        """One schema that the client cannot convert would fail every request before it is sent."""
        model, options = super().bind(request)
        if options.get("tools") and not getattr(self.model, "use_interactions_api", False):
            options["tools"] = list(map(_convertible, options["tools"]))
        return model, options

    def takes(self, block: Block) -> bool:
        return True


def _convertible(tool: Any) -> Any:
    function = tool.get("function") if isinstance(tool, dict) else None
    if not (function and function.get("parameters")):
        return tool
    return {**tool, "function": {**function, "parameters": _plain(function["parameters"])}}


def _plain(schema: Any, about: str = "") -> dict[str, Any]:
    """The schema within Gemini's subset. A call is still fitted to the whole one, and checked.

    `about` is the description of the union that it is in, which its own would replace.
    """
    plain = dict(schema) if isinstance(schema, dict) else {}
    about = plain.get("description") or about
    if isinstance(plain.get("type"), list):  # The client does the same, but only near the top.
        plain = {key: plain[key] for key in ("description", "enum") if key in plain}
        plain["type"] = "string"
    if not all(isinstance(value, str) for value in plain.get("enum") or ()):
        values = json.dumps(plain.pop("enum"), ensure_ascii=False, default=str)
        plain["description"] = f"{about} One of {values}.".lstrip()
    if not isinstance(plain.get("required", []), list):
        del plain["required"]
    if "items" in plain:
        plain["items"] = _plain(plain["items"])
    for key in plain.keys() & {"properties", "$defs", "definitions"}:
        plain[key] = {name: _plain(part) for name, part in dict(plain[key] or {}).items()}
    for key in plain.keys() & {"anyOf", "allOf"}:
        parts = (_plain(part, about) for part in plain[key])
        plain[key] = [each for part in parts for each in part.get(key, [part])]
    return plain
