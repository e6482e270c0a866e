"""The fonts of a PNG: matplotlib's own, so that none need be installed, and the system's."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from glassloop.base.errors import require

_INSTALLED = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "%WINDIR%/Fonts",
    "%LOCALAPPDATA%/Microsoft/Windows/Fonts",
)


def fontconfig() -> str:
    """A configuration under which Graphviz has the very fonts that `lacking` looks at."""
    folders = "".join(f"<dir>{escape(str(folder))}</dir>" for folder in _folders())
    return (
        f'<fontconfig>{folders}<cachedir prefix="xdg">glassloop/fonts</cachedir>'
        "<selectfont><rejectfont><glob>*LastResort*</glob></rejectfont></selectfont></fontconfig>"
    )


def lacking(text: str) -> str:
    """The characters of the text that no font has."""
    wanted = [c for c in dict.fromkeys(text) if not (c.isascii() or c.isspace() or _is_unseen(c))]
    for path in _files():
        if not wanted:
            break
        try:
            font = require("matplotlib.ft2font", "draw").FT2Font(str(path))
        except (OSError, RuntimeError):
            continue
        wanted = [c for c in wanted if not font.get_char_index(ord(c))]
    return "".join(wanted)


def _is_unseen(character: str) -> bool:
    """Joiners and variation selectors, which need no glyph."""
    return "\u200b" <= character <= "\u200f" or "\ufe00" <= character <= "\ufe0f"


def _folders() -> list[Path]:
    shipped = Path(require("matplotlib", "draw").get_data_path(), "fonts", "ttf")
    installed = (Path(os.path.expanduser(os.path.expandvars(name))) for name in _INSTALLED)
    return [shipped, *(folder for folder in installed if folder.is_dir())]


def _files() -> Iterator[Path]:
    for folder in _folders():
        for path in sorted(folder.rglob("*")):
            # The last resort font has a placeholder for every character.
            if path.suffix.lower() in (".ttf", ".otf", ".ttc") and "LastResort" not in path.name:
                yield path
