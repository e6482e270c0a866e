"""JSON schemas in the forms that Ollama takes: for a tool, and for constrained decoding."""

from collections.abc import Iterable, Mapping
from typing import Any

from glassloop.models.toolbox import Toolbox

MAX_CALLS = 8
"""In one list. Without a bound, a small model can go on listing until its window is full."""

_UNENFORCED = ("pattern", "minLength", "maxLength", "$ref")
"""Ollama cannot turn every one of these into a grammar. The tool's validation checks them."""


def tool_schema(function: Mapping[str, Any]) -> dict[str, Any]:
    parameters = _for_struct(function.get("parameters"))
    return {"type": "function", "function": {**function, "parameters": parameters}}


def _for_struct(schema: Any) -> dict[str, Any]:
    """Ollama reads a schema into a Go struct, which refuses some keywords and drops others."""
    if not isinstance(schema, Mapping):
        return {}
    fitted = dict(schema)
    if len(fitted.get("allOf", ())) == 1:
        fitted = {**_for_struct(fitted.pop("allOf")[0]), **fitted}
    if "const" in fitted:
        fitted["enum"] = [fitted.pop("const")]
    if choices := fitted.pop("oneOf", None) or fitted.get("anyOf"):
        fitted["anyOf"] = list(map(_for_struct, choices))
    if not isinstance(fitted.get("required", []), list | tuple):
        del fitted["required"]
    if fields := fitted.get("properties"):
        fitted["properties"] = {name: _for_struct(field) for name, field in fields.items()}
        if insisting := [name for name, field in fields.items() if _requires_itself(field)]:
            fitted["required"] = list(dict.fromkeys([*fitted.get("required", ()), *insisting]))
    return fitted


def _requires_itself(field: Any) -> bool:
    """The way of JSON Schema's third draft."""
    return isinstance(field, Mapping) and field.get("required") is True


def calls_schema(tools: Toolbox, names: Iterable[str], *, must_call: bool) -> dict[str, Any]:
    """The JSON schema of a list of calls."""
    choices = []
    for name in names:
        schema = _enforceable(_for_struct(tools.schema(name)))
        arguments = {"type": "object", "properties": {}, **schema}
        properties = {"name": {"const": name}, "arguments": arguments}
        choices.append({"type": "object", "properties": properties, "required": list(properties)})
    items = {"anyOf": choices}
    return {"type": "array", "items": items, "minItems": int(must_call), "maxItems": MAX_CALLS}


def _enforceable(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_enforceable(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    return {
        key: _enforceable(value)
        for key, value in schema.items()
        if key not in _UNENFORCED or isinstance(value, Mapping)  # A parameter of that name.
    }
