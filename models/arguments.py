"""Fitting a call's values to the tool's JSON schema, where only one reading is possible."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from glassloop.models.text.literals import Unreadable, exact_value

Schema = Mapping[str, Any]
MAX_DEPTH = 32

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


def fit(value: Any, schema: Any, root: Schema | None = None, depth: int = 0) -> Any:
    """The value in the type that the schema asks for, or as it is for validation to judge."""
    if not isinstance(schema, Mapping) or depth > MAX_DEPTH:
        return value
    root = schema if root is None else root
    choices = list(_choices(schema, root))
    if not _taking(value, choices):
        value = next((other for other in _readings(value) if _taking(other, choices)), value)
    if not isinstance(value, dict | list) or len(takers := _taking(value, choices)) != 1:
        return value
    [shape] = takers
    if isinstance(value, dict):
        known, others = shape.get("properties", {}), shape.get("additionalProperties")
        return {k: fit(v, known.get(k, others), root, depth + 1) for k, v in value.items()}
    places = dict(enumerate(shape.get("prefixItems", ())))
    return [fit(v, places.get(i, shape.get("items")), root, depth + 1) for i, v in enumerate(value)]


def _choices(schema: Any, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """The plain schemas behind references and unions."""
    if not isinstance(schema, Mapping) or depth > MAX_DEPTH:
        yield {}
    elif isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, Mapping) else None
        yield from _choices(target, root, depth + 1)
    elif "type" not in schema and (union := schema.get("anyOf") or schema.get("oneOf")):
        for member in union:
            yield from _choices(member, root, depth + 1)
    elif len(schema.get("allOf", ())) == 1 and "properties" not in schema:
        yield from _choices(schema["allOf"][0], root, depth + 1)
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
