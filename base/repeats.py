"""Noticing a model that goes round in circles, in constant space."""

import json
import zlib
from collections.abc import Sequence
from itertools import zip_longest

from langchain_core.messages import ToolCall, ToolMessage

LONGEST_CYCLE = 12

_JSON = json.JSONEncoder(sort_keys=True, default=repr)


def fingerprint(calls: Sequence[ToolCall], results: Sequence[ToolMessage]) -> int:
    """A round's calls and results, whatever their ids and their order."""
    content = {result.tool_call_id: result.content for result in results}
    pairs = [(call["name"], call["args"], content.get(call["id"] or "")) for call in calls]
    return zlib.crc32("".join(sorted(map(_text, pairs))).encode())


def add_round(recent: list[int], streaks: list[int], new: int) -> tuple[list[int], list[int]]:
    """`recent` is newest first. `streaks[i]` counts the rounds that matched the one i + 1 back."""
    pairs = zip_longest(recent, streaks, fillvalue=0)
    streaks = [streak + 1 if earlier == new else 0 for earlier, streak in pairs]
    return [new, *recent][:LONGEST_CYCLE], streaks if any(streaks) else []


def times_in_a_row(streaks: Sequence[int]) -> int:
    """How often the most repeated cycle has come round."""
    return 1 + max((streak // length for length, streak in enumerate(streaks, 1)), default=0)


def _text(pair: object) -> str:
    try:
        return _JSON.encode(pair)
    except TypeError:  # keys that JSON cannot take or sort
        return ascii(pair)
