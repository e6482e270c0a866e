"""How our checkpointers store values, so that none from a model or a tool ends a run."""

import logging
from typing import Any

import ormsgpack
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import TypeAdapter

from glassloop.base.upstream.packing import Call, packer, serializer_that_calls
from glassloop.threads.stores import arrays

logger = logging.getLogger("glassloop")

LEAVES_OBJECTS_PACKED = JsonPlusSerializer(__unpack_ext_hook__=ormsgpack.Ext)
"""What this loads is stored again as the very same bytes."""


def serializer() -> JsonPlusSerializer:
    return serializer_that_calls(_Serializer(), arrays.CONSTRUCTORS)


class _Serializer(JsonPlusSerializer):
    """LangGraph's own, which also takes what that refuses or spoils. Its savers can load it all."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if obj is None or isinstance(obj, bytes | bytearray):
            return super().dumps_typed(obj)
        return "msgpack", _pack(obj)


def _storable(value: Any) -> Any:
    """A table's `attrs` are only notes on it, so one that cannot be stored does not end a run."""
    match adapted := arrays.storable(value):
        case Call(module, "with_attrs" as name, [table, attrs]) if not _can_pack(attrs):
            return Call(module, name, [table, _partly_as_text(attrs, "A table's attrs")])
    return adapted


def _with_storable_artifact(value: Any) -> ToolMessage:
    """The tool has run, so its result must be kept even if a part of its artifact cannot be."""
    if not isinstance(value, ToolMessage) or value.artifact is None:
        raise TypeError(f"A {type(value).__name__} cannot be stored.")
    artifact = _partly_as_text(value.artifact, f"The artifact of {value.name}")
    return value.model_copy(update={"artifact": artifact})


def _partly_as_text(whole: Any, what: str) -> Any:
    kinds: set[str] = set()

    def as_text(part: Any) -> str:
        kinds.add(type(part).__name__)
        return repr(part)

    def kept(part: Any) -> Any:
        if _can_pack(part):
            return part
        if isinstance(call := arrays.storable(part), Call):  # a DataFrame, say
            return ormsgpack.Fragment(_pack(Call(call.module, call.name, kept(call.arguments))))
        if isinstance(part, dict):
            return {k if _can_pack({k: 0}) else as_text(k): kept(v) for k, v in part.items()}
        return list(map(kept, part)) if isinstance(part, list | tuple | set) else as_text(part)

    try:
        whole = kept(TypeAdapter(Any).dump_python(whole))  # which opens models and dataclasses
    except (RecursionError, ValueError):  # it holds itself
        whole = as_text(whole)
    logger.warning(
        "%s cannot be stored as it is: each %s in it is kept as text. Return plain "
        "values, arrays or DataFrames.",
        what,
        " and ".join(sorted(kinds)),
    )
    return whole


def _can_pack(value: Any) -> bool:
    try:
        _pack(value)
    except TypeError:
        return False
    return True


_pack = packer(_storable, _with_storable_artifact)
