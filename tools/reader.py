"""The `read_file` tool."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from langchain_core.tools import BaseTool, ToolException, tool

from glassloop.base.errors import UsageError
from glassloop.base.text_files import read_text

PAGE_SIZE = 6000
MAX_PATH = 1000


def file_reader(root: str | os.PathLike[str], *, hidden: bool = False) -> BaseTool:
    """Return a `read_file` tool, which reads the text files and lists the folders under `root`.

    No path or symbolic link leads out of `root`.

    Args:
        hidden: Also read and list what has a name that starts with a dot, such as `.env`.
    """
    folder = _Folder(Path(os.path.realpath(Path(root).expanduser())), hidden)
    if not folder.root.is_dir():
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
            target = folder.locate(path)
            if target.is_dir():
                return _page(folder.listing(target) or "(The folder is empty.)", page)
            with folder.opened(target) as file:
                return _page(read_text(file, name=path) or "(The file is empty.)", page)
        except UsageError as error:
            raise ToolException(str(error)) from error
        except OSError as error:
            raise ToolException(f"{path} cannot be read: {error.strerror}. Try another.") from error

    return read_file


@dataclass(frozen=True)
class _Folder:
    """The part of the file system that the model may see."""

    root: Path
    shows_hidden: bool

    def locate(self, path: str) -> Path:
        given = self.root / path.replace("\\", "/")
        target = Path(os.path.realpath(given))
        if why := self._refusal(given) or self._refusal(target):
            raise ToolException(f"{path} {why}. Use a relative path, or read . to list the files.")
        if not target.exists():
            entries = self.listing(target.parent).splitlines() if target.parent.is_dir() else []
            near = get_close_matches(target.relative_to(self.root).as_posix(), entries)
            hint = f"Did you mean {' or '.join(near)}?" if near else "Read . to list the files."
            raise ToolException(f"{path} does not exist. {hint}")
        return target

    def listing(self, folder: Path) -> str:
        """List a folder as paths that `read_file` takes, with a slash after each folder."""
        with self.opened(folder) as opened:
            entries = sorted(folder / name for name in os.listdir(opened))
        lines = [
            entry.relative_to(self.root).as_posix() + ("/" if entry.is_dir() else "")
            for entry in entries
            if not self._refusal(entry)
        ]
        return "\n".join(lines).encode(errors="replace").decode()  # A name need not be Unicode.

    @contextmanager
    def opened(self, target: Path) -> Iterator[int | Path]:
        """Open a located path name by name, and follow no link that was put in its way since."""
        if os.open not in os.supports_dir_fd:  # Windows
            yield target
            return
        with ExitStack() as files:
            file, flags = None, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe would wait
            for name in (str(self.root), *target.relative_to(self.root).parts):
                files.callback(os.close, file := os.open(name, flags, dir_fd=file))
            assert file is not None
            yield file

    def _refusal(self, path: Path) -> str | None:
        """Why the model may not read `path`, by its own name or by where it really leads."""
        real = Path(os.path.realpath(path))
        # At a loop of links `realpath` stops following them, so its answer may still hold one.
        unresolved = any(part.is_symlink() for part in (real, *real.parents))
        if unresolved or not real.is_relative_to(self.root):
            return "is outside the folder that you may read"
        names = real.relative_to(self.root).parts
        if path.is_relative_to(self.root):
            names += path.relative_to(self.root).parts
        if not self.shows_hidden and any(name.startswith(".") and name != ".." for name in names):
            return "is hidden, and you may not read hidden files"
        return None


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
