"""Small helpers for NumPy arrays."""

import hashlib
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def split(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def sha256(*arrays: Array) -> str:
    """Hash the arrays' elements in C order, without copying any whole array."""
    digest = hashlib.sha256()
    for array in arrays:
        for start in range(0, len(array), 256):
            digest.update(array[start : start + 256].tobytes())
    return digest.hexdigest()
