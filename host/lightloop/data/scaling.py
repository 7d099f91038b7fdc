"""From samples of any scale and layout to standardised grids."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.formats import largest
from lightloop.device.interface import Device
from lightloop.errors import InputError

_SMALLEST_IMAGE = 16  # pixels a side; below that, one pixel's shift is a different picture
_MOST_CHANNELS = 4
_WIDEST_RANGE = 8.0  # standard deviations; rarer values clip, so that the rest keep their precision
_FAR, _STRAY = 8, 0.05  # times the range, and the share of values that may lie beyond that
_CHUNK = 1 << 18  # values converted to floats at a time


def as_grids(samples: Array) -> Array:
    """A view with the shape (samples, rows, columns, channels). A flat sample is one row."""
    if samples.ndim == 2:
        return samples[:, None, :, None]
    if samples.ndim == 3:
        return samples[..., None]
    channels_first = samples.shape[1] <= _MOST_CHANNELS < samples.shape[3]
    return samples.transpose(0, 2, 3, 1) if channels_first else samples


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether a grid of this shape is taken for a picture, and not a table or a recording."""
    short, long = sorted(shape[:2])
    return short >= _SMALLEST_IMAGE and long <= 2 * short and shape[2] <= _MOST_CHANNELS


@dataclass(frozen=True)
class Scaling:
    """Standardises an image's channels, or the columns of anything else."""

    shape: tuple[int, ...]  # of one grid
    mean: Array
    deviation: Array
    range: float  # the standardised value of a full-scale operand

    @classmethod
    def of(cls, grids: Array) -> "Scaling":
        axes = (0, 1, 2) if is_image(grids.shape[1:]) else (0, 1)
        low, high = grids.min(axes).astype(float), grids.max(axes).astype(float)
        # Moments are taken in units of the span, so that neither scale nor offset costs precision.
        span, count = np.where(high > low, high - low, 1), grids.size // low.size
        first, second = np.zeros_like(low), np.zeros_like(low)
        for chunk in _chunks(grids):
            values = (grids[chunk].astype(float, order="C") - low) / span
            first += values.sum(axes) / count
            second += np.square(values).sum(axes) / count
        # An infinite deviation silences a column that was constant in training.
        mean, deviation = low + first * span, np.sqrt(second - first**2) * span
        deviation[high == low] = np.inf
        peak = float((np.maximum(high - mean, mean - low) / deviation).max())
        if not peak:
            raise InputError("every training sample is the same; check how x was saved")
        return cls(grids.shape[1:], mean, deviation, min(peak, _WIDEST_RANGE))

    def quantise(self, grids: Array, device: Device) -> Array:
        """The device's operands, in the same shape."""
        bits = device.board.core.operand_bits
        operands = np.empty(grids.shape, device.dtype(bits))
        for chunk in _chunks(grids):
            values = self.standardise(grids[chunk])
            operands[chunk] = device.quantise(values, largest(bits) / self.range)
        return operands

    def standardise(self, grids: Array) -> Array:
        return np.asarray(((grids - self.mean) / self.deviation).clip(-self.range, self.range))

    def require_alike(self, samples: Array) -> None:
        """Refuse another shape, or values so large that they must be in another unit."""
        grids = as_grids(samples)
        if grids.shape[1:] != self.shape:
            expected = ", ".join(str(size) for size in self.shape if size > 1) or "1"
            raise InputError(
                f"x has shape {samples.shape}, but the network takes (samples, {expected})"
            )
        some = grids[:: max(len(grids) // 16, 1)]
        if (abs(some - self.mean) / self.deviation > _FAR * self.range).mean() > _STRAY:
            raise InputError(
                f"x spans {some.min():g} to {some.max():g}, far beyond the training data; "
                "give it in the same unit and bit depth"
            )


def _chunks(grids: Array) -> Iterator[slice]:
    size = max(_CHUNK // grids[0].size, 1)
    return (slice(start, start + size) for start in range(0, len(grids), size))
