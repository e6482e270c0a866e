"""A simple value for a JSON schema, so that a scripted model can give a structured result."""

import math
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "email": "name@example.com",
    "uri": "https://example.com",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_DEEPEST = 8


def sample(schema: Schema, root: Schema | None = None, depth: int = 0) -> Any:
    """It meets types, choices, lower bounds and common formats, but not patterns."""

    def inner(part: Schema) -> Any:
        return sample(part, root or schema, depth + 1) if depth < _DEEPEST else None

    if "$ref" in schema:
        return inner((root or schema).get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}))
    if choices := _choices(schema):
        return choices[0]
    if kinds := schema.get("anyOf") or schema.get("oneOf"):
        return None if {"type": "null"} in kinds else inner(kinds[0])
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {})
            return {name: inner(fields.get(name, {})) for name in schema.get("required", ())}
        case "array":
            items = schema.get("items", {})
            every = _choices(items)[: schema.get("maxItems")]  # so a tool selector keeps each tool
            return every or [inner(items)] * schema.get("minItems", 0)
        case "integer" | "number":
            least = schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
            return math.ceil(least)
        case "boolean":
            return True
    return _FORMATS.get(schema.get("format", ""), "x" * schema.get("minLength", 1))


def _choices(schema: Schema) -> list[Any]:
    fixed = [kind["const"] for kind in [schema, *schema.get("anyOf", ())] if "const" in kind]
    return [*schema.get("enum", ()), *fixed]
