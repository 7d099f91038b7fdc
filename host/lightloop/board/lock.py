"""Keeps a board to one user at a time."""

import os
from pathlib import Path
from typing import IO

from lightloop.base.locks import open_shared, try_lock
from lightloop.errors import DeviceError


def take_lock(name: str, holder: str) -> IO[bytes]:
    """Lock the board until the returned file is closed. Others are told that `holder` has it."""
    file = shared_file(f"{name}.lock")
    if other := try_lock(file, holder):
        file.close()
        raise DeviceError(f"the board is in use by {other}; wait, or stop that process")
    return file


def shared_file(name: str) -> IO[bytes]:
    """Open a file that every user of this machine can rewrite, and that a reboot removes."""
    path = Path(os.environ.get("LIGHTLOOP_LOCKS", "/run/lock"), f"lightloop-{name}")
    try:
        return open_shared(path)
    except OSError as error:
        raise DeviceError(
            f"cannot open {path} ({error.strerror}); "
            "set LIGHTLOOP_LOCKS to one folder that every user can write"
        ) from error
