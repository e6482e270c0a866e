"""Telling a tag that a reply talks about from one that it uses, by the text on either side."""

import re

from glassloop.models.text.dialects import CLOSING_TAG, ENDINGS, THINKING, any_of

_LOOK_BACK = 80
_CLOSING_TAGS = rf"(?:\s*+{CLOSING_TAG})*+"

_IN_QUOTES = re.compile(r"""(?<=["'`“‘«])(?<![^\s(:].)[<\[◁]""")
_PAYLOAD = re.compile(
    r"""\s*+(?:[{\[]|```|<(?!/))|["']?[\w.:-]++["']?(?:[(\[{]|<(?!/)|>\s*+[{<])"""
)
_MID_SENTENCE = re.compile(r"(?<=[\w,] )(?!\n)")
_MID_CLAUSE = re.compile(r"(?:[:;(*—–]|\S -) ?\Z")
_LINE_START = re.compile(r"\n[ \t]*+\Z")
_LIST_ITEM = re.compile(r"(?:\n[ \t]*+(?:[-*+•]|\d++[.)]|#++) |\|)[ *]*+\Z")
_OPENING_TAG = re.compile(r"<\w++>")
_SENTENCE_END = re.compile(r"[.!?。！？] ?\Z")
_EXAMPLE = re.compile(
    r"""\b(?: for[ ](?:example|instance) | e\.g\. | looks?[ ]like(?:[ ]this)?
            | you[ ](?:would|could)[ ](?:write|send|use|type|say) ) [:,]?\s*+\Z""",
    re.VERBOSE | re.IGNORECASE,
)

_SENTENCE_GOES_ON = re.compile(rf"{_CLOSING_TAGS}(?:[,.]| ++\w)")
_CLAUSE_ENDS = re.compile(rf"{_CLOSING_TAGS}\**+[.)]")
_NEXT_WORD = re.compile(rf"{_CLOSING_TAGS}\**+,? ++(?!(?:(?:and|then) )++[<\[])(\w)(?![\w.]*+\()")
_BETWEEN_CALLS = re.compile(rf"{_CLOSING_TAGS}[\s,]*+(?:(?:and|or) )?")
_CODE_MARK = re.compile(r"`++|~++")
_QUOTE_ENDS = re.compile(r"[^\n]*+(?!\n>)")
_REPLY_ENDS = re.compile(rf"{_CLOSING_TAGS}\s*+(?:\Z|```tool_(?:output|result)|{any_of(ENDINGS)})")
_EXPLAINED = re.compile(r"[,:;)]| ++[(=|—–-] ?\w")


def is_mid_sentence(text: str, start: int) -> bool:
    return bool(_MID_SENTENCE.match(text, start))


def is_in_quotes(text: str, start: int) -> bool:
    return bool(_IN_QUOTES.match(text, start))


def is_named_marker(text: str, start: int, end: int) -> bool:
    """Whether a marker that no readable call follows is only a word, or part of an example."""
    is_word = is_mid_sentence(text, start) and not _PAYLOAD.match(text, end)
    return is_word or is_in_quotes(text, start) or _follows(_EXAMPLE, text, start)


def is_quoted_call(text: str, start: int, end: int, row_end: int) -> bool:
    """Whether a call, with the row it opens, is an example or inside a sentence that goes on."""
    if is_in_quotes(text, start) or _follows(_EXAMPLE, text, start):
        return True
    if text[start] == "\n":  # A dialect of whole lines.
        return False
    goes_on = _SENTENCE_GOES_ON.match(text, end) or _SENTENCE_GOES_ON.match(text, row_end)
    return bool(
        (is_mid_sentence(text, start) and goes_on)
        or (_follows(_MID_CLAUSE, text, start) and _CLAUSE_ENDS.match(text, row_end))
        or _lower_case_follows(text, end)
    )


def ends_reply(text: str, end: int) -> bool:
    """Whether nothing follows, or only a made-up result."""
    return bool(_REPLY_ENDS.match(text, end))


def next_in_row(text: str, end: int) -> int:
    """Where a call would begin that goes with the one that ends here."""
    gap = _BETWEEN_CALLS.match(text, end)
    return gap.end() if gap else end


def is_named_tag(text: str, start: int, end: int) -> bool:
    """Whether a tag that is no call's stands as a word, in a sentence, a list or a table."""
    if _follows(_LIST_ITEM, text, start):
        return True
    if is_mid_sentence(text, start):
        return end == len(text) or bool(_SENTENCE_GOES_ON.match(text, end)) or text[end] in ":;)"
    if text[start - 1] not in "\n (*":
        return False
    if "/" in text[start:end] and not _follows(_OPENING_TAG, text, start):
        return text.startswith((",", ":", ")"), end)  # An answer may begin in lower case.
    return bool(_EXPLAINED.match(text, end) or _lower_case_follows(text, end))


def is_left_open(shown: re.Match[str], closer: re.Match[str]) -> bool:
    """Whether the code or quote around a closer is the thinking's, which broke off inside it.

    The answer after a real closer stands alone: its backticks pair up, and it goes on no quote.
    """
    text, (start, end) = closer.string, closer.span()
    if any(tag in text[:start] for tag, closing in THINKING.items() if closing == closer[0]):
        return False
    if mark := _CODE_MARK.match(shown[0]):
        return _CODE_MARK.findall(text, end).count(mark[0]) % 2 == 0
    return shown[0].startswith("\n>") and bool(_QUOTE_ENDS.match(text, end))


def starts_line(text: str, start: int) -> bool:
    return _follows(_LINE_START, text, start)


def starts_sentence(text: str, start: int) -> bool:
    return _follows(_SENTENCE_END, text, start)


def _follows(pattern: re.Pattern[str], text: str, start: int) -> bool:
    return bool(pattern.search(text, max(0, start - _LOOK_BACK), start))


def _lower_case_follows(text: str, end: int) -> bool:
    word = _NEXT_WORD.match(text, end)
    return bool(word and word[1].islower())
