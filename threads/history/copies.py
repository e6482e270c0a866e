"""Copies of messages that no edit in place can reach, and a quick way to see such an edit.

Text is shared, which is what makes comparing quick. So are objects that may have no copy equal
to themselves, such as an array or a client in a result's artifact.
"""

import copy
import gc
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from numbers import Number
from operator import attrgetter, eq
from typing import Any
from uuid import UUID

from pydantic import BaseModel

_FIXED = {str, int, float, bool, bytes, type(None), date, datetime, Decimal, UUID}
_CONTAINERS = {dict, list, tuple, set}
_model_fields = attrgetter("__dict__", "__pydantic_extra__")


def copies(items: Sequence[Any]) -> list[Any]:
    return list(map(_copy_if_finite, items))


def are_same(messages: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether messages are as their copies. In doubt they differ."""
    if len(messages) != len(others):
        return False
    with suppress(Exception):  # with no call into Python for a message, and no list to collect
        if all(map(eq, map(_model_fields, messages), map(_model_fields, others))):
            return True
    with suppress(Exception):  # part by part, since a NaN or an array in a dataclass spoils `==`
        return all(map(_is_same, messages, others))
    return False


def bytes_if_copied_whole(items: list[Any]) -> float:
    """The memory that these hold. It is infinite if their `copies` could share what can change."""
    total = 0
    while items:
        kinds = set(map(type, items)) - _FIXED - _CONTAINERS
        if not all(issubclass(kind, BaseModel | Number) for kind in kinds):
            return math.inf
        total += sum(map(sys.getsizeof, items))
        parts = gc.get_referents(*[item for item in items if type(item) not in _FIXED])
        classes = set(map(id, kinds))
        items = [part for part in parts if id(part) not in classes] if classes else parts
    return total


def _is_same(item: Any, twin: Any) -> bool:
    if item is twin or type(item) is not type(twin):
        return item is twin
    if isinstance(item, dict):
        return item.keys() == twin.keys() and all(_is_same(item[key], twin[key]) for key in item)
    if isinstance(item, list | tuple):
        return len(item) == len(twin) and all(map(_is_same, item, twin))
    if isinstance(item, BaseModel):
        return _is_same(_model_fields(item), _model_fields(twin))
    if is_dataclass(item):
        return _is_same(_dataclass_fields(item), _dataclass_fields(twin))
    return bool(item == twin)


def _dataclass_fields(item: Any) -> dict[str, Any]:
    return {field.name: getattr(item, field.name, None) for field in fields(item)}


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
    if is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        twin = copy.copy(item)
        for name, part in _dataclass_fields(item).items():
            object.__setattr__(twin, name, _copy(part))  # it may be frozen
        return twin
    return item
