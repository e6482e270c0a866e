"""Shrinking what is sent until it fits the model's window. What is stored is never touched.

The thread is replayed from its start. Each time that it outgrows the budget, a quarter to a
half of the room is freed at once. The outcome depends on the thread alone, and a longer thread
makes the same cuts at the same places, so the prompt keeps its prefix from round to round and
the server's cache keeps working.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from glassloop.models.blocks import rewritten
from glassloop.models.clipping import (
    MIN_TOKENS,
    call_tokens,
    clipped,
    clipped_reply,
    message_tokens,
    without_thinking,
)

LEFT_OUT = "[This old result was left out to save space.]"
CALLS_LEFT_OUT = "[You made {} more calls, whose results do not fit. Make fewer calls at once.]"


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
    """A message and the results of its calls, or user's messages in a row: they go together."""

    messages: list[BaseMessage]
    turn: int
    size: int = 0
    clipped: int = 0
    blanked: int = 0
    shortened: int = 0
    """Messages other than results that were clipped."""
    calls_left_out: int = 0
    thoughts_left_out: int = 0

    @property
    def results(self) -> list[int]:
        return [at for at, each in enumerate(self.messages) if isinstance(each, ToolMessage)]


def _pieces(messages: Sequence[BaseMessage]) -> Iterator[_Piece]:
    pieces: list[_Piece] = []
    turn = 0
    for message in messages:
        is_user = isinstance(message, HumanMessage)
        goes_on = is_user and pieces and isinstance(pieces[-1].messages[-1], HumanMessage)
        if not (goes_on or (pieces and isinstance(message, ToolMessage))):
            turn += is_user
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
        if isinstance(newest.messages[-1], HumanMessage):
            self._fit_question(newest, self.budget - pinned)
        elif newest.results:
            self._fit_round(newest, self.budget - pinned)
        if self.size <= self.budget:
            return
        room = self.budget - pinned - newest.size
        for piece in old:
            if self.size > self.budget - room // 2:
                self._blank(piece)
        if self.size > self.budget - room // 4:
            self._drop(old, self.budget - room // 2, newest.turn)

    def _fit_question(self, piece: _Piece, room: int) -> None:
        """The last message stays whole. Those before it are clipped if they do not fit.

        An error would be for good: one of them may be a question that was itself refused.
        """
        if piece.size <= room:
            return
        *earlier, last = piece.messages
        kept, left = [last], (room - message_tokens(last)) * 3 // 4
        for message in reversed(earlier):
            if (size := message_tokens(message)) > max(left, MIN_TOKENS):
                message = clipped(message, max(left, MIN_TOKENS))
                piece.shortened += 1
            kept.append(message)
            if (left := left - size) < 0:
                break
        self._rewrite(piece, kept[::-1])

    def _fit_round(self, piece: _Piece, room: int) -> None:
        """Clip the results. If that cannot be enough, the reply too, and then its last calls go."""
        most = max(room, self.budget // 4)  # A long question must not leave a round nothing.
        if _least_size(piece) > most // 2:
            self._forget_thinking(piece)
        reply = piece.messages[0]
        if isinstance(reply, AIMessage) and _least_size(piece) > most:
            if (shorter := clipped_reply(reply, most // 4)) != reply:
                self._replace(piece, 0, shorter)
                piece.shortened += 1
            if _least_size(piece) > most:
                self._leave_out_calls(piece, shorter, most * 3 // 4 - MIN_TOKENS)
        self._clip(piece, room // 2)
        if piece.calls_left_out:
            last, note = piece.messages[-1], CALLS_LEFT_OUT.format(piece.calls_left_out)
            self._replace(piece, -1, rewritten(last, f"{last.text}\n\n{note}"))

    def _leave_out_calls(self, piece: _Piece, reply: AIMessage, allowance: int) -> None:
        """Keep the first calls that fit with their results, and at least one."""
        results = [each for each in piece.messages if isinstance(each, ToolMessage)]
        sizes = {each.tool_call_id: min(message_tokens(each), MIN_TOKENS) for each in results}
        costs = [call_tokens(call) + sizes.get(call["id"] or "", 0) for call in reply.tool_calls]
        allowance -= message_tokens(reply) - sum(map(call_tokens, reply.tool_calls))
        count = max(sum(total <= allowance for total in accumulate(costs)), 1)
        kept, gone = reply.tool_calls[:count], reply.tool_calls[count:]
        ids = {call["id"] for call in gone}
        results = [each for each in results if each.tool_call_id not in ids]
        self._rewrite(piece, [reply.model_copy(update={"tool_calls": kept}), *results])
        piece.calls_left_out = len(gone)

    def _clip(self, piece: _Piece, allowance: int) -> None:
        """Share the allowance among the results. What a short one leaves goes to the others."""
        sizes = {at: message_tokens(piece.messages[at]) for at in piece.results}
        allowance -= piece.size - sum(sizes.values())
        for done, at in enumerate(sorted(sizes, key=sizes.__getitem__)):
            share = max(allowance // (len(sizes) - done), MIN_TOKENS)
            if sizes[at] > share:
                self._replace(piece, at, clipped(piece.messages[at], share))
                piece.clipped += 1
            allowance -= min(sizes[at], share)

    def _blank(self, piece: _Piece) -> None:
        self._forget_thinking(piece)
        for at in piece.results:
            blank = piece.messages[at].model_copy(update={"content": LEFT_OUT})
            if message_tokens(blank) < message_tokens(piece.messages[at]):
                self._replace(piece, at, blank)
                piece.blanked += 1
                piece.clipped = 0

    def _forget_thinking(self, piece: _Piece) -> None:
        if isinstance(reply := piece.messages[0], AIMessage):
            before = piece.size
            self._replace(piece, 0, without_thinking(reply))
            piece.thoughts_left_out += piece.size < before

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

    def _rewrite(self, piece: _Piece, messages: list[BaseMessage]) -> None:
        size = sum(map(message_tokens, messages))
        self.size += size - piece.size
        piece.messages, piece.size = messages, size


def _least_size(piece: _Piece) -> int:
    """A round's size with each result clipped as far as it can be."""
    reply, *results = map(message_tokens, piece.messages)
    return reply + sum(min(size, MIN_TOKENS) for size in results)


def _is_pinned(piece: _Piece, this_turn: int) -> bool:
    first = piece.messages[0]
    is_question = isinstance(first, HumanMessage) and piece.turn == this_turn
    return is_question or isinstance(first, SystemMessage) or getattr(first, "role", "") == "system"


def _note(pieces: list[_Piece], dropped: int) -> str | None:
    calls = sum(piece.calls_left_out for piece in pieces)
    counts = (
        ("clipped {} long message", sum(piece.shortened for piece in pieces)),
        ("clipped {} long tool result", sum(piece.clipped for piece in pieces)),
        ("left out {} old tool result", sum(piece.blanked for piece in pieces)),
        ("left out {} thought", sum(piece.thoughts_left_out for piece in pieces)),
        ("left out {} parallel call", calls),
        ("left out {} old message", dropped - calls),
    )
    parts = [what.format(count) + "s" * (count > 1) for what, count in counts if count]
    return f"To fit the context window: {', '.join(parts)}." if parts else None
