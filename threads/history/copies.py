"""Copies of messages that no edit in place can reach, and a quick way to see such an edit.

Text is shared, which is what makes comparing quick. So are objects that may have no copy equal
to themselves, such as an array or a client in a result's artifact.
"""

import copy
from collections.abc import Sequence
from dataclasses import is_dataclass
from operator import attrgetter, eq
from typing import Any

from pydantic import BaseModel

_FIXED = {str, int, float, bool, bytes, type(None)}
_fields = attrgetter("__dict__", "__pydantic_extra__")


def copies(items: Sequence[Any]) -> list[Any]:
    return list(map(_copy_if_finite, items))


def are_same(messages: Sequence[Any], others: Sequence[Any]) -> bool:
    """As `==`, without a call into Python for each message. In doubt they differ."""
    try:
        pairs = map(_fields, messages), map(_fields, others)  # as lists, they set off the collector
        return len(messages) == len(others) and all(map(eq, *pairs))
    except Exception:  # a raw value that an `Overwrite` left, or an artifact that does not compare
        return False


def _copy_if_finite(item: Any) -> Any:
    try:
        return _copy(item)
    except RecursionError:  # an artifact that holds itself
        return copies(item) if type(item) is list else copy.copy(item)


def _copy(item: Any) -> Any:
    kind: Any = type(item)
    if kind is dict:
        twin = item.copy()
        for key, part in item.items():
            if type(part) not in _FIXED:
                twin[key] = _copy(part)
        return twin
    if kind is set:
        return item.copy()
    if kind is list or kind is tuple:
        return kind(map(_copy, item)) if item else kind()
    if BaseModel in kind.__mro__:  # `isinstance` takes longer than the copy
        twin, state = kind.__new__(kind), item.__getstate__()
        twin.__setstate__(_copy(state))
        return twin
    if is_dataclass(kind) and kind.__eq__ is not object.__eq__ and hasattr(item, "__dict__"):
        twin = copy.copy(item)
        vars(twin).update(_copy(vars(item)))
        return twin
    return item
