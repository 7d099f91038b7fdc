"""Values that lie so far from all the others that they must not set a scale."""

import numpy as np

from lightloop.base.arrays import Array
from lightloop.errors import InputError

# A stray lies beyond an empty gap, which is measured in spans of the values before it. The tail of
# a skewed column, or the flank of a pulse, leaves no such gap.
_SPIKE_GAP, _MOST_SPIKES = 10, 5
_CODE_GAP = 100  # for one value that repeats, such as 9999 for a missing reading
_STUCK_GAP = 2
_TAIL = 10  # one value in so many, at each end, may be such a code


def bounds(lows: Array, highs: Array) -> tuple[Array, Array]:
    """The least of `lows` and the largest of `highs` along the first axis, strays left out."""
    tail = len(lows) // _TAIL
    bottom = np.sort(np.partition(lows, tail, axis=0)[: tail + 1].astype(float), axis=0)
    top = np.sort(np.partition(highs, -tail - 1, axis=0)[-tail - 1 :].astype(float), axis=0)
    spikes = min(max(len(lows) // 30, 1), _MOST_SPIKES)
    return -_before_gap(-bottom[::-1], -top[0], spikes), _before_gap(top, bottom[-1], spikes)


def pixel_bounds(images: Array) -> tuple[Array, Array]:
    """Each channel's bounds, without stuck pixels and spikes.

    A bright pixel that comes and goes may be the signal, so its channel keeps its full range.
    """
    pixels = images.shape[1] * images.shape[2]
    lows, highs = images.min(axis=0), images.max(axis=0)
    least, most = (each.reshape(pixels, -1).astype(float) for each in (lows, highs))
    floor, ceiling = np.quantile(least, 1 / _TAIL, axis=0), np.quantile(most, 1 - 1 / _TAIL, axis=0)
    span = ceiling - floor
    # However many they are, pixels are stuck if they hardly move, and never come near the rest.
    far = (least > ceiling + _STUCK_GAP * span) | (most < floor - _STUCK_GAP * span)
    stuck = far & (most - least < span)
    low, high = bounds(np.where(stuck, floor, least), np.where(stuck, ceiling, most))
    for row, column, channel in np.argwhere((lows < low) | (highs > high)):
        values = images[:, row, column, channel]
        beyond = np.count_nonzero((values < low[channel]) | (values > high[channel]))
        if max(len(values) // 100, 1) < beyond < 0.9 * len(values):
            low[channel], high[channel] = lows[..., channel].min(), highs[..., channel].max()
    return low, high


def require_no_strays(targets: Array, known: Array | None = None) -> None:
    """Refuse a stray target, which would outweigh all others in a squared error.

    Nothing is a stray that is near the `known` bounds, those of the training targets.
    """
    values = targets.reshape(len(targets), -1)
    low, high = bounds(values, values)
    if known is not None:
        least, most = known.reshape(2, -1)
        reach = _SPIKE_GAP * (most - least)
        low, high = np.minimum(low, least - reach), np.maximum(high, most + reach)
    for step, column in np.argwhere((values < low) | (values > high))[:1]:
        raise InputError(
            f"y is {values[step, column]:g} at step {step}, far from all its other values; "
            "remove or fill such spikes"
        )


def _before_gap(rising: Array, floor: Array, spikes: int) -> Array:
    """The last of each column's `rising` values that comes before a gap."""
    gaps, spans = np.diff(rising, axis=0), rising[:-1] - floor
    found = (gaps > _CODE_GAP * spans) & (rising[1:] == rising[-1])
    found[-spikes:] |= (gaps > _SPIKE_GAP * spans)[-spikes:]
    # Where most values are the same, the others are the signal.
    found &= rising[0] > floor
    return np.asarray(np.vstack([np.where(found, rising[:-1], np.inf), rising[-1:]]).min(axis=0))
