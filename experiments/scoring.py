"""Whether an answer is right, and how much a share of right answers can be trusted."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, variance
from typing import Any

import regex

Scorer = Callable[[str, Any], float]
ByQuestion = Mapping[str, Sequence[float]]
"""The scores of each question's repeats."""

_Z = 1.96  # 95%
_WORD = regex.compile(
    r"""(?: (?<!\w) - (?=\d) )?                                       # a number's sign
        (?: [[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]
          | (?<=\d) [.,] (?=\d) )+                                    # 7.5 is one word
        | \S                                # punctuation, and scripts that write no spaces""",
    regex.VERBOSE | regex.VERSION1,
)


def holds_the_words(answer: str, expected: Any) -> float:
    """The default: the answer holds the expected text as whole words, in any case."""
    return float(_words(str(expected)) in _words(answer))


def _words(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("−", "-")
    words = (regex.sub(r"(?<=\d)\.00?$", "", word) for word in _WORD.findall(plain))  # 7.0 is 7
    return f" {' '.join(words)} "


def checked_score(scorer: Scorer, answer: str, expected: Any) -> float:
    score = float(scorer(answer, expected))
    if not 0 <= score <= 1:
        raise ValueError(f"a score is from 0 to 1, not {score}")
    return score


def mean_score(scores: ByQuestion) -> float:
    """Rounded, so that equal scores compare as equal in whatever order they were summed."""
    return round(fmean(map(fmean, scores.values())), 12)


def interval(scores: ByQuestion) -> tuple[float, float]:
    """Wilson's 95% interval. Repeats add to its sample only as far as they disagree."""
    means, share = [fmean(repeats) for repeats in scores.values()], mean_score(scores)
    size: float = len(means)
    if size > 1 and 0 < share < 1:
        runs, spread = sum(map(len, scores.values())), variance(means) / size
        size = min(max(share * (1 - share) / spread, size), runs) if spread else runs
    middle = share + _Z**2 / (2 * size)
    reach = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    low, high = ((middle + side * reach) / (1 + _Z**2 / size) for side in (-1, 1))
    return max(round(low, 12), 0), min(round(high, 12), 1)


def differ_clearly(one: ByQuestion, other: ByQuestion) -> bool:
    """A two-sided sign test at 5%, over the questions on which the two scored differently."""
    gaps = [fmean(one[question]) - fmean(other[question]) for question in one.keys() & other]
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    as_uneven = sum(math.comb(wins + losses, n) for n in range(min(wins, losses) + 1))
    return 40 * as_uneven <= 1 << (wins + losses)
