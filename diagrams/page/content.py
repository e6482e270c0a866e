"""The messages, tools and requests of a page. Each is held once, and referred to by its index."""

import difflib
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic_core import to_jsonable_python

from glassloop.base.metadata_keys import NOTE
from glassloop.base.text import printable
from glassloop.threads.reading import RecordedCall, calls_as_made, has_failed, is_question

Json = dict[str, Any]

_ROLES = {"human": "user", "ai": "model", "tool": "result"}
_SHOWN_APART = ("text", "reasoning", "tool_call", "invalid_tool_call")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Not SVG, which can hold scripts and links."""


class Content:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        self.toolsets: list[list[Json]] = []
        self.requests: list[Json] = []
        self._notes: set[str] = set()
        """The paragraphs of our words to the model, which a request holds as a user's."""
        self._by_form: dict[str, int] = {}
        self._by_identity: dict[int, tuple[int, object]] = {}
        """A shortcut, since each request repeats the thread. Holding an object keeps its id."""
        self._latest: dict[Hashable, int] = {}

    def add_notes(self, notes: Iterable[str | None]) -> None:
        self._notes.update(part for note in notes if note for part in paragraphs(note))

    def message(self, message: BaseMessage | None) -> int:
        if id(message) not in self._by_identity:
            shown: Json = _message(message) if message else {"role": "missing", "text": ""}
            if message and message.type == "human" and self._notes >= {*paragraphs(message.text)}:
                shown["ours"] = True
            self._by_identity[id(message)] = self._add(self.messages, shown), message
        return self._by_identity[id(message)][0]

    def reply(self, reply: AIMessage) -> int:
        """As the model made it, whatever a person has edited since."""
        if calls_as_made(reply) == reply.tool_calls:
            return self.message(reply)
        return self._add(self.messages, _message(reply, as_made=True))

    def request(self, sent: RecordedCall, conversation: Hashable) -> int:
        """Add a call, which follows the last one in the same conversation."""
        if id(sent.tools) not in self._by_identity:
            tools = list(map(_tool, sent.tools))
            self._by_identity[id(sent.tools)] = self._add(self.toolsets, tools), sent.tools
        unseen = (m for m in sent.messages if m and id(m) not in self._by_identity)
        self.add_notes(message.response_metadata.get(NOTE) for message in unseen)
        messages, before = list(map(self.message, sent.messages)), self._latest.get(conversation)
        self.requests.append(
            {
                "model": printable(sent.model),
                "messages": _ranges(messages),
                "tools": self._by_identity[id(sent.tools)][0],
                "settings": {key: as_text(item) for key, item in sent.settings.items()},
                "before": before,
                "diff": None if before is None else self._prompt_diff(before, messages),
            }
        )
        self._latest[conversation] = len(self.requests) - 1
        return len(self.requests) - 1

    def _prompt_diff(self, before: int, messages: list[int]) -> list[str] | None:
        """If the system prompt has changed since that request: how, as a diff's lines."""
        firsts = [*(first for first, _ in self.requests[before]["messages"][:1]), *messages[:1]]
        prompts = [self.messages[i]["text"] for i in firsts if self.messages[i]["role"] == "system"]
        if len(prompts) < 2 or firsts[0] == firsts[1]:
            return None
        old, new = (prompt.split("\n") for prompt in prompts)
        lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]  # less its heading
        return [" ⋯" if line.startswith("@@") else line for line in lines]

    def _add(self, table: list[Any], item: Any) -> int:
        index = self._by_form.setdefault(json.dumps(item), len(table))
        if index == len(table):
            table.append(item)
        return index


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON. Control characters are made visible."""
    if isinstance(value, str):
        return printable(value)
    try:
        return printable(json.dumps(value, indent=2, ensure_ascii=False, default=_jsonable))
    except (TypeError, ValueError, RecursionError):  # such as a dict whose keys are tuples
        return printable(repr(value))


def fields_of(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Names and values, where long text keeps its lines and short text its quotes."""

    def shown(item: Any) -> str:
        is_short = isinstance(item, str) and "\n" not in item
        return printable(json.dumps(item, ensure_ascii=False)) if is_short else as_text(item)

    return [(printable(str(key)), shown(item)) for key, item in values.items()]


def paragraphs(text: str) -> list[str]:
    """A note grows by a paragraph with each correction."""
    return text.split("\n\n")


def thinking_of(message: BaseMessage) -> str:
    blocks: list[Any] = message.content_blocks
    thoughts = (b.get("reasoning") or "(withheld)" for b in blocks if b["type"] == "reasoning")
    return printable("\n\n".join(thoughts))


def _jsonable(value: Any) -> Any:
    return to_jsonable_python(value, fallback=repr, bytes_mode="base64")


def _message(message: BaseMessage, *, as_made: bool = False) -> Json:
    blocks: list[Any] = [] if isinstance(message.content, str) else message.content_blocks
    others = (_in_words(block) for block in blocks if not _image(block))
    text = "\n".join(filter(None, [message.text, *others]))
    shown: Json = {"role": _ROLES.get(message.type, message.type), "text": printable(text)}
    if images := list(filter(None, map(_image, blocks))):
        shown["images"] = images
    if message.type == "system" and shown["text"] != text:
        shown["exact"] = text  # for copying
    elif message.type == "human" and not is_question(message):
        shown["label"] = "steered into the turn"
    elif isinstance(message, ToolMessage):
        shown["role"] = "error" if has_failed(message) else "result"
        shown |= {"label": printable(message.name or ""), "id": message.tool_call_id}
    elif isinstance(message, AIMessage):
        shown["thinking"] = thinking_of(message)
        calls = calls_as_made(message) if as_made else message.tool_calls
        read = [(c, fields_of(c["args"])) for c in calls]
        unread = [(c, [("unreadable", as_text(c["args"]))]) for c in message.invalid_tool_calls]
        shown["calls"] = [
            {"name": as_text(call["name"]), "id": call["id"], "fields": fields}
            for call, fields in (*read, *unread)
        ]
    return shown


def _image(block: Json) -> str | None:
    """As a `data:` address, if the block holds the image itself."""
    inline = f"data:{block.get('mime_type')};base64,{block.get('base64')}"
    address = inline if "base64" in block else str(block.get("url"))
    is_image = address.startswith(tuple(f"data:{kind};base64," for kind in _IMAGE_TYPES))
    return address if is_image else None


def _in_words(block: Json) -> str:
    """A file is named, and its bytes are left out."""
    if "base64" in block:
        return f"[{block.get('mime_type') or block['type']}, left out of this page]"
    return "" if block["type"] in _SHOWN_APART else as_text(block.get("value", block))


def _tool(schema: Json) -> Json:
    tool = schema.get("function", schema)
    rest = {key: item for key, item in tool.items() if key not in ("name", "description")}
    return {
        "name": as_text(tool.get("name") or tool.get("type")),
        "description": as_text(tool.get("description", "")),
        "schema": as_text(rest.get("parameters", rest)),
    }


def _ranges(indexes: Sequence[int]) -> list[list[int]]:
    """As `[first, last]` pairs, so that the page grows with the thread and not with its square."""
    ranges: list[list[int]] = []
    for index in indexes:
        if ranges and ranges[-1][1] == index - 1:
            ranges[-1][1] = index
        else:
            ranges.append([index, index])
    return ranges
