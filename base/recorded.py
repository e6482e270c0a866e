"""The format in which `record=True` stores a request to a model. docs/replay.md describes it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

CHANNEL = "_sent"
LEFT_OUT = "(not stored)"

_SENT_FIELDS = ("role", "name", "tool_calls", "tool_call_id", "status", "additional_kwargs")
REACH = 256
"""How many records back a record's base may lie. It is the last but for parallel steps."""


def plain(message: BaseMessage) -> dict[str, Any]:
    """The parts of a message that a model can be sent."""
    fields = vars(message)
    given = {key: fields[key] for key in _SENT_FIELDS if fields.get(key)}
    if calls := given.get("tool_calls"):
        given["tool_calls"] = [{key: call[key] for key in ("name", "args", "id")} for call in calls]
    return {"type": message.type, "content": message.content, **given}


def sendable_parts(message: BaseMessage) -> tuple[Any, ...]:
    """All that `plain` depends on, for a quick comparison."""
    return (message.type, message.content, *map(vars(message).get, _SENT_FIELDS))


def as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), skipkeys=True, default=_jsonable).encode()


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def digest_of(message: BaseMessage) -> str:
    return digest(as_json(plain(message)))


def reply_digest(reply: AIMessage) -> str:
    """Of a reply's words and calls. It shows whether a stored reply is still the model's own."""
    calls = [[call["name"], call["args"]] for call in reply.tool_calls]
    return digest(as_json([reply.text, calls]))


def _jsonable(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda _: LEFT_OUT)


def outlines(records: Iterable[Any]) -> Iterator[tuple[str, bytes]]:
    """Each record's task and outline, oldest first. One whose base was pruned is passed over."""
    recent: dict[str, bytes] = {}
    for record in records:
        if (base := recent.get(record["base"]) if record["base"] else b"") is not None:
            unpacker = zstandard.ZstdDecompressor(dict_data=dictionary(base))
            outline = unpacker.decompress(record["outline"])
            recent.pop(key := digest(outline), None)
            recent[key] = outline
            if len(recent) > REACH:
                del recent[next(iter(recent))]
            yield record["task"], outline


def dictionary(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
