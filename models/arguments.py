"""Fitting a call's values to the tool's JSON schema, where only one reading is possible."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from glassloop.models.text.literals import Unreadable, exact_value

Schema = Mapping[str, Any]

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,100}")


def fit(value: Any, schema: Any) -> Any:
    """The value in the type that the schema asks for, or as it is for validation to judge."""
    if not schema:
        return value
    choices = list(_choices(schema))
    if not _taking(value, choices):
        value = next((other for other in _readings(value) if _taking(other, choices)), value)
    if not isinstance(value, dict | list) or len(takers := _taking(value, choices)) != 1:
        return value
    [shape] = takers
    if isinstance(value, dict):
        known, others = shape.get("properties", {}), shape.get("additionalProperties")
        return {key: fit(item, known.get(key, others)) for key, item in value.items()}
    places = dict(enumerate(shape.get("prefixItems", ())))
    return [fit(item, places.get(at, shape.get("items"))) for at, item in enumerate(value)]


def _choices(schema: Any) -> Iterator[Schema]:
    """The plain schemas in a union."""
    if not isinstance(schema, Mapping):
        yield {}
    elif "type" not in schema and (union := schema.get("anyOf") or schema.get("oneOf")):
        for member in union:
            yield from _choices(member)
    elif len(schema.get("allOf", ())) == 1 and "properties" not in schema:
        yield from _choices(schema["allOf"][0])
    else:
        yield schema


def _taking(value: Any, choices: list[Schema]) -> list[Schema]:
    """The choices that take a value of this type."""
    kind = _KINDS.get(type(value))
    kinds = {kind, "number"} if kind == "integer" else {kind}
    return [choice for choice in choices if not (wanted := _types(choice)) or kinds & wanted]


def _types(schema: Schema) -> set[str | None]:
    stated = schema.get("type") or [_KINDS.get(type(member)) for member in schema.get("enum", ())]
    return {stated} if isinstance(stated, str) else set(stated)


def _readings(value: Any) -> Iterator[Any]:
    """What else the model can have meant."""
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in ("true", "false"):
            yield text.lower() == "true"
        elif _WHOLE_NUMBER.fullmatch(text):
            yield int(text)
        else:
            yield from _decoded(text)
    elif isinstance(value, float) and value.is_integer():
        yield from (int(value), str(value))
    elif value is not None:
        yield json.dumps(value, ensure_ascii=False, default=str)


def _decoded(text: str) -> Iterator[Any]:
    try:
        value = exact_value(text)
    except Unreadable:
        return
    if not isinstance(value, float):
        yield value
    elif math.isfinite(value):
        yield from (value, int(value)) if value.is_integer() else (value,)
