"""The one place where a user's text file is decoded."""

import codecs
import os
import re
import stat
from pathlib import Path

from glassloop.base.errors import UsageError

MAX_BYTES = 20_000_000

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
# Rare code pages are left out: on a short file they outscore the right one by chance.
_GUESSES = (
    *("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *("gb18030", "big5", "cp932", "euc_jis_2004", "cp949", "cp874", "koi8-r", "iso8859-2"),
    *(f"cp{number}" for number in range(1250, 1258)),
)
_SNIFFED = 8192
_NOT_LATIN = r"[\u0370-\u0e7f]"
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")


def read_text(path: str | os.PathLike[str], *, name: str | None = None) -> str:
    """Return a file's text, whatever its encoding, with a line feed for each line ending.

    Raises:
        UsageError: The file is missing, unreadable, binary or too large. The message calls
            it `name`, or else by its path.
    """
    name = name or os.fspath(path)
    data = _read_bytes(Path(path), name)
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        raise UsageError(f"The encoding of {name} is unclear. Save it as UTF-8.") from None
    if text is None:
        raise UsageError(f"{name} is a binary file, not text. Use a plain text file.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, name: str) -> bytes:
    try:
        if path.is_dir():
            raise UsageError(f"{name} is a folder. Name a file in it.")
        if not stat.S_ISREG(path.stat().st_mode):  # Reading a pipe could wait for ever.
            raise UsageError(f"{name} is a pipe or a device. Use a plain text file.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"{name} does not exist. Check the path.") from None
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_BYTES // 10**6} MB. Split it up.")
    return data


def _decode(data: bytes) -> str | None:
    """Return the text, or None if the data is binary."""
    if data.startswith(b"%PDF-"):  # The one common binary format that can be all ASCII.
        return None
    for marks, encoding in _MARKS.items():
        if data.startswith(marks):
            text = data.decode(encoding, errors="replace")
            return None if _is_binary(text) else text
    text = data.decode("utf-8", errors="replace")
    if not _is_binary(text) and _is_utf8(data, text):
        return text
    return _guess(data)


def _is_binary(text: str) -> bool:
    start = text[:_SNIFFED]
    nulls, controls = start.count("\0"), len(_CONTROL.findall(start))
    return nulls > len(start) // 50 or controls > max(1, len(start) // 20)


def _is_utf8(data: bytes, text: str) -> bool:
    """Whether the data is UTF-8, but for a few stray bytes such as a cut-off last character."""
    readable = len(data.decode("utf-8", errors="ignore"))
    beyond_ascii = readable - len(text.encode("ascii", errors="ignore"))
    return (len(text) - readable) * 4 <= beyond_ascii


def _guess(data: bytes) -> str | None:
    import chardet  # Only legacy files pay for the import.

    # Long stretches of ASCII say nothing about the encoding, and would fill the detector's window.
    sample = data
    if len(data) > _SNIFFED and b"\0" not in data[:_SNIFFED] and not data.isascii():
        sample = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii())
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_GUESSES, compat_names=False
    )
    scores = {guess["encoding"]: guess["confidence"] for guess in guesses if guess["encoding"]}
    if not scores:
        return None
    best = next(
        (name for name in scores if not _mixes_alphabets(sample[:_SNIFFED].decode(name, "ignore"))),
        "cp1252",
    )
    text = data.decode(best)
    # A few accents fit many one-byte code pages, so a near tie goes to the commonest.
    if len(text) == len(data) and scores.get("cp1252", 0) > scores.get(best, 0) * 2 / 3:
        text = data.decode("cp1252")
    return None if _is_binary(text) else text


def _mixes_alphabets(text: str) -> bool:
    """Whether Greek, Cyrillic or such letters sit in Latin words, as misread accents do."""
    in_latin_words = re.findall(f"(?<=[A-Za-z]){_NOT_LATIN}|{_NOT_LATIN}(?=[A-Za-z])", text)
    return len(in_latin_words) * 2 > len(re.findall(_NOT_LATIN, text))
