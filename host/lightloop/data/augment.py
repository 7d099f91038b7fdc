"""Random changes to training images that leave their class alone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightloop.base.arrays import Array
from lightloop.settings import Augmentation

_JUDGED = 4096  # images, at most, by which handedness is judged
_HANDED = 0.05  # the share of a feature's change in a mirror that the class may explain


def is_handed(grids: Array, labels: Array) -> bool:
    """Whether a mirror might change an image's class, as it does a tilted fringe's.

    It might if the class says how a mirror changes the brightness, or the edges' direction, in any
    part of the image. A few images seem to say so by chance, which errs on the safe side.
    """
    some = np.linspace(0, len(grids) - 1, min(len(grids), _JUDGED), dtype=int)
    changes = np.array([_by_part(grids[n]) - _by_part(grids[n][:, ::-1]) for n in some])
    by_class = (changes[labels[some] == label] for label in np.unique(labels[some]))
    explained = sum(len(each) * each.mean(axis=0) ** 2 for each in by_class)
    return bool((explained > _HANDED * (changes**2).sum(axis=0)).any())


def _by_part(grid: Array) -> Array:
    """Sum each channel's brightness, and its edges' doubled angles, over 4 x 4 parts."""
    down, right = np.gradient(grid := grid.astype(float), axis=(0, 1))
    sums = np.concatenate([grid, down * right, down**2 - right**2], axis=2)
    for axis in (0, 1):
        sums = np.add.reduceat(sums, np.arange(4) * grid.shape[axis] // 4, axis)
    return sums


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
