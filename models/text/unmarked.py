"""Calls with no markers. They count only as the whole reply, and only for a bound tool."""

import re

from glassloop.models.text.dialects import LONE_CLOSER
from glassloop.models.text.literals import Unreadable, bracketed
from glassloop.models.text.shapes import (
    FINAL_ANSWER,
    NAME,
    Found,
    begins_name,
    json_calls,
    named_call,
    python_calls,
)
from glassloop.models.toolbox import Toolbox

JSON_FENCES = ("", "json")
CALL_FENCES = ("tool_code", "tool_call")
"""The labels of code fences that may hold a call. In any other, a call is shown as code."""

_OPENING = re.compile(r"\s*+(?:```(\w*+)|functools(?=\[))?\s*+")
_CLOSING = re.compile(rf"\s*+(?!{LONE_CLOSER.pattern})(?:```|</[\w-]++>|<\|\w++\|>)?\s*+\Z")
_JSON_HEAD = re.compile(
    rf"""["'](?:name|action|tool)["']\s*+:\s*+["']({NAME})["']\s*+,\s*+["'](?:arg|param|action_)"""
)
_NAME_FIRST = re.compile(rf"\s*+(?:>>>)?({NAME})(?:\[ARGS\]|\r?\n)?(?=\{{)")
_AFTER_NAME = ("(", "{", "[ARGS]{", "\n{", "\r\n{")
_HEAD_LENGTH = 300
_NEXT_OBJECT = re.compile(r"[\s,;]*+(?=\{)")
_PYTHON_HEAD = re.compile(rf"""\[?\s*+({NAME})\(\s*+(?:\w++\s*+=|["'\d\[{{-]|\w*+\Z)""")
_CHANNELS = ("analysis", "commentary", "assistant")
_CUT_HEADS = (
    re.compile(rf"\[({NAME})\Z"),
    re.compile(
        rf"""\[?\s*+\{{\s*+["'](?:name|action|tool)["']\s*+:\s*+["']({NAME})["',\s]*+\w*+\Z"""
    ),
    re.compile(rf"(?s)(?:{'|'.join(_CHANNELS)}).*? to=functions\.({NAME})"),
)
"""Calls that end before their arguments begin, and gpt-oss's when a server drops its tokens."""


def unmarked(text: str, start: int, tools: Toolbox) -> Found | None:
    """The calls, if the text from `start` on is nothing but calls."""
    label, start = _opening(text, start)
    if label is not None and label not in JSON_FENCES + CALL_FENCES:
        return None
    if any((cut := head.match(text, start)) and begins_name(cut[1], tools) for head in _CUT_HEADS):
        raise Unreadable
    found = bound_calls(text, start, tools, python=label not in JSON_FENCES)
    return found if found and _CLOSING.match(text, found.end) else None


def bound_calls(text: str, start: int, tools: Toolbox, *, python: bool = False) -> Found | None:
    """Calls that nothing vouches for but their shape, and the names of bound tools."""
    named = Found(start)
    while (head := _NAME_FIRST.match(text, named.end)) and head[1] in tools.names:
        call = named_call(head[1], text, head.end(), tools)
        named.end = call.end
        named.calls += call.calls
    if named.calls:
        return named
    try:
        found = json_calls(text, start, tools, marked=False)
        if found is None and python:
            found = python_calls(text, start, tools)
    except Unreadable:
        if _is_failed_call(text, start, tools):
            raise
        return None
    if not found or not found.calls:
        return None
    known = all(call.name in tools.names or call.name == FINAL_ANSWER for call in found.calls)
    return found if known else None


def may_be_unmarked(beginning: str, tools: Toolbox) -> bool | None:
    """Whether a reply that begins so has to be read whole. None when it is too soon to tell."""
    label, start = _opening(beginning, 0)
    rest = beginning[start:].removeprefix("[").lstrip()
    if not rest or any(o.startswith(beginning.strip()) for o in ("```", "functools")):
        return None
    if label is not None and label not in JSON_FENCES + CALL_FENCES:
        return False
    heads = ["{", ">>>", *_CHANNELS, *(name + then for name in tools.names for then in _AFTER_NAME)]
    if rest.startswith(tuple(heads)):
        return True
    return None if any(head.startswith(rest) for head in heads) else False


def _opening(text: str, start: int) -> tuple[str | None, int]:
    """The label of the fence that the text opens with, if any, and where its content starts."""
    opening = _OPENING.match(text, start)
    assert opening
    return opening[1] and opening[1].lower(), opening.end()


def _is_failed_call(text: str, start: int, tools: Toolbox) -> bool:
    """Whether a reply that cannot be read is still nothing but a call to a bound tool."""
    python = _PYTHON_HEAD.match(text, start)
    is_json = not python and text.startswith(("{", "["), start)
    head = _JSON_HEAD.search(text, start, start + _HEAD_LENGTH) if is_json else python
    if not head or head[1] not in tools.names:
        return False
    try:
        _, end = bracketed(text, start if text[start] in "{[" else head.end(1))
        while following := _NEXT_OBJECT.match(text, end):
            _, end = bracketed(text, following.end())
    except Unreadable:
        return True
    return text[start] in "{[" and bool(_CLOSING.match(text, end))
