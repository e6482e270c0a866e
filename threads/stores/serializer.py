"""How our checkpointers store values, so that none from a model or a tool ends a run."""

import logging
import reprlib
import sys
from typing import Any

import ormsgpack
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from glassloop.base.upstream.packing import INT, packer

logger = logging.getLogger("glassloop")

LEAVES_OBJECTS_PACKED = JsonPlusSerializer(__unpack_ext_hook__=ormsgpack.Ext)
"""What this loads is stored again as the very same bytes."""


def serializer() -> JsonPlusSerializer:
    return _Serializer().with_msgpack_allowlist([INT])


class _Serializer(JsonPlusSerializer):
    """LangGraph's own, which also takes what that refuses or spoils. Its savers can load it all."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if obj is None or isinstance(obj, bytes | bytearray):
            return super().dumps_typed(obj)
        return "msgpack", _pack(obj)


def _without_odd_numpy(value: Any) -> Any:
    """LangGraph stores an array's memory, which says nothing of objects, fields or a mask."""
    numpy = sys.modules.get("numpy")
    if not (numpy and isinstance(value, (numpy.ndarray, numpy.generic))):
        return value
    is_plain = type(value) is numpy.ndarray and value.dtype.kind in "biufcSU"
    return value if is_plain else value.tolist()


def _with_artifact_as_text(value: Any) -> ToolMessage:
    """The tool has run, so its result must be kept even if its artifact cannot be."""
    if not isinstance(value, ToolMessage) or value.artifact is None:
        raise TypeError(f"A {type(value).__name__} cannot be stored.")
    text = reprlib.repr(value.artifact)
    logger.warning("The artifact of %s cannot be stored, and is kept as text: %s", value.name, text)
    return value.model_copy(update={"artifact": text})


_pack = packer(_without_odd_numpy, _with_artifact_as_text)
