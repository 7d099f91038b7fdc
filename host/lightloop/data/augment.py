"""Random changes to training images that leave their class alone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightloop.base.arrays import Array
from lightloop.settings import Augmentation


def augmented(grids: Array, settings: Augmentation, random: np.random.Generator) -> Array:
    """`grids` has the shape (samples, rows, columns, channels), and is a copy that may change."""
    if settings.flip:
        chosen = random.random(len(grids)) < 0.5
        grids[chosen] = grids[chosen, :, ::-1]
    if settings.warp:
        grids = warped(grids, settings.warp, random)
    return shifted(grids, settings.shift, random) if settings.shift else grids


def shifted(grids: Array, most: int, random: np.random.Generator) -> Array:
    """Each grid moved by up to `most` rows and columns, with its edge repeated behind it."""
    padded = np.pad(grids, ((0, 0), (most, most), (most, most), (0, 0)), "edge")
    windows = sliding_window_view(padded, (1, *grids.shape[1:]))
    down, right = random.integers(0, 2 * most + 1, (2, len(grids)))
    return np.asarray(windows[np.arange(len(grids)), down, right, 0, 0])


def warped(grids: Array, most: float, random: np.random.Generator) -> Array:
    """Each grid turned, sheared and stretched about its centre, to the nearest pixel.

    Each entry of the map's matrix is within `most` of the identity's.
    """
    count, rows, columns, channels = grids.shape
    maps = np.eye(2)[..., None] + random.uniform(-most, most, (2, 2, count))
    down, right = (np.arange(size, dtype=np.float32) - (size - 1) / 2 for size in (rows, columns))
    row, column = (
        np.rint(by_down * down[:, None] + (by_right * right + (size - 1) / 2)).clip(0, size - 1)
        for (by_down, by_right), size in zip(
            maps.astype(np.float32)[..., None, None], (rows, columns), strict=True
        )
    )
    first_rows = rows * np.arange(count).reshape(-1, 1, 1)
    pixels = (first_rows + row.astype(np.intp)) * columns + column.astype(np.intp)
    return np.asarray(np.take(grids.reshape(-1, channels), pixels, axis=0))
