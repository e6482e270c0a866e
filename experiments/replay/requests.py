"""Holding today's request to a model against the recorded one."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from langchain_core.messages import BaseMessage

from glassloop.base.recorded import as_json, plain
from glassloop.models.reliable import Request, as_asked
from glassloop.threads.reading import RecordedRequest

_LEAD = 30
"""The characters that are shown before the first one that differs."""


def change_in(request: Request, recorded: Sequence[RecordedRequest]) -> tuple[str, str] | None:
    """What was expected and what was found, unless the step made this very request."""
    today = as_asked(request)
    changes = [next(_changes(asked, today), None) for asked in recorded]
    return changes[0] if changes and all(changes) else None


def _changes(asked: RecordedRequest, today: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for index, (old, new) in enumerate(zip_longest(asked.messages, today["messages"])):
        is_lost = old is None and index < len(asked.messages)
        if not is_lost and not (old and new and _is_same(plain(old), plain(new))):
            yield _messages(old, new, index + 1)
    names = [[_name(tool) for tool in tools] for tools in (asked.tools, today["tools"])]
    if names[0] != names[1]:
        yield f"the tools {names[0]}", f"the tools {names[1]}"
    parts = [
        *(
            (f"the tool {_name(a)}", a, b)
            for a, b in zip(asked.tools, today["tools"], strict=False)
        ),
        ("the note", asked.note, today["note"]),
        ("the settings", asked.settings, today["settings"]),
    ]
    for label, before, after in parts:
        if not _is_same(before, after):
            shown = _excerpts(as_json(before).decode(), as_json(after).decode())
            yield f"{label} {shown[0]}", f"{label} {shown[1]}"


def _is_same(old: Any, new: Any) -> bool:
    return bool(old == new or json.loads(as_json(old)) == json.loads(as_json(new)))


def _messages(old: BaseMessage | None, new: BaseMessage | None, number: int) -> tuple[str, str]:
    pair = [old, new]
    texts = [message.text if message else "" for message in pair]
    if texts[0] == texts[1]:
        texts = [as_json(plain(message)).decode() if message else "" for message in pair]
    expected, found = (
        f"message {number} ({message.type}) {text!r}" if message else f"no message {number}"
        for message, text in zip(pair, _excerpts(*texts), strict=True)
    )
    return expected, found


def _excerpts(old: str, new: str) -> list[str]:
    """The texts from just before where they part."""
    shared = next((i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
    start = max(shared - _LEAD, 0)
    return [("…" if start else "") + text[start:] for text in (old, new)]


def _name(tool: dict[str, Any]) -> str:
    return str(tool.get("function", tool).get("name") or tool.get("type"))
