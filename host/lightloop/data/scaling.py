"""From samples of any scale and layout to standardised grids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightloop.base.arrays import Array, drawn
from lightloop.contract.formats import largest
from lightloop.data.balance import Balance
from lightloop.data.envelope import Envelope
from lightloop.data.strays import bounds, pixel_bounds
from lightloop.device.interface import Device
from lightloop.errors import InputError

_SMALLEST_IMAGE = 16  # pixels a side; below that, one pixel's shift is a different picture
_MOST_CHANNELS = 4
_WIDEST_RANGE = 8.0  # standard deviations; rarer values clip, so that the rest keep their precision
_FAR, _STRAY = 8, 0.05  # times the range, and the share of values that may lie beyond that
_CHUNK = 1 << 18  # values converted to floats at a time
_BALANCED_VALUES = 1 << 22  # of a table, that its balance is estimated from
_HEADROOM = 1.2  # over a balanced table's largest value, since a few rows miss the extremes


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


def is_table(shape: tuple[int, ...]) -> bool:
    """Whether a grid of this shape is one row of values."""
    return shape[0] == shape[2] == 1


@dataclass(frozen=True)
class Scaling:
    """Standardises an image's channels, or the columns of anything else."""

    shape: tuple[int, ...]  # of one grid
    mean: Array
    deviation: Array
    range: float  # the standardised value of a full-scale operand
    envelope: Envelope | None = None  # runs of format 1 have none
    balance: Balance | None = None  # for a table that is classified

    @classmethod
    def of(cls, grids: Array) -> "Scaling":
        """Strays, such as a spike or a stuck pixel, count as the nearest of the other values."""
        image = is_image(grids.shape[1:])
        axes = (0, 1, 2) if image else (0, 1)
        low, high = pixel_bounds(grids) if image else bounds(grids.min(axis=1), grids.max(axis=1))
        # Moments are taken in units of the span, so that neither scale nor offset costs precision.
        span, count = np.where(high > low, high - low, 1), grids.size // low.size
        first, second = np.zeros_like(low), np.zeros_like(low)
        for chunk in _chunks(grids):
            values = (grids[chunk].astype(float, order="C") - low) / span
            values.clip(0, 1, out=values)
            first += values.sum(axes) / count
            second += np.square(values).sum(axes) / count
        # An infinite deviation silences a column that was constant in training.
        mean, deviation = low + first * span, np.sqrt(second - first**2) * span
        deviation[high == low] = np.inf
        peak = float((np.maximum(high - mean, mean - low) / deviation).max())
        if not peak:
            raise InputError("every training sample is the same; check how x was saved")
        envelope = Envelope.of(grids, low, high)
        return cls(grids.shape[1:], mean, deviation, min(peak, _WIDEST_RANGE), envelope)

    @classmethod
    def stored(cls, shape: Sequence[int], range: float, arrays: Mapping[str, Array]) -> "Scaling":
        """The scaling whose `arrays` these are."""

        def part(kind: Any) -> Any:
            names = [f"input_{name}" for name in kind._fields]
            return kind(*(arrays[name] for name in names)) if arrays.keys() & names else None

        mean, deviation = arrays["input_mean"], arrays["input_deviation"]
        return cls(tuple(shape), mean, deviation, float(range), part(Envelope), part(Balance))

    def arrays(self) -> dict[str, Array]:
        """All but the shape and the range, by the names that a run stores them under."""
        named = {"mean": self.mean, "deviation": self.deviation}
        for part in (self.envelope, self.balance):
            named |= part._asdict() if part else {}
        return {f"input_{name}": array for name, array in named.items()}

    def balanced(self, grids: Array, labels: Array, kept: Array) -> "Scaling":
        """For a table, with the balance that suits the rows `kept` for training."""
        some = drawn(kept, max(_BALANCED_VALUES // grids[0].size, 64), len(kept))
        rows = self.columns(grids[some]).reshape(len(some), -1)
        balance = Balance.of(rows, labels[some])
        peak = float(abs(balance.applied(rows)).max()) or 1
        return replace(self, balance=balance, range=_HEADROOM * peak)

    def quantise(self, grids: Array, device: Device) -> Array:
        """The device's operands, in the same shape."""
        bits = device.board.core.operand_bits
        operands = np.empty(grids.shape, device.dtype(bits))
        for chunk in _chunks(grids):
            values = self.standardise(grids[chunk])
            operands[chunk] = device.quantise(values, largest(bits) / self.range)
        return operands

    def columns(self, grids: Array, limit: float = _WIDEST_RANGE) -> Array:
        """Each column or channel in its own standard deviations, with no balance."""
        return np.asarray(((grids - self.mean) / self.deviation).clip(-limit, limit))

    def standardise(self, grids: Array) -> Array:
        """What the network takes, before it is rounded."""
        if self.balance is None:
            return self.columns(grids, self.range)
        rows = self.balance.applied(self.columns(grids).reshape(len(grids), -1))
        return np.asarray(rows.clip(-self.range, self.range).reshape(grids.shape))

    def require_alike(self, samples: Array, names: Sequence[str] = ()) -> None:
        """Refuse another shape, or values that must be in another unit or other columns."""
        grids = as_grids(samples)
        if grids.shape[1:] != self.shape:
            expected = ", ".join(str(size) for size in self.shape if size > 1) or "1"
            raise InputError(
                f"x has shape {samples.shape}, but the network takes (samples, {expected})"
            )
        some = drawn(grids, 256, _CHUNK)
        self._require_near(self.envelope.familiar(some) if self.envelope else some)
        if self.envelope:
            self.envelope.require_samples(grids, names)

    def require_series(
        self, steps: Array, names: Sequence[str], may_be_faint: bool = False
    ) -> None:
        """The same for the steps of a series, of shape (steps, channels)."""
        self._require_near(drawn(as_grids(steps), 256, _CHUNK))
        if self.envelope:
            self.envelope.require_steps(as_grids(steps), names, may_be_faint)

    def _require_near(self, some: Array) -> None:
        """Refuse values so large that they must be in another unit, however few the samples."""
        limit = _WIDEST_RANGE if self.balance else self.range
        far = abs(some - self.mean) / self.deviation > _FAR * limit
        # Among several samples, one that is far off is a spike.
        if far.mean() > _STRAY and far.any(axis=(1, 2, 3)).sum() >= min(len(some), 2):
            raise InputError(
                f"x spans {some.min():g} to {some.max():g}, far beyond the training data; "
                "give it in the same unit and bit depth"
            )


def _chunks(grids: Array) -> Iterator[slice]:
    size = max(_CHUNK // grids[0].size, 1)
    return (slice(start, start + size) for start in range(0, len(grids), size))
