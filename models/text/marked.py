"""Calls after a marker: the parsing that all dialects share."""

import re

from glassloop.models.text.dialects import DIALECTS, MARKER, MARKERS, STRANGE, Dialect
from glassloop.models.text.literals import Unreadable, exact_value
from glassloop.models.text.react import action_at
from glassloop.models.text.shapes import (
    FENCE,
    NAME,
    Call,
    Found,
    begins_name,
    json_calls,
    named_call,
    python_calls,
    skip,
)
from glassloop.models.text.unmarked import bare_calls, bound_calls
from glassloop.models.toolbox import Toolbox

_HEADS = [(dialect, re.compile(dialect.head)) for dialect in DIALECTS if dialect.head]
_MARKER = re.compile(rf"(?:\s*+)?(?:{MARKER})")
_MAX_MARKERS = 4
_HEAD_LENGTH = 300
_OBJECT_NEXT = re.compile(r"\s*+(```\w*+\s*+)?(?=\{)")
_PROSE = re.compile(r"(?! to=)[ ,.:;)]++[^\s<{\[][^<]{0,200}+(?!</)|[,.)]")
_CUT_NAME = re.compile(rf"\s*+({NAME})(?:\[|\s*+\Z)")
_MEANS_CALL = re.compile(r"(?i)tool|func|call|action|json|xml|re(?:quest|sponse)|output|answer")
_TEXT = re.compile(r'string="true"|type="string"|CDATA')
"""How a tag says that its value is text. Other tags write null and "null" alike."""
_JSON = re.compile(r'string="false"|type="(?!string")')
_IN_TAG = re.compile(r"""[\s<{"']*+(?:(\w++)["']?\s*+[>=:]|/?>|/)""")


def marked(sign: re.Match[str], tools: Toolbox) -> Found | None:
    """The calls that begin with a `SIGN`. Raises `Unreadable` if one is cut off or garbled."""
    text, at, name = sign.string, sign.start(), MARKERS.get(sign[0], "hermes")
    if sign["bare"]:
        return bare_calls(text, at, tools)
    if not sign["marker"]:
        return _in_other_tag(sign, tools)
    if name == "react":
        return _in(name, action_at(text, sign.end(), tools))
    for _ in range(_MAX_MARKERS):  # One for a list of calls, say, and one for the first of them.
        for dialect, pattern in _HEADS:
            if head := pattern.match(text, at):
                return _in(dialect.name, _after_head(head, dialect, tools))
        if not (marker := _MARKER.match(text, at)):
            break
        at = marker.end()
    return _in(name, _whole_calls(text, at, tools))


def _in(dialect: str, found: Found | None) -> Found | None:
    return found and Found(found.end, found.calls, dialect)


def _whole_calls(text: str, start: int, tools: Toolbox) -> Found | None:
    """JSON or Python, in a code fence or not. None if the marker is a word in a sentence."""
    inside = skip(FENCE, text, start)
    found = json_calls(text, inside, tools) or python_calls(text, inside, tools)
    cut = _CUT_NAME.match(text, start)
    if found is None and (not _PROSE.match(text, start) or (cut and begins_name(cut[1], tools))):
        raise Unreadable
    return _past_fence(found, text, inside > start)


def _in_other_tag(tag: re.Match[str], tools: Toolbox) -> Found | None:
    """A good call in a tag such as `<tools>`. In a stranger one, or as `<f><a>1`, it is unclear."""
    text, name, inside = tag.string, tag[0][1:-1], skip(FENCE, tag.string, tag.end())
    first = name in tools.names and _IN_TAG.match(text, inside)
    if first and (not first[1] or first[1] in tools.parameters(name)):
        raise Unreadable
    found = bound_calls(text, skip(_OBJECT_NEXT, text, inside), tools) if tag["wrapper"] else None
    unclear = not _MEANS_CALL.search(name) if found else _is_strange_call(text, tag.start(), tools)
    if unclear:
        raise Unreadable
    return _in("hermes", _past_fence(found, text, inside > tag.end()))


def _is_strange_call(text: str, start: int, tools: Toolbox) -> bool:
    """Whether a reply ends in markup of no dialect, with a tool and one of its parameters."""
    head = text[start : start + _HEAD_LENGTH]
    if not (STRANGE.match(head) and text[-_HEAD_LENGTH:].rstrip().endswith((">", "]", "}"))):
        return False
    words = set(re.findall(NAME, head)) if any(name in head for name in tools.names) else set()
    named = () if "description" in words else words & tools.names
    return any(words & tools.parameters(name).keys() for name in named)


def _past_fence(found: Found | None, text: str, fenced: bool) -> Found | None:
    if found and fenced:
        found.end = skip(FENCE, text, found.end)
    return found


def _after_head(head: re.Match[str], dialect: Dialect, tools: Toolbox) -> Found | None:
    text, name, at = head.string, tools.meant(head[1]), head.end()
    if before := _OBJECT_NEXT.match(text, at):
        return _past_fence(named_call(name, text, before.end(), tools), text, bool(before[1]))
    if text.startswith("(", head.end(1)):
        return python_calls(text, head.start(1), tools)
    if not dialect.key:
        raise Unreadable
    arguments = {}
    while key := re.compile(rf"\s*+{dialect.key}").match(text, at):
        stop, at = _value_end(text, key.end(), dialect, tools.parameters(name))
        value = text[key.end() : stop]
        is_null = value == "null" and tools.is_nullable(name, key[1]) and not _TEXT.search(key[0])
        arguments[key[1]] = exact_value(value) if is_null or _JSON.search(key[0]) else value
    closed = re.compile(rf"\s*+(?:({dialect.call_end})|\Z)").match(text, at)
    if not closed or not (arguments or closed[1]):
        raise Unreadable
    return Found(closed.end(), [Call(name, arguments)])


def _value_end(
    text: str, start: int, dialect: Dialect, known: dict[str, object]
) -> tuple[int, int]:
    """The span of a value's closing tag. Values are not escaped, so what follows it has to fit."""
    key, follows = dialect.key, rf"(?=\s*+(?:{dialect.key}|{dialect.call_end}|\Z))"
    for end in re.compile(rf"\n?{key}|(?:{dialect.value_end}){follows}").finditer(text, start):
        if not end[1]:
            return end.span()
        if end[1] in known:  # The next argument begins, so the closing tag was left out.
            if text[end.start()] != "\n":
                break
            return end.start(), end.start()
    raise Unreadable
