"""Shrinking what is sent until it fits the model's window. What is stored is never touched.

The thread is replayed from its start. Each time that it outgrows the budget, a quarter to a
half of the room is freed at once. The outcome depends on the thread alone, and a longer thread
makes the same cuts at the same places, so the prompt keeps its prefix from round to round and
Ollama's cache keeps working.
"""

import json
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from glassloop.models.ollama.content import images_of, rewritten

LEFT_OUT = "[This old result was left out to save space.]"
MESSAGE_TOKENS = 8
IMAGE_TOKENS = 768
MIN_RESULT_TOKENS = 64

_WORDY = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))


def tokens(text: str) -> int:
    """An estimate. Letters pack four to a token; digits, signs and other scripts pack worse."""
    data = text.encode(errors="replace")
    dense = data.translate(None, _WORDY)
    foreign = len(dense.translate(None, _ASCII))
    return (len(data) - len(dense)) // 4 + (len(dense) - foreign) + foreign // 3 + 1


def message_tokens(message: BaseMessage) -> int:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    text = message.text + "".join(
        call["name"] + json.dumps(call["args"], ensure_ascii=False, default=str) for call in calls
    )
    return tokens(text) + MESSAGE_TOKENS * (1 + len(calls)) + IMAGE_TOKENS * len(images_of(message))


@dataclass(frozen=True)
class Fitted:
    messages: list[BaseMessage]
    tokens: int
    note: str | None
    """What was left out, if anything."""


def fit_window(messages: Sequence[BaseMessage], budget: int) -> Fitted:
    """The thread within the budget, or as near as the system prompt and the question allow."""
    window = _Window(budget)
    for piece in _pieces(messages):
        window.add(piece)
    kept = [message for piece in window.pieces for message in piece.messages]
    return Fitted(kept, window.size, _note(window.pieces, len(messages) - len(kept)))


@dataclass(eq=False)
class _Piece:
    """A message and the results of its calls, which stay or go together."""

    messages: list[BaseMessage]
    turn: int
    size: int = 0
    clipped: int = 0
    blanked: int = 0

    @property
    def results(self) -> list[int]:
        return [at for at, each in enumerate(self.messages) if isinstance(each, ToolMessage)]


def _pieces(messages: Sequence[BaseMessage]) -> Iterator[_Piece]:
    pieces: list[_Piece] = []
    turn = 0
    for message in messages:
        turn += isinstance(message, HumanMessage)
        if not (pieces and isinstance(message, ToolMessage)):
            pieces.append(_Piece([], turn))
        pieces[-1].messages.append(message)
        pieces[-1].size += message_tokens(message)
    return iter(pieces)


class _Window:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.pieces: list[_Piece] = []
        self.size = 0

    def add(self, newest: _Piece) -> None:
        self.pieces.append(newest)
        self.size += newest.size
        if self.size <= self.budget:
            return
        old = [piece for piece in self.pieces[:-1] if not _is_pinned(piece, newest.turn)]
        pinned = self.size - newest.size - sum(piece.size for piece in old)
        self._clip(newest, (self.budget - pinned) // 2)
        if self.size <= self.budget:
            return
        room = self.budget - pinned - newest.size
        for piece in old:
            if self.size > self.budget - room // 2:
                self._blank(piece)
        if self.size > self.budget - room // 4:
            self._drop(old, self.budget - room // 2, newest.turn)

    def _clip(self, piece: _Piece, allowance: int) -> None:
        """Share the allowance among the results. What a short one leaves goes to the others."""
        sizes = {at: message_tokens(piece.messages[at]) for at in piece.results}
        allowance -= piece.size - sum(sizes.values())
        for done, at in enumerate(sorted(sizes, key=sizes.__getitem__)):
            share = max(allowance // (len(sizes) - done), MIN_RESULT_TOKENS)
            if sizes[at] > share:
                self._replace(piece, at, _clipped(piece.messages[at], share))
                piece.clipped += 1
            allowance -= min(sizes[at], share)

    def _blank(self, piece: _Piece) -> None:
        for at in piece.results:
            blank = piece.messages[at].model_copy(update={"content": LEFT_OUT})
            if message_tokens(blank) < message_tokens(piece.messages[at]):
                self._replace(piece, at, blank)
                piece.blanked += 1
                piece.clipped = 0

    def _drop(self, old: list[_Piece], goal: int, this_turn: int) -> None:
        """Drop old turns whole, and then the oldest rounds of this one."""
        dropped: set[_Piece] = set()
        turn = None
        for piece in old:
            if self.size <= goal and (piece.turn != turn or turn == this_turn):
                break
            dropped.add(piece)
            self.size -= piece.size
            turn = piece.turn
        self.pieces = [piece for piece in self.pieces if piece not in dropped]

    def _replace(self, piece: _Piece, at: int, message: BaseMessage) -> None:
        change = message_tokens(message) - message_tokens(piece.messages[at])
        piece.messages[at] = message
        piece.size += change
        self.size += change


def _is_pinned(piece: _Piece, this_turn: int) -> bool:
    first = piece.messages[0]
    is_question = isinstance(first, HumanMessage) and piece.turn == this_turn
    return is_question or isinstance(first, SystemMessage) or getattr(first, "role", "") == "system"


def _clipped(result: BaseMessage, share: int) -> BaseMessage:
    """The start and the end of a result, with a note to the model in between."""
    text = str(result.text)
    if IMAGE_TOKENS * len(images_of(result)) > share - MIN_RESULT_TOKENS:
        result = result.model_copy(update={"content": ""})
    keep = len(text)
    while True:
        note = (
            f"\n[Result clipped: {len(text) - keep} characters left out. Ask for a smaller part.]\n"
        )
        tail = keep // 4
        shorter = rewritten(result, text[: keep - tail] + note + text[len(text) - tail :])
        if (size := message_tokens(shorter)) <= share or not keep:
            return shorter
        keep = int(keep * 0.95 * share / size)


def _note(pieces: list[_Piece], dropped: int) -> str | None:
    counts = (
        ("clipped {} long tool result", sum(piece.clipped for piece in pieces)),
        ("left out {} old tool result", sum(piece.blanked for piece in pieces)),
        ("left out {} old message", dropped),
    )
    parts = [what.format(count) + "s" * (count > 1) for what, count in counts if count]
    return f"To fit the context window: {', '.join(parts)}." if parts else None
