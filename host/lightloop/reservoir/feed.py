"""From grids to the steps that drive the first layer."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices
from lightloop.data.scaling import Scaling, is_image, is_table
from lightloop.errors import InputError
from lightloop.reservoir.settings import Feed

_MOST_WHITENED, _WHITENING_STEPS = 1024, 1 << 15  # inputs in a step; steps to estimate from
_LEAST_WHITEN = 0.01  # below it, dead directions set the mask's scale and the rest round to zero


def suit_data(choices: Choices, shape: tuple[int, ...]) -> Choices:
    """Choose the feed for grids of this shape, and refuse one that they cannot take."""
    side, image = min(shape[:2]), is_image(shape)
    feed = "patches" if image or choices.keys() & {"patch", "stride"} else "rows"
    feed = "windows" if Feed.of(choices).has_windows else feed
    choices = {"feed": feed, "shift": min(round(side / 28), 4) if image else 0, **choices}
    if choices["feed"] == "patches":
        patch = choices.get("patch", math.ceil(side * 10 / 28))
        choices = {"patch": patch, "stride": max(round(patch * 0.3), 1)} | choices
    elif choices["feed"] == "windows":
        choices = {"patch": 3 if image else 9, "stride": 1} | choices
    settings = Feed.of(choices := with_depth(choices))
    if settings.feed == "rows":
        if settings.patch or settings.stride:
            raise InputError(
                "patch and stride do not apply to rows; leave them out, or feed patches"
            )
    elif settings.stride > settings.patch:
        raise InputError(f"that stride would skip pixels; use at most the patch's {settings.patch}")
    if settings.feed == "patches" and (side == 1 or settings.patch > side):
        raise InputError(
            f"samples of {shape[0]} x {shape[1]} are too small for patches of "
            f"{max(settings.patch, 2)}; use a smaller patch or feed rows, and give images as "
            "(samples, rows, columns)"
        )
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
    if settings.feed == "patches":
        across = math.ceil((side - settings.patch) / settings.stride) + 1
    elif settings.feed == "windows":
        across = math.ceil((side if image else shape[is_table(shape)]) / settings.stride)
    if (joined := _square(settings) * math.prod(settings.shrinks)) >= 2 * across:
        raise InputError(
            f"these layers merge, pool or shrink {joined} {settings.feed} across, and a sample "
            f"has {across}; use fewer layers, or join fewer"
        )
    return choices


def with_depth(choices: Choices) -> Choices:
    """Let `layer_nodes` set the layers, and the nodes that the fibre suits. Refuse a misfit."""
    if counts := choices.get("layer_nodes"):
        follow = {"layers": len(counts), "nodes": int(max(counts))}
        for name, value in follow.items():
            if choices.get(name, value) != value:
                raise InputError(f"layer_nodes sets {name} to {value}; leave {name} out")
        choices = choices | follow
    settings = Feed.of(choices)
    if settings.shrink and len(settings.shrinks) != settings.layers - 1:
        raise InputError(
            f"shrink has {len(settings.shrink)} numbers; give one, or one for each of the "
            f"{settings.layers - 1} layers above the first"
        )
    if settings.has_windows and _square(settings) > 1:
        raise InputError("merge and pool do not go with windows, shrink or grid; leave them out")
    return choices


def as_steps(grids: Array, settings: Feed) -> Array:
    """Cut grids into (samples, steps, inputs), with the steps in the order that they stream."""
    steps = as_map(grids, settings)
    return steps.reshape(len(grids), -1, steps.shape[-1])


def as_map(grids: Array, settings: Feed) -> Array:
    """Cut grids into (samples, rows of steps, columns of steps, inputs).

    The outer steps may overhang, so that no value is left out and every average is whole.
    """
    is_flat = settings.feed == "rows" or (
        settings.feed == "windows" and not is_image(grids.shape[1:])
    )
    if is_flat:  # a table's values are a spectrum, and each row of anything else is a moment
        length = grids.shape[1 + (settings.feed == "windows" and is_table(grids.shape[1:]))]
        grids = grids.reshape(len(grids), length, 1, -1)
    patch, stride = settings.patch or 1, settings.stride or 1
    margins = [(0, 0)] * 4
    for axis in (1, 2)[: 2 - is_flat]:
        size = grids.shape[axis]
        covered = size if settings.feed == "windows" else size - patch + stride
        extra = (_whole(math.ceil(covered / stride), settings) - 1) * stride + patch - size
        margins[axis] = extra // 2, extra - extra // 2
    padded = np.pad(grids, margins, "edge") if any(map(any, margins)) else grids
    across, channels = 1 if is_flat else patch, grids.shape[3]
    windows = sliding_window_view(
        padded.reshape(*padded.shape[:2], -1), (patch, across * channels), (1, 2)
    )
    steps = windows[:, ::stride, :: stride * channels]
    if not is_flat and _square(settings) > 1:
        return _in_z_order(steps, _square(settings))
    return steps.reshape(*steps.shape[:3], -1)


def _whole(steps: int, settings: Feed) -> int:
    """The fewest steps a side, from these up, that every layer and readout divides evenly."""
    joined = _square(settings) * math.prod(settings.shrinks)
    top = math.ceil(steps / joined)
    if settings.grid:
        top += -top % math.ceil(top / settings.grid)
    return top * joined


def _in_z_order(patches: Array, square: int) -> Array:
    """Make one column of the patches, in which those that are merged or pooled are neighbours."""
    count, levels = len(patches), square.bit_length()
    down, right = ((size // square, *[2] * (levels - 1)) for size in patches.shape[1:3])
    nested = patches.reshape(count, *down, *right, *patches.shape[3:])
    order = [axis for level in range(1, levels + 1) for axis in (level, level + levels)]
    return nested.transpose(0, *order, -2, -1).reshape(count, -1, 1, math.prod(patches.shape[3:]))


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
