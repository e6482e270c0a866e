"""One parser for each way of writing a call as text.

A parser gets the text and the position after its marker. It returns what it found, returns None
when the marker is only mentioned, and raises `Unreadable` for a call that is cut off or garbled.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from glassloop.models.text.literals import Unreadable, exact_value, value_at
from glassloop.models.text.shapes import (
    FINAL_ANSWER,
    NAME,
    Call,
    Found,
    arguments_for,
    begins_name,
    json_calls,
    python_calls,
)
from glassloop.models.text.strings import STRING
from glassloop.models.toolbox import Toolbox

Parser = Callable[[str, int, Toolbox], Found | None]


class Dialect(NamedTuple):
    name: str
    parse: Parser


MARKERS: dict[str, Dialect] = {}
"""Each marker and its dialect. One that begins with a newline counts only at a line's start."""


def dialect(name: str, *markers: str) -> Callable[[Parser], Parser]:
    def register(parse: Parser) -> Parser:
        MARKERS.update(dict.fromkeys(markers, Dialect(name, parse)))
        return parse

    return register


_FENCE = re.compile(r"(?:\s*+```\w*+)?")
_PROSE = re.compile(r"[ ,.:;)]++[^\s<{\[][^<]{0,200}+(?!</)|[,.)]")
_CUT_NAME = re.compile(rf"\s*+({NAME})(?:\[|\s*+\Z)")


def _payload(text: str, start: int, tools: Toolbox) -> Found | None:
    """JSON or Python after a marker, in a code fence or not."""
    inside = _skip(_FENCE, text, start)
    found = json_calls(text, inside, tools) or python_calls(text, inside, tools)
    if found is None and (not _PROSE.match(text, start) or _is_cut_name(text, start, tools)):
        raise Unreadable
    if found and inside > start:
        found.end = _skip(_FENCE, text, found.end)
    return found


def _is_cut_name(text: str, start: int, tools: Toolbox) -> bool:
    cut = _CUT_NAME.match(text, start)
    return bool(cut and begins_name(cut[1], tools))


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


_FUNCTION_NEXT = re.compile(r"\s*+<function=")


@dialect("hermes", "<tool_call>", "<tool_calls>", "<|tool_call|>", "<function_call>")
def hermes(text: str, start: int, tools: Toolbox) -> Found | None:
    """`<tool_call>{"name": "f", "arguments": {...}}</tool_call>`"""
    if inner := _FUNCTION_NEXT.match(text, start):
        found = xml(text, inner.end(), tools)
        return found and replace(found, dialect="xml")
    return _payload(text, start, tools)


@dialect("llama", "<|python_tag|>", "<|python_start|>", "<|tool_call_start|>")
def llama(text: str, start: int, tools: Toolbox) -> Found | None:
    """`<|python_tag|>{"name": "f", "parameters": {...}}`, or a Python call after the tag."""
    return _payload(text, start, tools)


_MISTRAL_HEAD = re.compile(rf"\s*+({NAME})(?:\[CALL_ID\]\w++)?(?:\[ARGS\])?\s*+(?=\{{)")


@dialect("mistral", "[TOOL_CALLS]")
def mistral(text: str, start: int, tools: Toolbox) -> Found | None:
    """`[TOOL_CALLS] [{"name": "f", "arguments": {...}}]` or `[TOOL_CALLS]f[ARGS]{...}`"""
    if head := _MISTRAL_HEAD.match(text, start):
        return _named_call(head[1], text, head.end(), tools)
    return _payload(text, start, tools)


def _named_call(name: str, text: str, start: int, tools: Toolbox) -> Found:
    given, end = value_at(text, start)
    return Found(end, [Call(name, arguments_for(name, given, tools))])


_XML_HEAD = re.compile(rf"[\"']?({NAME})[\"']?>\s*+")
_XML_PARAMETER = re.compile(r"\s*+<parameter=([^<>\n]++)>\n?")
_XML_END = re.compile(r"\s*+(?:</function>|</tool_call>|\Z)")
_XML_VALUE_END = re.compile(
    r"""\n?</parameter>(?=\s*+(?:<parameter=|</function>|</tool_call>|\Z))
      | \n(?=<parameter=(?P<next>[^<>\n]++)>)
      | \n?(?=</function>\s*+(?:</tool_call>\s*+)?(?:<tool_call>|<function=|\Z))""",
    re.VERBOSE,
)


@dialect("xml", "<function=")
def xml(text: str, start: int, tools: Toolbox) -> Found | None:
    """Qwen's `<function=f><parameter=a>1</parameter></function>`, Llama's `<function=f>{...}`."""
    if not (head := _XML_HEAD.match(text, start)):
        raise Unreadable
    name, position, arguments = head[1], head.end(), {}
    if text.startswith("{", position):
        return _named_call(name, text, position, tools)
    known = tools.parameters(name)
    while parameter := _XML_PARAMETER.match(text, position):
        ends = _XML_VALUE_END.finditer(text, parameter.end())
        if not (end := next((e for e in ends if not e["next"] or e["next"] in known), None)):
            raise Unreadable
        arguments[parameter[1]], position = text[parameter.end() : end.start()], end.end()
    closed = _XML_END.match(text, position)
    if not closed or not (arguments or closed[0].strip()):
        raise Unreadable
    return Found(closed.end(), [Call(name, arguments)])


_REACT_HEAD = re.compile(
    r"[ *`]*+(?P<name>[^\n*`]{1,128}+)[ *`]*+\s*+\**Action[ _]Input\**:[ *]*+\s*+(?:```\w*+\s*+)?"
)
_REACT_BLOB = re.compile(r"[\s*]*+(?:```\w*+\s*+)?(?=[{\[]\s*+\{?\s*+[\"']action[\"'])")
_REACT_VALUE = re.compile(r".*?(?=\n(?:Observation|Thought|Action|Final Answer):|\n```|\Z)", re.S)
_REACT_NAME = re.compile(rf"[ *`]*+({NAME})[\s*`]*+(?:Action[ _]?\w*+)?\Z")
_REACT_INLINE = re.compile(rf"[ *`]*+(?P<name>{NAME})(?=[(\[]|\s*+\{{)\s*+")
_REACT_BRACKETS = re.compile(r"\[([^\n\[\]]*+)\]")
_LINE_END = re.compile(r"[ \r*`.]*+(?:\n|\Z)")
_PARAGRAPH = re.compile(rf"{STRING}?+ .*? (?=\n[ \t\r]*+\n|\Z)", re.VERBOSE | re.DOTALL)
NO_ACTION = r"(?i:none|null|n/a|no[ _]action(?: needed| required)?)"
"""What a model writes in the place of a tool's name when it needs none."""


@dialect("react", "\nAction:", "\n**Action:", "\n**Action**:")
def react(text: str, start: int, tools: Toolbox) -> Found | None:
    """`Action: f` and `Action Input: ...` on two lines, `Action: f(...)`, or an `action` object."""
    if blob := _REACT_BLOB.match(text, start):
        found = json_calls(text, blob.end(), tools)
    elif head := _REACT_HEAD.match(text, start):
        found = _react_input(head, tools)
    elif (inline := _REACT_INLINE.match(text, start)) and inline["name"] in tools.names:
        found = _react_inline(inline, tools)
    elif alone := _REACT_NAME.match(text, start):
        return _react_alone(alone, tools)
    else:
        return None
    if found:
        found.end = _skip(_FENCE, text, found.end)
    return found


def _react_alone(alone: re.Match[str], tools: Toolbox) -> Found | None:
    """A name that ends the reply."""
    name = alone[1]
    if name in tools.names and not tools.schema(name).get("required"):
        return Found(alone.end(), [Call(name, {})])
    if begins_name(name, tools):
        raise Unreadable
    return None


def _react_inline(head: re.Match[str], tools: Toolbox) -> Found | None:
    """`f(a=1)`, `f {"a": 1}` or `f[text]`, with nothing more on the line."""
    name, text, start = head["name"], head.string, head.end()
    found: Found | None
    if text.startswith("(", start):
        found = python_calls(text, head.start("name"), tools)
    elif text.startswith("{", start):
        found = _named_call(name, text, start, tools)
    elif brackets := _REACT_BRACKETS.match(text, start):
        found = _react_value(name, brackets[1].strip(), brackets.end(), tools)
    else:
        raise Unreadable
    return found if found and _LINE_END.match(text, found.end) else None


def _react_input(head: re.Match[str], tools: Toolbox) -> Found | None:
    name, text, start = head["name"].strip().removesuffix("()"), head.string, head.end()
    if name.lower() == FINAL_ANSWER:
        return Found(len(text), [Call(FINAL_ANSWER, {"answer": text[start:]})])
    if name not in tools.names:
        if name.partition("(")[0] in tools.names:  # Arguments in two places.
            raise Unreadable
        if not re.fullmatch(NAME, name) or re.fullmatch(NO_ACTION, name):
            return None
    if text.startswith(("{", "["), start):
        return _named_call(name, text, start, tools)
    end = _skip(_REACT_VALUE, text, start)
    return _react_value(name, text[start:end].strip(), end, tools, fenced="```" in head[0])


def _react_value(
    name: str, given: str, end: int, tools: Toolbox, *, fenced: bool = False
) -> Found | None:
    """An input that is no JSON object: `a=1, b=2`, a quoted string or bare text."""
    if not given and tools.schema(name).get("required"):
        raise Unreadable
    first = given if fenced else given[: _skip(_PARAGRAPH, given, 0)]
    key, equals, _ = first.partition("=")
    if equals and key.strip() in tools.parameters(name):
        found = python_calls(f"{name}({first})", 0, tools)
        return found and replace(found, end=end)
    if given.startswith(('"', "'")):
        return Found(end, [Call(name, arguments_for(name, exact_value(first), tools))])
    if first != given and tools.parameters(name):  # More of the value, or a remark? Nothing tells.
        raise Unreadable
    return Found(end, [Call(name, arguments_for(name, given, tools))])
