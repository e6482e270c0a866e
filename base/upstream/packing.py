"""LangGraph's msgpack form, with a say in how each value at any depth is packed.

tests/threads/test_odd_values.py fails when one of these names changes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus

from glassloop.base.upstream import private_names_of

INT = ("builtins", "int")
"""The constructor that a large integer is stored with."""

with private_names_of("langgraph-checkpoint"):
    _ = jsonplus._option, jsonplus._msgpack_default, jsonplus._msgpack_enc
    _warned_of = jsonplus._warned_unregistered_types


@dataclass(frozen=True)
class Call:
    """A value that is stored as the call that makes it again."""

    module: str
    name: str
    arguments: list[Any] | dict[str, Any]


def serializer_that_calls(
    serializer: jsonplus.JsonPlusSerializer, constructors: Iterable[tuple[str, str]]
) -> jsonplus.JsonPlusSerializer:
    """LangGraph would block each of these, or warn of it as one of the user's own."""
    _warned_of.update(allowed := [INT, *constructors])
    return serializer.with_msgpack_allowlist(allowed)


def packer(adapt: Callable[[Any], Any], replace: Callable[[Any], Any]) -> Callable[[Any], bytes]:
    """A function that packs as LangGraph does, and integers of any size too.

    `adapt` gets each object first, and returns it, a plainer one or a `Call`. `replace` gets one
    that cannot be packed, and returns another in its place, or raises.
    """

    def pack(value: Any) -> bytes:
        options = jsonplus._option | ormsgpack.OPT_PASSTHROUGH_BIG_INT
        return ormsgpack.packb(value, default=extension, option=options)

    def extension(value: Any) -> Any:
        if (adapted := adapt(value)) is not value:
            return adapted  # which comes back here, unless it is plain
        if type(value) is Call:
            return call(value)
        try:
            return call(_integer(value)) if type(value) is int else theirs(value)
        except TypeError:
            return theirs(replace(value))

    def call(call: Call) -> ormsgpack.Ext:
        match arguments := call.arguments:
            case dict():
                code = jsonplus.EXT_CONSTRUCTOR_KW_ARGS
            case [arguments]:  # a saver that may not make this call gives the argument itself
                code = jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG
            case _:
                code = jsonplus.EXT_CONSTRUCTOR_POS_ARGS
        return ormsgpack.Ext(code, pack((call.module, call.name, arguments)))

    # Their function packs an object's fields by a global name. This copy of it comes back to us.
    theirs = FunctionType(
        jsonplus._msgpack_default.__code__, {**vars(jsonplus), "_msgpack_enc": pack}
    )
    return pack


def _integer(number: int) -> Call:
    try:
        return Call(*INT, [str(number)])
    except ValueError:  # more digits than Python converts in base 10
        return Call(*INT, [hex(number), 16])
