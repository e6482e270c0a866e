"""Splitting a reply's text into thinking, an answer and calls, in one pass."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from langchain_core.messages import BaseMessage

from glassloop.models.text import mentions
from glassloop.models.text.copies import is_copy
from glassloop.models.text.dialects import (
    CALL_CLOSERS,
    CLOSING_TAG,
    LONE_CLOSER,
    MARKERS,
    SIGN,
    THINKING,
    any_of,
)
from glassloop.models.text.literals import PARSE_ERRORS, Unreadable
from glassloop.models.text.marked import marked
from glassloop.models.text.react import thought_and_answer
from glassloop.models.text.shapes import FINAL_ANSWER, Call, Found
from glassloop.models.text.unmarked import unmarked
from glassloop.models.toolbox import Toolbox

_MAY_BE_MARKUP = re.compile(r"[<{\[`◁]|Action|Thought|to=|>>>|\A\s*+[\w.-]++\(")
_SHOWN = r"""(?P<shown>
      (?<![`~])(?!(?:(?<=\S[ ])|(?<=\())```++(?:[ ]++\w|[,.)]))        # unless it is a word,
      (?P<fence>```++|~~~++(?=\w*+\n)) .*? (?:(?P=fence)|\Z)           # fenced code
    | (?<!`)`++[^`\n]++`++                                             # inline code
    | (?<=\S)\n(?:\n(?:[ ][ ][ ][ ]|\t)[^\n]*+)++                      # indented code
    | \n>(?!>>[\w.-]++\r?\n)[^\n]*+                                    # a block quote
)"""
_TOKEN = re.compile(f"(?x:{_SHOWN})|{SIGN.pattern}", re.DOTALL)
_CUT_MARKER = r"<[|｜][\w:▁|｜]{3,}+|<(?:\w++:|start_)?(?:tool|func)[\w:]*+|\[TOOL\w*+"
_LOOSE_END = re.compile(rf"(?:(?P<cut>{_CUT_MARKER})|(?:(?:{any_of(CALL_CLOSERS)})\s*+)++)\Z")
_CLOSER = re.compile(CLOSING_TAG)
_MARKED_SIGNS = ("marker", "wrapper", "tag", "strange")
_LINE_MARKERS = tuple(marker[1:] for marker in MARKERS if marker[0] == "\n")
_JSON_START = re.compile(r"\s*+(?:\{|\[(?![A-Z]))")
_LOOK_BACK = 200


@dataclass
class Reading:
    text: str = ""
    """The answer, or what was said before the first call."""
    thinking: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    dialect: str | None = None
    broken: bool = False
    """A call was begun, but is cut off or garbled."""
    call_in_thinking: bool = False
    """There is no answer and no call, but the thinking has a call."""
    opened_by_template: bool = False


def read(
    text: str,
    tools: Toolbox,
    *,
    structured: bool = False,
    thought: str = "",
    thread: Sequence[BaseMessage] = (),
) -> Reading:
    """Read a reply. With no tools nothing is a call, and when `structured` no bare JSON is.

    `thought` is thinking that came apart from the text. A call copied from the `thread` is text.
    """
    reading = Reading(text)
    if _MAY_BE_MARKUP.search(text):
        reading = _Reader(text, tools, structured, thread).read()
    if not (reading.text.strip() or reading.calls or reading.broken):
        drafts = (_Reader(each, tools).read() for each in (thought, *reading.thinking) if each)
        reading.call_in_thinking = any(draft.calls or draft.broken for draft in drafts)
    return reading


class _Reader:
    def __init__(
        self,
        text: str,
        tools: Toolbox,
        structured: bool = False,
        thread: Sequence[BaseMessage] = (),
    ) -> None:
        self.text = f"\n{text}"  # So that the first line starts as every other does.
        self.tools = tools
        self.structured = structured
        self.is_copy = partial(is_copy, thread=thread, tools=tools)
        self.reading = Reading()
        self.said: list[str] = []
        self.kept = 1
        """Where the text begins that is not yet in `said`, nor known to be something else."""
        self.done_calling = False
        self.call_signs: tuple[str, ...] = ("bare", *_MARKED_SIGNS)
        self.last_closers = {tag: self.text.rfind(closer) for tag, closer in THINKING.items()}

    def read(self) -> Reading:
        position, done, answer_start = 0, self._take_whole(), self.kept
        while not done and (token := _TOKEN.search(self.text, position)):
            position = self._take(token)
            if self.kept > answer_start and not (self.said or self.reading.dialect):
                done, answer_start = self._take_whole(), self.kept
                if self.text.startswith(_LINE_MARKERS, self.kept):  # The answer starts a line too.
                    self.text = f"{self.text[: self.kept]}\n{self.text[self.kept :]}"
        loose_end = _LOOSE_END.search(self.text, max(self.kept, len(self.text) - _LOOK_BACK))
        if loose_end and not done and position < len(self.text):
            self._take_loose_end(loose_end)
        if self.kept == 1:
            self.reading.text = self.text[1:]
        else:
            self._cut(len(self.text), len(self.text))
            self.reading.text = "".join(self.said).strip()
        if self.tools.names:
            self._take_react_thought()
        return self.reading

    def _take_whole(self) -> bool:
        """Whether the rest is all unmarked calls, or all data with markers only in its strings."""
        found, broken = None, False
        try:
            if self.tools.names and not self.structured:
                found = unmarked(self.text, self.kept, self.tools)
        except Unreadable:
            found, broken = Found(0), True
        if found and not self.is_copy(self.text[self.kept :], found.calls):
            self.kept, self.reading.broken = len(self.text), broken
            self._add(found)
        return bool(found) or _is_json(self.text, self.kept)

    def _take(self, token: re.Match[str]) -> int:
        """Deal with one sign, and say where to go on."""
        start, end = token.span()
        match token.lastgroup:
            case kind if kind in self.call_signs and self.tools.names and not self.done_calling:
                return self._take_call(token)
            case "shown" | "lone_closer" if closer := self._end_of_thinking(token):
                opened = self.reading.opened_by_template or not self.reading.thinking
                thinking = [self.text[: closer.start()].strip()]
                self.reading = Reading(thinking=thinking, opened_by_template=opened)
                self.said, self.kept, self.done_calling = [], closer.end(), False
                return closer.end()
            case _ if mentions.is_in_quotes(self.text, start):
                pass
            case "thinking":
                return self._take_thinking(token)
            case "result":
                self.done_calling |= bool(self.reading.calls)
            case "preface" if not self._follows_text(start):
                self._cut(start, end)
            case _ if mentions.is_named_tag(self.text, start, end):
                pass
            case "lone_closer" | "preface" | "ending":
                self._cut(start, end)
        return end

    def _end_of_thinking(self, token: re.Match[str]) -> re.Match[str] | None:
        """The closer in a token that makes all before it thinking, though nothing opened that."""
        text, reading = self.text, self.reading
        for closer in LONE_CLOSER.finditer(text, *token.span()):
            if mentions.is_in_quotes(text, closer.start()):
                continue
            if reading.calls and not reading.broken:  # They may be drafts, so no doubt counts.
                return closer
            if reading.thinking or mentions.is_named_tag(text, *closer.span()):
                continue
            is_last = not LONE_CLOSER.search(text, closer.end())
            if not token["shown"] or (is_last and mentions.is_left_open(token, closer)):
                return closer
        return None

    def _follows_text(self, start: int) -> bool:
        return bool(self.text[max(self.kept, start - _LOOK_BACK) : start].strip())

    def _take_thinking(self, token: re.Match[str]) -> int:
        """After some of the answer, a tag opens thinking only where a new thought can begin."""
        text, (start, end), closer = self.text, token.span(), THINKING[token[0]]
        if self._follows_text(start) and mentions.is_named_tag(text, start, end):
            return end
        in_answer = self._follows_text(start) and not self.reading.dialect
        is_closed = self.last_closers[token[0]] >= end
        stop = text.index(closer, end) if is_closed else len(text)
        if in_answer and not mentions.starts_line(text, start):
            if not is_closed:
                return end
            if not (mentions.starts_sentence(text, start) or text[end] == "\n"):
                return stop + len(closer)
        self.reading.thinking.append(text[end:stop].strip())
        return self._cut(start, stop + len(closer))

    def _take_loose_end(self, markup: re.Match[str]) -> None:
        """The reply ends in half of a marker, or in closing tags that nothing opened."""
        if not self.tools.names or self.done_calling:
            return
        before = self.text[self.kept : markup.start()]
        if not markup["cut"] and (
            self.reading.dialect
            or any(sign["marker"] or sign["wrapper"] for sign in SIGN.finditer(before))
            or mentions.is_mid_sentence(self.text, markup.start())
        ):
            return
        self._cut(*markup.span())
        said = "".join(self.said).strip()
        self.reading.broken = bool(markup["cut"]) or not said or said.endswith("}")

    def _take_call(self, token: re.Match[str]) -> int:
        text, (start, end) = self.text, token.span()
        try:
            first = marked(token, self.tools)
        except Unreadable:
            if token["bare"] and not text[-_LOOK_BACK:].rstrip().endswith(("}", "```")):
                self.call_signs = _MARKED_SIGNS  # The reply ends in prose, so none of them counts.
                return end
            return end if mentions.is_named_marker(text, start, end) else self._take_broken(token)
        if first is None:
            return end
        row = [(start, first), *self._rest_of_row(first.end)]
        end = row[-1][1].end
        if token["bare"] and not mentions.ends_reply(text, end):
            return end
        if first.calls and mentions.is_quoted_call(text, start, first.end, end):
            return end
        for start, found in row:
            if not (found.calls and self.is_copy(text[start : found.end], found.calls)):
                self._cut(start, found.end)
                self._add(found)
        return end

    def _rest_of_row(self, end: int) -> Iterator[tuple[int, Found]]:
        """The calls that directly follow one. They are made, or only quoted, together."""
        with suppress(Unreadable):
            while True:
                at = mentions.next_in_row(self.text, end)
                sign = SIGN.match(self.text, at) or SIGN.match(self.text, at - 1)  # Or its newline.
                found = sign and sign.lastgroup in self.call_signs and marked(sign, self.tools)
                if not (sign and found):
                    return
                yield sign.start(), found
                end = found.end

    def _take_broken(self, token: re.Match[str]) -> int:
        closer = _CLOSER.search(self.text, token.end())
        end = closer.end() if closer else len(self.text)
        if self.is_copy(self.text[token.start() : end], ()):
            return end
        self._cut(*token.span())
        self.reading.dialect, self.reading.broken, self.done_calling = "unknown", True, True
        return token.end()

    def _take_react_thought(self) -> None:
        reading = self.reading
        if parts := thought_and_answer(reading.text, acted=bool(reading.dialect or reading.broken)):
            reading.thinking.append(parts[0])
            reading.text = "" if reading.calls else parts[1]

    def _add(self, found: Found) -> None:
        answers = [call.args["answer"] for call in found.calls if call.name == FINAL_ANSWER]
        calls = [call for call in found.calls if call.name != FINAL_ANSWER]
        if not self.reading.calls:
            self.reading.dialect = found.dialect
        self.reading.calls += calls
        if answers and not self.reading.calls:
            [answer, *_] = answers
            self.said = [
                answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
            ]

    def _cut(self, start: int, end: int) -> int:
        """Leave a span out of the answer. After a call, nothing more is kept."""
        before = self.text[self.kept : start]
        if not self.reading.dialect and (self.said or before.strip()):
            self.said.append(before)
        self.kept = end
        return end


def _is_json(text: str, start: int) -> bool:
    try:
        return bool(_JSON_START.match(text, start)) and json.loads(text[start:]) is not None
    except PARSE_ERRORS:
        return False
