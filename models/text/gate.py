"""Deciding, token by token, what is surely part of the answer."""

from glassloop.models.text.dialects import MARKERS
from glassloop.models.text.reader import CALL_CLOSERS, LONE_CLOSER, THINKING, THOUGHTS
from glassloop.models.text.unmarked import may_be_unmarked
from glassloop.models.toolbox import Toolbox

_MAX_OPENING = 400


class Gate:
    """Lets text through until something may be a call. What it holds back, the reader judges."""

    def __init__(self, tools: Toolbox, *, structured: bool = False, thinking: bool = False) -> None:
        """`thinking` says that the reply may begin inside thinking, with no opening tag."""
        self._tools = tools
        self._structured = structured
        self._signs = (*THINKING, LONE_CLOSER, *((*MARKERS, *CALL_CLOSERS) if tools.names else ()))
        self._held = ""
        self._closer: str | None = None
        self._state = self._unopened if thinking else self._opening
        self._has_thought = False

    def feed(self, token: str) -> tuple[str, str]:
        """The answer text and the thinking that can be shown now."""
        self._held += token
        return self._state()

    def _opening(self) -> tuple[str, str]:
        text = self._held.lstrip()
        if self._has_thought:
            self._held = text
        if opener := next((tag for tag in THINKING if text.startswith(tag)), None):
            self._held, self._closer = text.removeprefix(opener), THINKING[opener]
            self._state = self._thinking
            return self._state()
        starts = [sign.lstrip() for sign in self._signs] + list(
            THOUGHTS if self._tools.names else ()
        )
        bare = (
            bool(self._tools.names) and not self._structured and may_be_unmarked(text, self._tools)
        )
        if bare or text.startswith(tuple(starts)):
            self._state = self._shut
        elif bare is False and not any(start.startswith(text) for start in starts):
            self._state = self._answering
            return self._state()
        elif len(self._held) > _MAX_OPENING:
            self._state = self._shut
        return "", ""

    def _unopened(self) -> tuple[str, str]:
        """Until the closing tag comes, this may be thinking or the answer: show it as neither."""
        _, closed, rest = self._held.partition(LONE_CLOSER)
        if not closed:
            self._held = self._held[-len(LONE_CLOSER) :]
            return "", ""
        return self._after_thinking(rest), ""

    def _thinking(self) -> tuple[str, str]:
        assert self._closer
        thought, closed, rest = self._held.partition(self._closer)
        if closed:
            return self._after_thinking(rest), thought
        return "", self._release(_safe_length(self._held, (self._closer,)))

    def _after_thinking(self, rest: str) -> str:
        self._held, self._state, self._has_thought = rest, self._opening, True
        return self._state()[0]

    def _answering(self) -> tuple[str, str]:
        if found := [at for sign in self._signs if (at := self._held.find(sign)) >= 0]:
            self._state = self._shut
            return self._release(min(found)), ""
        return self._release(_safe_length(self._held, self._signs)), ""

    def _shut(self) -> tuple[str, str]:
        self._held = ""
        return "", ""

    def _release(self, length: int) -> str:
        released, self._held = self._held[:length], self._held[length:]
        return released


def _safe_length(text: str, signs: tuple[str, ...]) -> int:
    """The length of the text, less an ending that may grow into one of the signs."""
    firsts = {sign[0] for sign in signs}
    for at in range(max(0, len(text) - max(map(len, signs))), len(text)):
        if text[at] in firsts and any(sign.startswith(text[at:]) for sign in signs):
            return at
    return len(text)
