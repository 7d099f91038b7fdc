"""Windows and blocks of steps, as views for a `Gather`.

A map has the shape (images, rows, columns, nodes).
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lightloop.base.arrays import Array
from lightloop.reservoir.network import Sides


def blocks(steps: Array, sides: Sides) -> Array:
    """View a map as (images, rows of blocks, columns of blocks, *sides, nodes)."""
    (images, rows, columns, nodes), (down, across) = steps.shape, sides
    return steps.reshape(images, rows // down, down, columns // across, across, nodes).swapaxes(
        2, 3
    )


def interior(padded: Array, window: Sides) -> Array:
    """View a map without the margin that its windows need."""
    (_, rows, columns, _), (top, left) = padded.shape, (side // 2 for side in window)
    return padded[:, top : rows - top, left : columns - left]


def windows(padded: Array, window: Sides) -> Array:
    """View a padded map as (images, rows, columns, rows of a window, values in such a row)."""
    *steps, nodes = interior(padded, window).shape
    strides = *padded.strides[:3], padded.strides[1], padded.itemsize
    return as_strided(padded, (*steps, window[0], window[1] * nodes), strides)


def repeated(small: Array, sides: Sides) -> Array:
    """View a map with each step repeated over a block, its first two axes joined."""
    (images, rows, columns, nodes), (down, across) = small.shape, sides
    single = small.reshape(images * rows, 1, columns, 1, nodes)
    return np.broadcast_to(single, (images * rows, down, columns, across, nodes))


def shift_for(terms: int) -> int:
    """The shift that keeps a sum of so many operands in range."""
    return (terms - 1).bit_length()
