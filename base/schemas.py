"""Checking values against a schema, with faults in words that a model can act on."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError


def json_schema_faults(schema: Mapping[str, Any], data: Any) -> str:
    """One line for each way in which the data breaks the schema; empty if it fits.

    A schema that is itself at fault is checked as far as it goes: no other data would mend it.
    """
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    faults = []
    try:
        kind = _with_unicode_patterns(validator_for(schema, default=Draft202012Validator))
        for error in kind(schema, registry=Registry()).iter_errors(data):  # `$ref` fetches nothing
            faults.append((error.absolute_path, error.message))
    except Exception as error:
        logging.getLogger("glassloop").warning("A JSON schema was checked only in part: %r", error)
    return _lines(faults)


@cache
def _with_unicode_patterns(kind: Any) -> Any:
    r"""Patterns are JavaScript's, and `re` has no `\p{L}` or `(?<name>...)`."""
    import regex
    from jsonschema import exceptions, validators

    def matches(_: Any, pattern: str, value: object, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not regex.search(pattern, value):
            yield exceptions.ValidationError(f"{value!r} does not match {pattern!r}")

    return validators.extend(kind, {"pattern": matches})  # type: ignore[no-untyped-call]


def pydantic_faults(error: ValidationError) -> str:
    return _lines((fault["loc"], fault["msg"]) for fault in error.errors())


def _lines(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    located = ((".".join(map(str, path)), message) for path, message in faults)
    return "\n".join(f"{path}: {message}" if path else message for path, message in located)
