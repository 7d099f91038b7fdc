"""Keeps a board to one user at a time. The kernel releases the lock however its holder ends."""

import getpass
import os
import socket
import time
from pathlib import Path
from typing import IO

from lightloop.errors import DeviceError

_LONGEST_NAME = 200


def this_user() -> str:
    user = os.environ.get("SUDO_USER") or getpass.getuser()
    return f"{user}@{socket.gethostname()}"


def take_lock(name: str, holder: str) -> IO[bytes]:
    """Lock the board until the returned file is closed. Others are told that `holder` has it."""
    import fcntl  # a Windows PC has none, and needs none

    file = shared_file(f"{name}.lock")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with file:
            other = file.read(2 * _LONGEST_NAME).decode(errors="replace") or "another program"
        raise DeviceError(f"the board is in use by {other}; wait, or stop that process") from None
    since = time.strftime("%Y-%m-%d %H:%M")
    rewrite(file, f"{holder:.{_LONGEST_NAME}} since {since} (process {os.getpid()})")
    return file


def shared_file(name: str) -> IO[bytes]:
    """Open a file that every user of this machine can rewrite, and that a reboot removes."""
    path = Path(os.environ.get("LIGHTLOOP_LOCKS", "/run/lock"), f"lightloop-{name}")
    try:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            os.fchmod(descriptor, 0o666)
        except FileExistsError:
            # In a sticky folder, Linux refuses O_CREAT on another user's file, even to root.
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except OSError as error:
        raise DeviceError(
            f"cannot open {path} ({error.strerror}); "
            "set LIGHTLOOP_LOCKS to one folder that every user can write"
        ) from error
    return os.fdopen(descriptor, "r+b", buffering=0)


def rewrite(file: IO[bytes], text: str) -> None:
    file.seek(0)
    file.truncate()
    file.write(text.encode(errors="replace"))
