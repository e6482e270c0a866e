"""Holding today's request to a model against the recorded one."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from langchain_core.messages import BaseMessage

from glassloop.base.recorded import as_json, plain, sendable_parts
from glassloop.experiments.replay.places import Mismatch
from glassloop.models.reliable import Request, as_asked
from glassloop.threads.reading import RecordedRequest


def change_in(request: Request, recorded: Sequence[RecordedRequest]) -> Mismatch | None:
    """None if the step made this very request, or is not recorded."""
    today = as_asked(request) if recorded else {}
    changes = [next(_changes(asked, today), None) for asked in recorded]
    return changes[0] if changes and all(changes) else None


def _changes(asked: RecordedRequest, today: dict[str, Any]) -> Iterator[Mismatch]:
    for number, (old, new) in enumerate(zip_longest(asked.messages, today["messages"]), 1):
        is_lost = old is None and number <= len(asked.messages)
        if is_lost or (old and new and sendable_parts(old) == sendable_parts(new)):
            continue
        if not (old and new and _is_same(plain(old), plain(new))):
            yield _in_messages(old, new, f"message {number}")
    names = [[_name(tool) for tool in tools] for tools in (asked.tools, today["tools"])]
    if names[0] != names[1]:
        yield Mismatch("request", f"the tools {names[0]}", f"the tools {names[1]}")
    tools = zip(asked.tools, today["tools"], strict=False)
    for label, before, after in (
        *((f"the tool {_name(old)}", old, new) for old, new in tools),
        ("the note", asked.note, today["note"]),
        ("the settings", asked.settings, today["settings"]),
    ):
        if not _is_same(before, after):
            yield Mismatch.in_text("request", label, _text(before), _text(after))


def _in_messages(old: BaseMessage | None, new: BaseMessage | None, label: str) -> Mismatch:
    if old and new and old.type == new.type:
        texts = (old.text, new.text) if old.text != new.text else map(_text, map(plain, (old, new)))
        return Mismatch.in_text("request", f"{label} ({old.type})", *map(str, texts))
    sides = (f"{label} ({m.type}) {str(m.text)!r}" if m else f"no {label}" for m in (old, new))
    return Mismatch("request", *sides)


def _is_same(old: Any, new: Any) -> bool:
    """As they are stored, where a tuple is a list and NaN is equal to itself."""
    return old == new or _text(old) == _text(new)


def _text(value: Any) -> str:
    return json.dumps(json.loads(as_json(value)), sort_keys=True, ensure_ascii=False)


def _name(tool: dict[str, Any]) -> str:
    return str(tool.get("function", tool).get("name") or tool.get("type"))
