"""Splitting a reply's text into thinking, an answer and calls, in one pass."""

import json
import re
from dataclasses import dataclass, field

from glassloop.models.text.dialects import MARKERS
from glassloop.models.text.literals import PARSE_ERRORS, Unreadable
from glassloop.models.text.shapes import FINAL_ANSWER, Call, Found
from glassloop.models.text.unmarked import unmarked
from glassloop.models.toolbox import Toolbox

THINKING = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
LONE_CLOSER = "</think>"
"""Ends thinking that the model's template opened, so that the reply has no opening tag."""
THOUGHTS = ("Thought:", "**Thought")
"""How a reply in the ReAct style begins."""

_INVENTED_RESULTS = ("\nObservation:", "<tool_response>", "[TOOL_RESULTS]")
_SIGNS = "|".join(map(re.escape, [*MARKERS, *THINKING, LONE_CLOSER, *_INVENTED_RESULTS]))
_SHOWN = rf"""(?P<shown>
      (?<![`~])(?P<fence>```++|~~~++(?=\w*+\n)) .*? (?:(?P=fence)|\Z)  # fenced code
    | (?<!`)`++[^`\n]++`++                                             # inline code
    | (?<=\S)\n(?:\n(?:[ ][ ][ ][ ]|\t)[^\n]*+)++                      # indented code
    | \n>[^\n]*+                                                       # a block quote
    | (?<![^\s(:])["'`“‘«](?=[<\[])(?:{_SIGNS})(?:\s*+<function=)?     # a tag in quotes
)"""
_ANY_SIGN = re.compile(_SIGNS)
_TOKEN = re.compile(f"{_SHOWN}|{_SIGNS}", re.VERBOSE | re.DOTALL)
_MID_SENTENCE = re.compile(r"(?<=[\w,] )(?!\n)")
_SENTENCE_GOES_ON = re.compile(r"(?:\s*+</\w++>)*+(?:[,.]| ++\w)")
_PAYLOAD = re.compile(r"""\s*+(?:[{\[]|```|<function=)|["']?[\w.-]++["']?(?:[(\[{]|>\s*+[{<])""")
_FINAL_ANSWER = re.compile(r"\n\**Final Answer\**:\**")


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
    if reading.text.startswith(THOUGHTS) and tools.names:
        thought, *answer = _FINAL_ANSWER.split(reading.text, maxsplit=1)
        if answer or reading.dialect or reading.broken:
            reading.thinking.append(thought.partition(":")[2].strip("* \n"))
            reading.text = "" if reading.calls else "".join(answer).strip()
    return reading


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

    def read(self) -> Reading:
        position = 0
        done = self._take_whole() or not _ANY_SIGN.search(self.text)
        while not done and (token := _TOKEN.search(self.text, position)):
            had_thought = bool(self.reading.thinking)
            position = token.end() if token["shown"] else self._take(token)
            if self.reading.thinking and not had_thought and not "".join(self.said).strip():
                done = not self.reading.dialect and self._take_whole()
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
        mid_sentence = bool(_MID_SENTENCE.match(self.text, start))
        if sign in MARKERS:
            return self._take_call(token, mid_sentence) if self.tools.names else end
        if sign in _INVENTED_RESULTS:
            self.done_calling |= bool(self.reading.calls)
        elif mid_sentence and _SENTENCE_GOES_ON.match(self.text, end):
            pass
        elif sign in THINKING:
            stop = self.text.find(THINKING[sign], end)
            stop = len(self.text) if stop < 0 else stop
            self.reading.thinking.append(self.text[end:stop].strip())
            return self._cut(start, stop + len(THINKING[sign]))
        elif self.reading.thinking:
            return self._cut(start, end)
        else:
            self.reading = Reading(thinking=[self.text[:start].strip()], opened_by_template=True)
            self.said, self.kept, self.done_calling = [], end, False
        return end

    def _take_call(self, token: re.Match[str], mid_sentence: bool) -> int:
        name, parse = MARKERS[token[0]]
        if self.done_calling:
            return token.end()
        try:
            found = parse(self.text, token.end(), self.tools)
        except Unreadable:
            if mid_sentence and not _PAYLOAD.match(self.text, token.end()):
                return token.end()
            self._cut(token.start(), token.end())
            self.reading.dialect, self.reading.broken, self.done_calling = name, True, True
            return token.end()
        if found is None:
            return token.end()
        if mid_sentence and found.calls and _SENTENCE_GOES_ON.match(self.text, found.end):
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
