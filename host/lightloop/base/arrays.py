"""Small helpers for NumPy arrays."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def split(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def drawn(samples: Array, most: int, most_values: int, least: int = 1) -> Array:
    """A fixed random choice of the samples. Every n-th could fall in step with the classes."""
    count = min(most, max(most_values // samples[0].size, least), len(samples))
    return np.asarray(samples[np.random.default_rng(0).choice(len(samples), count, replace=False)])


def sha256(*arrays: Array) -> str:
    """Hash the arrays' elements in C order, without copying any whole array."""
    digest = hashlib.sha256()
    for array in arrays:
        for start in range(0, len(array), 256):
            digest.update(array[start : start + 256].tobytes())
    return digest.hexdigest()
