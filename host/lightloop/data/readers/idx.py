"""Folders of IDX files, as MNIST and its relatives come."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from lightloop.base.arrays import Array
from lightloop.data.readers.common import entries, require_size
from lightloop.errors import InputError

_NAMES = {
    "x_train": "train.images",
    "y_train": "train.labels",
    "x_test": "(t10k|test).images",
    "y_test": "(t10k|test).labels",
}
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx_folder(folder: Path) -> dict[str, Array]:
    """Nothing, if the folder has no such files."""
    files = [path for path in entries(folder) if path.is_file()]
    arrays: dict[str, Array] = {}
    for name, pattern in _NAMES.items():
        whole = re.compile(rf"(\w.*[-_])?{pattern}.idx\d.\w+(\.gz)?", re.IGNORECASE)
        # A file often lies beside its own archive.
        found = {
            path.name.removesuffix(".gz"): path for path in files if whole.fullmatch(path.name)
        }
        if len(found) > 1:
            raise InputError(f"{folder} holds both {' and '.join(found)}; keep one set per folder")
        for path in found.values():
            arrays[name] = _read(path, sum(array.nbytes for array in arrays.values()))
    return arrays


def _read(path: Path, held: int) -> Array:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            code, axes = divmod(int.from_bytes(file.read(4), "big"), 256)
            dtype, shape = np.dtype(_TYPES[code]), struct.unpack(f">{axes}I", file.read(4 * axes))
            size = math.prod(shape) * dtype.itemsize
            require_size(path, held + size)
            # A byte more than promised finds a file that is too long, and checks gzip's CRC.
            return np.frombuffer(file.read(size + 1), dtype).reshape(shape).copy()
    except InputError:
        raise
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole IDX file; copy it again, and end its name with .gz "
            "only if it is compressed"
        ) from error
