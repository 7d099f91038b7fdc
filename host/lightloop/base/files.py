"""Files that are written whole or not at all."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

Source = str | os.PathLike[str]

PARTIAL = ".lightloop-partial"

T = TypeVar("T")

_WAITS = 100


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` once all of it is on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: partial.replace(path))
    except OSError as error:
        raise OSError(
            f"cannot write {path} ({error.strerror}); any earlier checkpoint is intact, "
            "so make the folder writable or free some space, and resume",
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def patiently(access: Callable[[], T]) -> T:
    """Try for a while, since Windows refuses to let a file be replaced and read at once."""
    for _ in range(_WAITS):
        with suppress(PermissionError):
            return access()
        time.sleep(0.02)
    return access()


def write_json(path: Path, values: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(values, indent=2, default=float).encode() + b"\n")


class Results:
    """A folder with a JSON file for each piece of work that has finished, so that work resumes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, work: Mapping[str, Any]) -> Any:
        """Read the result of the work that these values describe; None if missing or damaged."""
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self._path(work).read_bytes())

    def keep(self, work: Mapping[str, Any], result: dict[str, Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_json(self._path(work), result)

    def _path(self, work: Mapping[str, Any]) -> Path:
        return self._folder / f"{hashlib.sha256(key(work).encode()).hexdigest()[:16]}.json"


def key(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True)
