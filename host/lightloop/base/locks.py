"""Locks that the system releases however their holder ends, and one writer for each folder."""

import errno
import getpass
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO
from weakref import WeakSet

from lightloop.errors import InputError

LOCK = ".lightloop-lock"

_LONGEST_NAME = 200
_NOTE_BYTES = 1024
_ATTEMPTS = 10
# Some network file systems have no locks, and must stay usable.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)

_held: WeakSet[IO[bytes]] = WeakSet()


def _close_inherited() -> None:
    """A forked child would otherwise keep the locks of a parent that was killed."""
    for file in _held:
        file.close()


if sys.platform == "win32":
    import msvcrt

    def _lock(file: IO[bytes]) -> None:
        file.seek(_NOTE_BYTES)  # past the note, since nobody else can read a locked byte
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    os.register_at_fork(after_in_child=_close_inherited)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make `folder` and keep other writers out. If it was new and stays empty, remove it again."""
    path = folder.absolute() / LOCK
    new = list(takewhile(lambda each: not each.exists(), path.parents))
    try:
        with _lock_file(folder) as file:
            try:
                yield
            finally:
                if sys.platform == "win32":
                    file.close()  # an open file cannot be removed there
                with suppress(OSError):
                    path.unlink()
    finally:
        with suppress(OSError):
            for each in new:
                each.rmdir()


def _lock_file(folder: Path) -> IO[bytes]:
    """Tries again if the last holder removes the file, or its empty folder, at the same moment."""
    for _ in range(_ATTEMPTS):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = open_shared(folder / LOCK)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"{folder} cannot be a folder; choose a new or empty one") from None
        except OSError as error:
            cause = error.strerror
            continue
        try:
            other = try_lock(file, this_user())
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                return file
            raise
        with suppress(FileNotFoundError):
            if not other and os.path.samestat(os.fstat(file.fileno()), (folder / LOCK).stat()):
                return file
        file.close()
        if other:
            raise InputError(
                f"{folder} is in use by {other}; wait, stop that process, or choose another folder"
            )
        cause = "its lock keeps vanishing"
    raise OSError(
        f"cannot write to {folder} ({cause}); "
        "make it writable, free some space, or choose another folder"
    )


def try_lock(file: IO[bytes], holder: str) -> str | None:
    """Lock `file` in the name of `holder` until it is closed, or else return who has it."""
    try:
        _lock(file)
    except (BlockingIOError, PermissionError):
        file.seek(0)
        return file.read(_NOTE_BYTES).decode(errors="replace") or "another program"
    _held.add(file)
    since = time.strftime("%Y-%m-%d %H:%M")
    with suppress(OSError):  # on a full disk, the lock holds without its note
        rewrite(file, f"{holder:.{_LONGEST_NAME}} since {since} (process {os.getpid()})")
    return None


def open_shared(path: Path) -> IO[bytes]:
    """Open or create a file that every user can rewrite, without following a link."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(AttributeError, OSError):  # not every file system has permissions
            os.fchmod(descriptor, 0o666)
    except FileExistsError:
        # In a sticky folder, Linux refuses O_CREAT on another user's file, even to root.
        descriptor = os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
    return os.fdopen(descriptor, "r+b", buffering=0)


def rewrite(file: IO[bytes], text: str) -> None:
    file.seek(0)
    file.truncate()
    file.write(text.encode(errors="replace"))


def this_user() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (ImportError, KeyError, OSError):  # a container's user may have no name
        user = "someone"
    return f"{user}@{socket.gethostname()}"
