"""Calls with no markers. They count only where they end the reply, and only for a bound tool."""

import re
from dataclasses import replace

from glassloop.models.text.dialects import CALL_FENCES, LONE_CLOSER
from glassloop.models.text.literals import Unreadable, bracketed
from glassloop.models.text.shapes import (
    FINAL_ANSWER,
    NAME,
    Call,
    Found,
    begins_name,
    json_calls,
    named_call,
    python_calls,
)
from glassloop.models.toolbox import Toolbox

JSON_FENCES = ("", "json")
_LABELS = (None, *JSON_FENCES, *CALL_FENCES)
"""No fence, or the label of one that may hold a call. In any other, a call is shown as code."""

_OPENING = re.compile(r"\s*+(?:```(\w*+)|functools(?=\[))?\s*+")
_CLOSING = re.compile(rf"\s*+(?!{LONE_CLOSER.pattern})(?:```|</[\w-]++>|<\|\w++\|>)?\s*+\Z")
_FENCE_END = re.compile(rf"\s*+```|{_CLOSING.pattern}")
_JSON_HEAD = re.compile(
    rf"""["'](?:name|action|tool)["']\s*+:\s*+["']({NAME})["']\s*+,\s*+["'](?:arg|param|action_)"""
)
_NAME_FIRST = re.compile(rf"\s*+(?:>>>)?({NAME})(?:\[ARGS\]|\r?\n)?(?=\{{)")
_AFTER_NAME = ("(", "{", "[ARGS]{", "\n{", "\r\n{")
_HEAD_LENGTH = 300
_NEXT_OBJECT = re.compile(r"[\s,;]*+(?=\{)")
_PYTHON_HEAD = re.compile(rf"""\[?\s*+({NAME})\(\s*+(?:\w++\s*+=|["'\d\[{{-]|\w*+\Z)""")
_CALLED = re.compile(r"\b(\w[\w-]*+)\(")
_WORD = re.compile(r"[^\W_]++")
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
    label, inside = _opening(text, start)
    cuts = (head.match(text, inside) for head in _CUT_HEADS if label in _LABELS)
    if any(cut and begins_name(cut[1], tools) for cut in cuts):
        raise Unreadable
    found = bare_calls(text, start, tools)
    return found if found and _CLOSING.match(text, found.end) else None


def bare_calls(text: str, start: int, tools: Toolbox) -> Found | None:
    """The calls at `start`, in a code fence or not, whatever follows them."""
    label, start = _opening(text, start)
    if label not in _LABELS or (label is None and text.startswith("print(", start)):
        return None
    found = bound_calls(text, start, tools, loose=label not in JSON_FENCES)
    if label is None:
        return found
    if found and (closed := _FENCE_END.match(text, found.end)):
        return replace(found, end=closed.end())
    if label in CALL_FENCES and _ends_in_code_that_calls(text, start, tools):
        raise Unreadable
    return None


def bound_calls(text: str, start: int, tools: Toolbox, *, loose: bool = False) -> Found | None:
    """Calls that nothing vouches for but their shape, and the names of bound tools.

    `loose` is for text that nothing presents as data. It may be Python, or get a name wrong.
    """
    named = Found(start)
    while (head := _NAME_FIRST.match(text, named.end)) and head[1] in tools.names:
        call = named_call(head[1], text, head.end(), tools)
        named.end = call.end
        named.calls += call.calls
    if named.calls:
        return named
    try:
        found = json_calls(text, start, tools, marked=False)
        if found is None and loose:
            found = python_calls(text, start, tools)
    except Unreadable:
        if _is_failed_call(text, start, tools):
            raise
        return None
    if not found or not found.calls:
        return None
    unknown = [c for c in found.calls if c.name not in tools.names and c.name != FINAL_ANSWER]
    may_misname = loose and text.startswith(("{", "["), start)
    return found if all(may_misname and _is_misnamed(call, tools) for call in unknown) else None


def _is_misnamed(call: Call, tools: Toolbox) -> bool:
    """Whether a call to no tool has a bound tool's name within its own, or fits its parameters."""
    given = call.args.keys()
    return bool(re.fullmatch(NAME, call.name)) and any(
        _is_within(name, call.name)
        or (
            given
            and {*tools.schema(name).get("required", ())} <= given <= {*tools.parameters(name)}
        )
        for name in tools.names
    )


def _is_within(name: str, other: str) -> bool:
    return {*_WORD.findall(name.lower())} <= {*_WORD.findall(other.lower())}


def _ends_in_code_that_calls(text: str, start: int, tools: Toolbox) -> bool:
    """Whether the fence that is open at `start` ends the reply, and uses a tool somewhere."""
    end = len(text) if (closing := text.find("```", start)) < 0 else closing
    called = {*_CALLED.findall(text, start, end)} if _CLOSING.match(text, end) else ()
    return any(_is_within(name, other) for other in called for name in tools.names)


def may_be_unmarked(beginning: str, tools: Toolbox) -> bool | None:
    """Whether a reply that begins so has to be read whole. None when it is too soon to tell."""
    label, start = _opening(beginning, 0)
    rest = beginning[start:].removeprefix("[").lstrip()
    if not rest or any(o.startswith(beginning.strip()) for o in ("```", "functools")):
        return None
    if label not in _LABELS:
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
