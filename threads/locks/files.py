"""Locks among the processes that use one SQLite file: a byte for each, in one empty file.

The system frees them when a process dies, and a forked child does not inherit them.
"""

import errno
import hashlib
import os
import sys
import threading
from contextlib import suppress

from glassloop.base.io import Io
from glassloop.threads.errors import StorageError

if sys.platform == "win32":
    import msvcrt

    def _set(file: int, byte: int, locked: bool) -> None:
        os.lseek(file, byte, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set(file: int, byte: int, locked: bool) -> None:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


def lock_number(name: str) -> int:
    """An even number of 62 bits, the same in every process and every version."""
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 3 << 1


class FileLocks:
    """Get it from `locks_beside`: closing any descriptor of a file frees the process's locks."""

    number = staticmethod(lock_number)

    def __init__(self, database: str) -> None:
        self._database, self._path = database, f"{database}-lock"
        self.reset()

    def reset(self) -> None:
        self._mutex = threading.RLock()
        self._file: int | None = None
        self._held: set[int] = set()

    async def try_lock(self, number: int, io: Io, unless_held: int | None = None) -> bool:
        if unless_held is None:
            return self._take(number)
        try:
            return self._take(unless_held) and self._take(number)
        finally:
            self._free(unless_held)

    async def unlock(self, numbers: list[int], io: Io) -> None:
        for number in numbers:
            self._free(number)

    def _take(self, number: int) -> bool:
        with self._mutex:
            self._held.add(number)
            try:
                self._file = self._open() if self._file is None else self._file
                _set(self._file, number, True)
            except OSError as error:
                is_taken = self._file is not None and error.errno in (errno.EACCES, errno.EAGAIN)
                self._free(number)
                if is_taken:
                    return False
                raise StorageError(
                    f"Cannot lock a thread in {self._path}: {error.strerror}. Keep the database "
                    "in a local folder that you can write to."
                ) from error
            return True

    def _free(self, number: int) -> None:
        with self._mutex:
            if number in self._held and self._file is not None:
                with suppress(OSError):
                    _set(self._file, number, False)
            self._held.discard(number)
            if not self._held and self._file is not None:
                file, self._file = self._file, None
                os.close(file)

    def _open(self) -> int:
        with suppress(FileNotFoundError):
            return os.open(self._path, os.O_RDWR)
        file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        with suppress(OSError, AttributeError):  # whoever may write the database may lock it
            like = os.stat(self._database)
            os.fchmod(file, like.st_mode & 0o666 | 0o600)
            os.fchown(file, like.st_uid, like.st_gid)
        return file


_by_path: dict[str, FileLocks] = {}


def locks_beside(database: str) -> FileLocks:
    path = os.path.realpath(database)
    return _by_path.setdefault(path, FileLocks(path))


def _after_fork() -> None:
    for locks in _by_path.values():
        locks.reset()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
