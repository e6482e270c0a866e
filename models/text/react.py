"""The ReAct style, which has lines where the other dialects have tags."""

import re
from dataclasses import replace

from glassloop.models.text.literals import Unreadable, exact_value
from glassloop.models.text.shapes import (
    FENCE,
    FINAL_ANSWER,
    NAME,
    Call,
    Found,
    arguments_for,
    begins_name,
    json_calls,
    named_call,
    python_calls,
    skip,
)
from glassloop.models.text.strings import STRING
from glassloop.models.toolbox import Toolbox

THOUGHTS = ("Thought:", "**Thought")
"""How such a reply begins."""

_HEAD = re.compile(
    r"[ *`]*+(?P<name>[^\n*`]{1,128}+)[ *`]*+\s*+\**Action[ _]Input\**:[ *]*+\s*+(?:```\w*+\s*+)?"
)
_BLOB = re.compile(r"[\s*]*+(?:```\w*+\s*+)?(?=[{\[]\s*+\{?\s*+[\"']action[\"'])")
_VALUE = re.compile(r".*?(?=\n(?:Observation|Thought|Action|Final Answer):|\n```|\Z)", re.S)
_NAME_ALONE = re.compile(rf"[ *`]*+({NAME})[\s*`]*+(?:Action[ _]?\w*+)?\Z")
_INLINE = re.compile(rf"[ *`]*+(?P<name>{NAME})(?=[(\[]|\s*+\{{)\s*+")
_BRACKETS = re.compile(r"\[([^\n\[\]]*+)\]")
_LINE_END = re.compile(r"[ \r*`.]*+(?:\n|\Z)")
_PARAGRAPH = re.compile(rf"{STRING}?+ .*? (?=\n[ \t\r]*+\n|\Z)", re.VERBOSE | re.DOTALL)
_NONE = r"(?i:none|null|n/a|no[ _]action(?: needed| required)?)"
"""What a model writes in the place of a tool's name when it needs none."""
_NO_ACTION = re.compile(
    rf"(?:\A|\n)\**Action\**:[ *`]*+{_NONE}[ *`.\r]*+(?:\s*+(\**Action[ _]Input)[^\n]*+|$)",
    re.MULTILINE,
)
_FINAL_ANSWER = re.compile(r"\n\**Final Answer\**:\**")


def thought_and_answer(text: str, *, acted: bool) -> tuple[str, str] | None:
    """The parts of a reply in this style. `acted` says that an action followed the text."""
    idle = _NO_ACTION.search(text)
    has_thought = text.startswith(THOUGHTS)
    if not has_thought and not (idle and idle[1] and idle.start() == 0):
        return None
    before_answer = _FINAL_ANSWER.search(text) or idle
    if not (before_answer or acted):
        return None
    end = min((each.start() for each in (idle, before_answer) if each), default=len(text))
    answer = text[before_answer.end() :].strip() if before_answer else ""
    return text[:end].partition(":")[2].strip("* \n"), answer


def action_at(text: str, start: int, tools: Toolbox) -> Found | None:
    """`Action: f` and `Action Input: ...` on two lines, `Action: f(...)`, or an `action` object."""
    if blob := _BLOB.match(text, start):
        found = json_calls(text, blob.end(), tools)
    elif head := _HEAD.match(text, start):
        found = _input(head, tools)
    elif (inline := _INLINE.match(text, start)) and inline["name"] in tools.names:
        found = _inline(inline, tools)
    elif alone := _NAME_ALONE.match(text, start):
        return _alone(alone, tools)
    else:
        return None
    if found:
        found.end = skip(FENCE, text, found.end)
    return found


def _alone(alone: re.Match[str], tools: Toolbox) -> Found | None:
    """A name that ends the reply."""
    name = alone[1]
    if name in tools.names and not tools.schema(name).get("required"):
        return Found(alone.end(), [Call(name, {})])
    if begins_name(name, tools):
        raise Unreadable
    return None


def _inline(head: re.Match[str], tools: Toolbox) -> Found | None:
    """`f(a=1)`, `f {"a": 1}` or `f[text]`, with nothing more on the line."""
    name, text, start = head["name"], head.string, head.end()
    found: Found | None
    if text.startswith("(", start):
        found = python_calls(text, head.start("name"), tools)
    elif text.startswith("{", start):
        found = named_call(name, text, start, tools)
    elif brackets := _BRACKETS.match(text, start):
        found = _value(name, brackets[1].strip(), brackets.end(), tools)
    else:
        raise Unreadable
    return found if found and _LINE_END.match(text, found.end) else None


def _input(head: re.Match[str], tools: Toolbox) -> Found | None:
    name, text, start = head["name"].strip().removesuffix("()"), head.string, head.end()
    if name.lower() == FINAL_ANSWER:
        return Found(len(text), [Call(FINAL_ANSWER, {"answer": text[start:]})])
    if name not in tools.names:
        if name.partition("(")[0] in tools.names:  # Arguments in two places.
            raise Unreadable
        if not re.fullmatch(NAME, name) or re.fullmatch(_NONE, name):
            return None
    if text.startswith(("{", "["), start):
        return named_call(name, text, start, tools)
    end = skip(_VALUE, text, start)
    return _value(name, text[start:end].strip(), end, tools, fenced="```" in head[0])


def _value(
    name: str, given: str, end: int, tools: Toolbox, *, fenced: bool = False
) -> Found | None:
    """An input that is no JSON object: `a=1, b=2`, a quoted string or bare text."""
    if not given and tools.schema(name).get("required"):
        raise Unreadable
    first = given if fenced else given[: skip(_PARAGRAPH, given, 0)]
    key, equals, _ = first.partition("=")
    if equals and key.strip() in tools.parameters(name):
        found = python_calls(f"{name}({first})", 0, tools)
        return found and replace(found, end=end)
    if given.startswith(('"', "'")):
        return Found(end, [Call(name, arguments_for(name, exact_value(first), tools))])
    if first != given and tools.parameters(name):  # More of the value, or a remark? Nothing tells.
        raise Unreadable
    return Found(end, [Call(name, arguments_for(name, given, tools))])
