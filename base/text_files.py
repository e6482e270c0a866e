"""The one place where a user's text file is decoded."""

import os
import stat
from contextlib import suppress

from glassloop.base.errors import UsageError

MAX_BYTES = 20_000_000


def read_text(path: str | os.PathLike[str] | int, *, name: str | None = None) -> str:
    """Return a file's text, whatever its encoding, with a line feed for each line ending.

    `path` may be the descriptor of an open file, which stays open.

    Raises:
        UsageError: The file is missing, unreadable, binary or too large. The message calls
            it `name`, or else by its path.
    """
    name = name or str(path)
    text = decode(_read_bytes(path, name))
    if text is None:
        raise UsageError(f"{name} is a binary file, not text. Use a plain text file.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: str | os.PathLike[str] | int, name: str) -> bytes:
    try:
        if stat.S_ISDIR(mode := os.stat(path).st_mode):
            raise UsageError(f"{name} is a folder. Name a file in it.")
        if not stat.S_ISREG(mode):  # Reading a pipe could wait for ever.
            raise UsageError(f"{name} is a pipe or a device. Use a plain text file.")
        with open(path, "rb", closefd=not isinstance(path, int)) as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"{name} does not exist. Check the path.") from None
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_BYTES // 10**6} MB. Split it up.")
    return data


def decode(data: bytes) -> str | None:
    """Return the text, or None if the data is binary."""
    if b"\0" not in data:  # UTF-8 needs no guess, and chardet calls a log with colours binary.
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    import chardet

    # DOS, Mac and mainframe code pages are left out: on a short file they win by chance.
    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    encoding = chardet.detect(data, encoding_era=eras, max_bytes=MAX_BYTES)["encoding"]
    return data.decode(encoding, "replace") if encoding else None
