"""Splitting a reply's text into thinking, an answer and calls, in one pass."""

import json
import re
from dataclasses import dataclass, field

from glassloop.models.text import mentions
from glassloop.models.text.dialects import MARKERS, NO_ACTION
from glassloop.models.text.literals import PARSE_ERRORS, Unreadable
from glassloop.models.text.shapes import FINAL_ANSWER, Call, Found
from glassloop.models.text.unmarked import unmarked
from glassloop.models.toolbox import Toolbox

THINKING = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
LONE_CLOSER = "</think>"
"""Ends thinking that the model's template opened, so that the reply has no opening tag."""
THOUGHTS = ("Thought:", "**Thought")
"""How a reply in the ReAct style begins."""
CALL_CLOSERS = ("</tool_call>", "</tool_calls>", "</function_call>", "</function>")

_INVENTED_RESULTS = ("\nObservation:", "<tool_response>", "[TOOL_RESULTS]")
_SIGNS = "|".join(map(re.escape, [*MARKERS, *THINKING, LONE_CLOSER, *_INVENTED_RESULTS]))
_SHOWN = rf"""(?P<shown>
      (?<![`~])(?!(?:(?<=\S[ ])|(?<=\())```++(?:[ ]++\w|[,.)]))        # unless it is a word,
      (?P<fence>```++|~~~++(?=\w*+\n)) .*? (?:(?P=fence)|\Z)           # fenced code
    | (?<!`)`++[^`\n]++`++                                             # inline code
    | (?<=\S)\n(?:\n(?:[ ][ ][ ][ ]|\t)[^\n]*+)++                      # indented code
    | \n>[^\n]*+                                                       # a block quote
    | (?<![^\s(:])["'`“‘«](?=[<\[])(?:{_SIGNS})(?:\s*+<function=)?     # a tag in quotes
)"""
_ANY_SIGN = re.compile(_SIGNS)
_TOKEN = re.compile(f"{_SHOWN}|{_SIGNS}", re.VERBOSE | re.DOTALL)
_PAYLOAD = re.compile(r"""\s*+(?:[{\[]|```|<function=)|["']?[\w.-]++["']?(?:[(\[{]|>\s*+[{<])""")
_FINAL_ANSWER = re.compile(r"\n\**Final Answer\**:\**")
_NO_ACTION = re.compile(
    rf"(?:\A|\n)\**Action\**:[ *`]*+{NO_ACTION}[ *`.\r]*+(?:\s*+(\**Action[ _]Input)[^\n]*+|$)",
    re.MULTILINE,
)
_CUT_MARKER = "|".join(
    re.escape(marker[:cut])
    for marker in MARKERS
    if not marker.startswith("\n")
    for cut in range(len("<tool"), len(marker))
)
_LOOSE_END = re.compile(rf"(?:(?P<cut>{_CUT_MARKER})|(?:(?:{'|'.join(CALL_CLOSERS)})\s*+)++)\Z")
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
    opened_by_template: bool = False


def read(text: str, tools: Toolbox, *, structured: bool = False) -> Reading:
    """Read a reply. With no tools nothing is a call, and when `structured` no bare JSON is."""
    reading = _Reader(text, tools, structured).read()
    if tools.names:
        _take_react_thought(reading)
    return reading


def _take_react_thought(reading: Reading) -> None:
    """Leave only the answer of a reply in the ReAct style."""
    text = reading.text
    idle = _NO_ACTION.search(text)
    has_thought = text.startswith(THOUGHTS)
    if not has_thought and not (idle and idle[1] and idle.start() == 0):
        return
    before_answer = _FINAL_ANSWER.search(text) or idle
    if not (before_answer or reading.dialect or reading.broken):
        return
    if has_thought:
        end = min((each.start() for each in (idle, before_answer) if each), default=len(text))
        reading.thinking.append(text[:end].partition(":")[2].strip("* \n"))
    reading.text = (
        text[before_answer.end() :].strip() if before_answer and not reading.calls else ""
    )


class _Reader:
    def __init__(self, text: str, tools: Toolbox, structured: bool) -> None:
        self.text = f"\n{text}"  # So that the first line starts as every other does.
        self.tools = tools
        self.structured = structured
        self.reading = Reading()
        self.said: list[str] = []
        self.kept = 1
        """Where the text begins that is not yet in `said`, nor known to be something else."""
        self.done_calling = False
        self.row = (-1, False)
        """Where one more call in a row would begin, and whether the row is only quoted."""
        self.last_closers = {tag: self.text.rfind(closer) for tag, closer in THINKING.items()}

    def read(self) -> Reading:
        position = 0
        loose_end = _LOOSE_END.search(self.text, max(0, len(self.text) - _LOOK_BACK))
        done = self._take_whole() or not (loose_end or _ANY_SIGN.search(self.text))
        while not done and (token := _TOKEN.search(self.text, position)):
            had_thought = bool(self.reading.thinking)
            position = token.end() if token["shown"] else self._take(token)
            if self.reading.thinking and not had_thought and not "".join(self.said).strip():
                done = not self.reading.dialect and self._take_whole()
        if loose_end and not done and loose_end.start() >= position:
            self._take_loose_end(loose_end)
        if self.kept == 1:
            self.reading.text = self.text[1:]
        else:
            self._cut(len(self.text), len(self.text))
            self.reading.text = "".join(self.said).strip()
        return self.reading

    def _take_whole(self) -> bool:
        """Whether the rest is all unmarked calls, or all data with markers only in its strings."""
        rest = self.text[self.kept :]
        try:
            whole = unmarked(rest, self.tools) if self.tools.names and not self.structured else None
        except Unreadable:
            whole, self.reading.broken = ("json", Found(0)), True
        if whole:
            self.kept = len(self.text)
            self._add(*whole)
        return bool(whole) or _is_json(rest)

    def _take(self, token: re.Match[str]) -> int:
        """Deal with one tag or marker, and say where to go on."""
        sign, (start, end) = token[0], token.span()
        if sign in MARKERS:
            return self._take_call(token) if self.tools.names else end
        if sign in THINKING:
            return self._take_thinking(token)
        if sign in _INVENTED_RESULTS:
            self.done_calling |= bool(self.reading.calls)
        elif mentions.is_named_tag(self.text, start, end):
            pass
        elif self.reading.thinking:
            return self._cut(start, end)
        else:
            self.reading = Reading(thinking=[self.text[:start].strip()], opened_by_template=True)
            self.said, self.kept, self.done_calling = [], end, False
        return end

    def _take_thinking(self, token: re.Match[str]) -> int:
        """After some of the answer, a tag opens thinking only where a new thought can begin."""
        text, (start, end), closer = self.text, token.span(), THINKING[token[0]]
        follows_text = text[max(self.kept, start - _LOOK_BACK) : start].strip()
        in_answer = follows_text and not self.reading.dialect
        if in_answer and mentions.is_named_tag(text, start, end):
            return end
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
            or any(marker in before for marker in MARKERS)
            or mentions.is_mid_sentence(self.text, markup.start())
        ):
            return
        self._cut(*markup.span())
        said = "".join(self.said).strip()
        self.reading.broken = bool(markup["cut"]) or not said or said.endswith("}")

    def _take_call(self, token: re.Match[str]) -> int:
        name, parse = MARKERS[token[0]]
        if self.done_calling:
            return token.end()
        try:
            found = parse(self.text, token.end(), self.tools)
        except Unreadable:
            mid_sentence = mentions.is_mid_sentence(self.text, token.start())
            if mid_sentence and not _PAYLOAD.match(self.text, token.end()):
                return token.end()
            self._cut(token.start(), token.end())
            self.reading.dialect, self.reading.broken, self.done_calling = name, True, True
            return token.end()
        if found is None:
            return token.end()
        row_end, quoted = self.row
        if token.start() != row_end:
            quoted = mentions.is_quoted_call(self.text, token.start(), found.end)
        self.row = (mentions.next_in_row(self.text, found.end), quoted)
        if found.calls and quoted:
            return found.end
        self._cut(token.start(), found.end)
        self._add(found.dialect or name, found)
        return found.end

    def _add(self, dialect: str, found: Found) -> None:
        answers = [call.args["answer"] for call in found.calls if call.name == FINAL_ANSWER]
        calls = [call for call in found.calls if call.name != FINAL_ANSWER]
        if not self.reading.calls:
            self.reading.dialect = dialect
        self.reading.calls += calls
        if answers and not self.reading.calls:
            [answer, *_] = answers
            self.said = [
                answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
            ]

    def _cut(self, start: int, end: int) -> int:
        """Leave a span out of the answer. After a call, nothing more is kept."""
        if not self.reading.dialect:
            self.said.append(self.text[self.kept : start])
        self.kept = end
        return end


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text) is not None
    except PARSE_ERRORS:
        return False
