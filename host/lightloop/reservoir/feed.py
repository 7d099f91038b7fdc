"""From grids to the steps that drive the first layer."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices
from lightloop.data.scaling import Scaling, is_image
from lightloop.errors import InputError
from lightloop.reservoir.settings import Feed

_MOST_WHITENED, _WHITENING_STEPS = 1024, 1 << 15  # inputs in a step; steps to estimate from
_LEAST_WHITEN = 0.01  # below it, dead directions set the mask's scale and the rest round to zero


def suit_data(choices: Choices, shape: tuple[int, ...]) -> Choices:
    """Choose the feed for grids of this shape, and refuse one that they cannot take."""
    side, image = min(shape[:2]), is_image(shape)
    feed = "patches" if image or choices.keys() & {"patch", "stride"} else "rows"
    choices = {"feed": feed, "shift": min(round(side / 28), 4) if image else 0, **choices}
    if choices["feed"] == "patches":
        patch = choices.get("patch", math.ceil(side * 10 / 28))
        choices = {"patch": patch, "stride": max(round(patch * 0.3), 1)} | choices
    settings = Feed.of(choices)
    if patch := settings.patch * (settings.feed == "patches"):
        if side == 1 or patch > side:
            raise InputError(
                f"samples of {shape[0]} x {shape[1]} are too small for patches of {max(patch, 2)}; "
                "use a smaller patch or feed rows, and give images as (samples, rows, columns)"
            )
        if settings.stride > patch:
            raise InputError(f"that stride would skip pixels; use at most the patch's {patch}")
    elif settings.patch or settings.stride:
        raise InputError("patch and stride do not apply to rows; leave them out, or feed patches")
    if 2 * settings.shift >= side:
        raise InputError(
            f"samples of {shape[0]} x {shape[1]} are too small for a shift of {settings.shift}; "
            f"use at most {(side - 1) // 2}"
        )
    if side == 1 and (settings.flip or settings.warp):
        raise InputError("flip and warp would scramble a table's columns; leave them out")
    if 0 < settings.whiten < _LEAST_WHITEN:
        raise InputError(f"whiten must be 0, or at least {_LEAST_WHITEN}, not {settings.whiten}")
    if settings.pool.bit_count() > 1:
        raise InputError(f"pool must be a power of two, not {settings.pool}")
    across = shape[0]
    if settings.patch and settings.stride:
        across = math.ceil((side - settings.patch) / settings.stride) + 1
    if _square(settings) >= 2 * across:
        raise InputError(
            f"these layers merge or pool {_square(settings)} {settings.feed} across, and a sample "
            f"has {across}; use fewer layers, a smaller pool or no merge"
        )
    return choices


def as_steps(grids: Array, settings: Feed) -> Array:
    """Cut grids into (samples, steps, inputs): rows from the top, or patches in reading order.

    Patches that are merged or pooled follow each other, a square at a time, in Z order.
    """
    count, rows, columns, channels = grids.shape
    patch, stride, square = settings.patch, settings.stride, _square(settings)
    if not (patch and stride):
        grids = _padded(grids, -rows % square, 0)
        return grids.reshape(count, -1, columns * channels)
    # The outer patches may overhang, so that no pixel is left out and the squares are whole.
    extra = ((patch - stride - size) % (stride * square) for size in (rows, columns))
    windows = sliding_window_view(_padded(grids, *extra), (1, patch, patch, channels))
    patches, levels = windows[:, ::stride, ::stride, 0, 0], square.bit_length()
    down, right = ((size // square, *[2] * (levels - 1)) for size in patches.shape[1:3])
    nested = patches.reshape(count, *down, *right, patch, patch * channels)
    order = [axis for level in range(1, levels + 1) for axis in (level, level + levels)]
    return nested.transpose(0, *order, -2, -1).reshape(count, -1, patch * patch * channels)


def whitening_for(grids: Array, scaling: Scaling, settings: Feed) -> Array | None:
    """The symmetric matrix that decorrelates a step's inputs, and keeps their mean variance at 1.

    Directions whose variance is under `settings.whiten` are mostly noise, and are amplified less.
    """
    if not settings.whiten:
        return None
    _, steps, inputs = as_steps(grids[:1], settings).shape
    if inputs > _MOST_WHITENED:
        raise InputError(
            f"a step has {inputs} inputs, and at most {_MOST_WHITENED} can be whitened; "
            "use smaller patches, or set whiten to 0"
        )
    count = min(len(grids), math.ceil(_WHITENING_STEPS / steps))
    spread = grids[np.linspace(0, len(grids) - 1, count, dtype=int)]
    values = as_steps(scaling.standardise(spread), settings).reshape(-1, inputs)
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    gains = 1 / np.sqrt(variances.clip(0) + settings.whiten)
    gains /= math.sqrt((variances * gains**2).mean()) or 1
    return np.asarray(axes * gains @ axes.T, np.float32)


def _square(settings: Feed) -> int:
    """The side of the largest block of patches, or the most rows, that is merged or pooled."""
    return max(1 << settings.merge * (settings.layers - 1), settings.pool)


def _padded(grids: Array, rows: int, columns: int) -> Array:
    margins = [(extra // 2, extra - extra // 2) for extra in (0, rows, columns, 0)]
    return np.pad(grids, margins, "edge") if rows or columns else grids
