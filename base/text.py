"""Making text from users, models and tools safe to show."""

import json
import math
import re
from typing import Any

# Control characters but for tab and newline, lone surrogates, and marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with each character that could steer a terminal replaced by a visible one."""
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: object, width: int = 200) -> str:
    """Printable text on one line, cut to the width."""
    line = printable(" ".join(str(text).split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def well_formed(value: Any) -> Any:
    """A JSON value with each pair of surrogates joined, and each lone one replaced by U+FFFD."""
    text = json.dumps(value, ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def dollars(cost: float) -> str:
    """Cents, or as many places as show two digits of a smaller cost."""
    return f"${cost:,.{max(2, 1 - math.floor(math.log10(cost))) if cost > 0 else 2}f}"
