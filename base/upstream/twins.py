"""A stand-in for a tool or a chat model, for one call, in which some methods are ours."""

from abc import ABCMeta
from functools import lru_cache
from typing import Any, TypeVar, cast

from pydantic import BaseModel

T = TypeVar("T", bound=BaseModel)


def with_methods(original: T, **methods: Any) -> T:
    """It shares the original's attributes: a copy would lose what its code assigns to `self`."""
    if type(original) is not original.__class__:
        return original  # a proxy, whose own code a twin would skip
    twin: T = object.__new__(_with_slots(original.__class__, *methods))
    _, slots = cast(tuple[Any, dict[str, Any]], object.__getstate__(original))
    for name, value in {"__dict__": vars(original), **slots, **methods}.items():
        object.__setattr__(twin, name, value)
    return twin


class _Unannounced:
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """This runs in place of the user's, which may keep a registry or want arguments."""


@lru_cache(256)
def _with_slots(kind: Any, *names: str) -> Any:
    """A subclass that keeps these attributes outside `__dict__`. Pydantic need not build it."""
    bases = (kind,) if issubclass(kind, _Unannounced) else (_Unannounced, kind)
    parts = {"__slots__": names, "__module__": kind.__module__}
    return ABCMeta.__new__(type(kind), kind.__name__, bases, parts)
