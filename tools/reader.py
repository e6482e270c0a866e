"""The `read_file` tool."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from langchain_core.tools import BaseTool, ToolException, tool

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text

PAGE_SIZE = 6000
MAX_PATH = 1000


def file_reader(root: str | os.PathLike[str]) -> BaseTool:
    """Return a `read_file` tool, which reads the text files and lists the folders under `root`.

    No path or symbolic link leads out of `root`. Everything in it can be read, hidden files too.
    """
    folder = Path(os.path.realpath(Path(root).expanduser()))
    if not folder.is_dir():
        raise UsageError(f"file_reader needs an existing folder, and {root} is not one.")

    @tool
    def read_file(
        path: Annotated[str, "A relative path, such as notes.txt. Use . to list the files."],
        page: Annotated[int, "Which page of a long file to read"] = 1,
    ) -> str:
        """Read a text file, or list the files in a folder."""
        if len(path) > MAX_PATH or "\0" in path:
            raise ToolException("That is not a path. Read . to list the files.")
        try:
            target = _locate(folder, path)
            if target.is_dir():
                return _page(_listing(folder, target) or "(The folder is empty.)", page)
            return _page(read_text(target, name=path) or "(The file is empty.)", page)
        except UsageError as error:
            raise ToolException(str(error)) from error
        except OSError as error:
            raise ToolException(f"{path} cannot be read: {error.strerror}. Try another.") from error

    return read_file


def _locate(root: Path, path: str) -> Path:
    target = _inside(root, root / path.replace("\\", "/"))
    if target is None:
        raise ToolException(
            f"{path} is outside the folder that you may read. "
            "Use a relative path, or read . to list the files."
        )
    if not target.exists():
        entries = _listing(root, target.parent).splitlines() if target.parent.is_dir() else []
        near = get_close_matches(target.relative_to(root).as_posix(), entries)
        hint = f"Did you mean {' or '.join(near)}?" if near else "Read . to list the files."
        raise ToolException(f"{path} does not exist. {hint}")
    return target


def _inside(root: Path, path: Path) -> Path | None:
    """Return where `path` really leads, or None if that is outside `root`."""
    real = Path(os.path.realpath(path))
    # At a loop of links `realpath` stops following them, so its answer may still hold one.
    settled = not any(part.is_symlink() for part in (real, *real.parents))
    return real if real.is_relative_to(root) and settled else None


def _listing(root: Path, folder: Path) -> str:
    """List a folder as paths that `read_file` takes, with a slash after each folder."""
    lines = [
        entry.relative_to(root).as_posix() + ("/" if entry.is_dir() else "")
        for entry in sorted(folder.iterdir())
        if not entry.is_symlink() or _inside(root, entry)
    ]
    return "\n".join(lines).encode(errors="replace").decode()  # A name need not be valid Unicode.


def _page(text: str, number: int) -> str:
    """Return one page, which ends with a whole line unless that would leave it half empty."""
    cuts = [0]
    while (end := cuts[-1] + PAGE_SIZE) < len(text):
        cuts.append(text.rfind("\n", end - PAGE_SIZE // 2, end) + 1 or end)
    last = len(cuts)
    if not 1 <= number <= last:
        raise ToolException(f"There is no page {number}. Ask for a page from 1 to {last}.")
    if last == 1:
        return text
    if number == last:
        return f"{text[cuts[-1] :]}\n[Page {last} of {last}.]"
    body = text[cuts[number - 1] : cuts[number]]
    return f"{body}\n[Page {number} of {last}. For more, call again with page={number + 1}.]"
