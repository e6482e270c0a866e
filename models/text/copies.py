"""Telling a call that the model makes from one that it copies out of what it was shown."""

import html
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from glassloop.models.text.dialects import SIGN
from glassloop.models.text.literals import Unreadable
from glassloop.models.text.marked import marked
from glassloop.models.text.shapes import JSON_CALL, NAME, Call
from glassloop.models.text.strings import unescaped
from glassloop.models.text.unmarked import bare_calls
from glassloop.models.toolbox import Toolbox

_LAYOUT = re.compile(r"""(?:\s|\\[nrt]?|["'])++""")
_MARGIN = re.compile(r"^[ \t]*+(?:\d++[\t:|→]|[>#+]|//) ?", re.MULTILINE)
_START = re.compile(
    rf"{SIGN.pattern}|{JSON_CALL}|(?<![\w\])(=])(?<!= )\[(?={NAME}\()"
    rf"|\n *+(?=```|(?:>>>)?{NAME}(?:\[ARGS|\s*+\{{))"
)
"""Where markup may begin. `f(1)` and `x = [f(1)]` are source code, which anyone may act on."""
_SLACK = 1000


def is_copy(
    markup: str, calls: Sequence[Call], thread: Sequence[BaseMessage], tools: Toolbox
) -> bool:
    """Whether a result or a user's message has this markup, or one of its calls in any dialect."""
    names, letters = {call.name for call in calls}, _LAYOUT.sub("", markup)
    wanted = {_identity(call, tools) for call in calls}
    for source, answered in _sources(thread):
        if names and not any(name in source for name in names):
            continue
        # A result may quote the call that it answers, and the model is free to make that again.
        foreign = wanted - {_identity(answered, tools)} if answered else wanted
        if wanted and not foreign:
            continue
        for text in {source, _plain(source)}:
            shown = _calls_in(text, names, 4 * len(markup) + _SLACK, tools)
            same = (_identity(call, tools) in foreign for call in shown)
            if letters in _LAYOUT.sub("", text) or any(same):
                return True
    return False


def _plain(text: str) -> str:
    """Without the escapes, line numbers and padding that a model leaves out when it copies."""
    return re.sub(r"(\s)\s++", r"\1", _MARGIN.sub("", html.unescape(unescaped(text))))


def _sources(thread: Sequence[BaseMessage]) -> Iterator[tuple[str, Call | None]]:
    """Each text that came from outside, with the call that it is the result of."""
    made: dict[str | None, Call] = {}
    for message in thread:
        if isinstance(message, AIMessage):
            made = {call["id"]: Call(call["name"], call["args"]) for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            yield f"\n{message.text}", made.get(message.tool_call_id)
        elif isinstance(message, HumanMessage):
            yield f"\n{message.text}", None


def _calls_in(text: str, names: set[str], longest: int, tools: Toolbox) -> Iterator[Call]:
    """Calls to these tools wherever they stand, in code, quotes and thinking too."""
    for start in _START.finditer(text):
        part = text[start.start() : start.start() + longest]
        if any(name in part for name in names):
            with suppress(Unreadable):
                sign = SIGN.match(part)
                found = marked(sign, tools) if sign else bare_calls(part, 0, tools)
                yield from found.calls if found else ()


def _identity(call: Call, tools: Toolbox) -> str:
    """The same for calls that differ only in layout, in order, or in defaults spelled out."""
    arguments = tools.with_defaults(call.name, tools.fit(call.name, call.args))
    return _LAYOUT.sub("", json.dumps([call.name, arguments], sort_keys=True, default=str))
