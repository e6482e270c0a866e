"""Checking values against a schema, with faults in words that a model can act on."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError


def json_schema_faults(schema: Mapping[str, Any], data: Any) -> str:
    """One line for each way in which the data breaks the schema; empty if it fits."""
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    kind = validator_for(schema, default=Draft202012Validator)
    validator = kind(schema, registry=Registry())  # an empty registry: `$ref` fetches nothing
    return _lines((error.absolute_path, error.message) for error in validator.iter_errors(data))


def pydantic_faults(error: ValidationError) -> str:
    return _lines((fault["loc"], fault["msg"]) for fault in error.errors())


def _lines(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    located = ((".".join(map(str, path)), message) for path, message in faults)
    return "\n".join(f"{path}: {message}" if path else message for path, message in located)
