"""Deciding, token by token, what is surely part of the answer."""

import re
from bisect import bisect_left

from glassloop.models.text.dialects import (
    CALL_CLOSERS,
    CALL_FENCES,
    ENDINGS,
    LONE_CLOSERS,
    MARKERS,
    PREFACES,
    SIGN,
    STRANGE,
    THINKING,
)
from glassloop.models.text.react import THOUGHTS
from glassloop.models.text.unmarked import may_be_unmarked
from glassloop.models.toolbox import Toolbox

_MAX_OPENING = 400
_LONGEST_SIGN = 100
_BARE_HEADS = ("{}{{", "{}[ARGS]", "\n>>>{}\n", "\n>>>{}\r")
_SIGN_START = re.compile(r"[<>\[◁\n]|\b\w")
_OPEN_TAG = re.compile(
    r"<{1,2}+[^\s<>]*+(?: (?:n(?:a(?:me?)?)?)?|>[\s\[]*+(?:`++\w*+[\s\[]*+)?)?\Z"
    r"|\[{1,2}+(?:(?i:[tfca])[\w ]{0,17}+\]?)?\Z"
)
"""The end of a text that may yet become a `SIGN` which is not spelled out anywhere."""


class Sieve:
    """Lets text through until something may be a call. What it holds back, the reader judges."""

    def __init__(self, tools: Toolbox, *, structured: bool = False, thinking: bool = False) -> None:
        """`thinking` says that the reply may begin inside thinking, with no opening tag."""
        self._tools = tools
        self._may_be_bare = bool(tools.names) and not structured
        self._signs = [*THINKING, *LONE_CLOSERS, *PREFACES, *ENDINGS]
        self._stops = [form.format(name) for name in tools.names for form in _BARE_HEADS]
        """What a call may begin or end with, where `SIGN` would see it too late or not at all."""
        if tools.names:
            self._stops += (*CALL_CLOSERS, *(f"\n```{label}" for label in CALL_FENCES))
            self._signs += (*MARKERS, *self._stops, "\ncall:")
        self._signs.sort()
        self._stop_marks = {min(stop, key=str.isalnum) for stop in self._stops}
        """A character of each stop that is no letter. Most tokens have none of them."""
        self._held = self._answer = self._thought = self._closer = ""
        self._after_markup = False
        self._state = self._unopened if thinking else self._opening

    def feed(self, token: str) -> tuple[str, str]:
        """The answer text and the thinking that can be shown now."""
        self._held += token
        self._answer = self._thought = ""
        while self._state():  # Each state says whether there is more to do.
            pass
        return self._answer, self._thought

    def _opening(self) -> bool:
        text = self._held.lstrip()
        if self._after_markup:
            self._held = text
        if opener := next((tag for tag in (*THINKING, *PREFACES) if text.startswith(tag)), None):
            self._held, self._after_markup = text.removeprefix(opener), True
            if opener in THINKING:
                self._closer, self._state = THINKING[opener], self._thinking
            return True
        thoughts = THOUGHTS if self._tools.names else ()
        bare = self._may_be_bare and may_be_unmarked(text, self._tools)
        safe, is_sign = self._safe(f"\n{text}")
        if bare or text.startswith(thoughts) or (is_sign and safe <= 1):
            self._state = self._shut
        elif bare is False and safe > 1 and not any(each.startswith(text) for each in thoughts):
            self._state = self._answering
        elif len(self._held) > _MAX_OPENING:
            self._state = self._shut
        return self._state != self._opening

    def _unopened(self) -> bool:
        """Until a closing tag comes, this may be thinking or the answer: show it as neither."""
        if closer := next((tag for tag in LONE_CLOSERS if tag in self._held), None):
            return self._reopen(self._held.partition(closer)[2])
        self._held = self._held[-_LONGEST_SIGN:]
        return False

    def _thinking(self) -> bool:
        thought, closed, rest = self._held.partition(self._closer)
        self._thought += thought if closed else self._release(_settled(thought, [self._closer]))
        return bool(closed) and self._reopen(rest)

    def _reopen(self, rest: str) -> bool:
        self._held, self._state, self._after_markup = rest, self._opening, True
        return True

    def _answering(self) -> bool:
        safe, is_sign = self._safe(self._held)
        self._answer += self._release(safe)
        if is_sign:
            self._state = self._shut
        return False

    def _shut(self) -> bool:
        self._held = ""
        return False

    def _safe(self, text: str) -> tuple[int, bool]:
        """How much of a text is surely no markup, and whether a whole sign follows that."""
        length = _settled(text, self._signs)
        if self._tools.names and (tag := _OPEN_TAG.search(text, max(0, len(text) - _LONGEST_SIGN))):
            length = min(length, tag.start())
        starts = [sign.start() for sign in SIGN.finditer(text) if self._matters(sign)]
        if not self._stop_marks.isdisjoint(text):
            starts += [text.index(stop) for stop in self._stops if stop in text]
        first = min([length, *starts])
        return first, first < length

    def _matters(self, sign: re.Match[str]) -> bool:
        names = self._tools.names
        if sign["tag"]:
            return sign[0][1:-1] in names or bool(names and STRANGE.match(sign[0]))
        return not sign["result"] and bool(names or sign[0] in self._signs)

    def _release(self, length: int) -> str:
        released, self._held = self._held[:length], self._held[length:]
        return released


def _settled(text: str, signs: list[str]) -> int:
    """The length of the text, less an ending that may grow into one of the sorted signs."""
    for start in _SIGN_START.finditer(text, max(0, len(text) - _LONGEST_SIGN)):
        ending = text[start.start() :]
        at = bisect_left(signs, ending)
        if at < len(signs) and signs[at].startswith(ending):
            return start.start()
    return len(text)
