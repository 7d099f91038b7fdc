"""What the training data looked like, so that data in another unit can be refused.

A few samples may honestly be dark or extreme, so they are refused only on strong evidence. Many
samples that all lie where training had next to none cannot be.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array, drawn, split
from lightloop.errors import InputError

MANY_STEPS = 100  # of a series, whose neighbouring steps are no separate evidence
_FEW_SAMPLES, _MANY_SAMPLES = 3, 8
_MARGIN, _WIDE_MARGIN = 0.25, 3.0  # spans beyond the training range, for many samples and for few
_RARE, _SMALLER = 0.005, 6  # a faint size is below this quantile, and this far below the median
_VARIED = 0.02  # the deviation, in spans, under which samples are repeats of one measurement
_LEAST_COUNT = 15  # the full scale of 4 bits
_REMEDY = "give it in the same unit and bit depth"


class Envelope(NamedTuple):
    """Its arrays have an entry for each channel of an image, or each column of anything else."""

    low: Array
    high: Array
    faint: Array  # the size that a column's values were rarely under, zeros aside
    faint_sample: Array  # the same, for whole samples as `_sizes` measures them
    margin: Array  # how many spans beyond the range honest values may lie
    counts: Array  # whether the values were whole numbers, and ran far beyond 1
    strays: Array  # the least and the largest value below `low`, and then those above `high`

    @classmethod
    def of(cls, grids: Array, low: Array, high: Array) -> "Envelope":
        some = drawn(grids, 4096, 1 << 19, 256).astype(float)
        # The range of a few samples says little about the next.
        margin = _MARGIN + 200 / len(grids) ** 2
        peaks = _peaks(some, low)
        # A column that is often zero may honestly be next to zero.
        dense = (peaks == 0).mean(axis=0) < 0.1
        faint = _faint(peaks) * dense, _faint(_sizes(some, low, high))
        counts = np.median(high) >= _LEAST_COUNT and (some == some.round()).all()
        return cls(low, high, *faint, np.array(margin), np.array(counts), _strays(grids, low, high))

    def familiar(self, grids: Array) -> Array:
        """Clip the values that are like the strays of training, as a rare class's may be."""
        for (least, most), bound in ((self.strays[:2], self.low), (self.strays[2:], self.high)):
            slack = np.where(
                least <= most, np.minimum(abs(least - bound), abs(most - bound)) / 2, 0
            )
            grids = np.where((least - slack <= grids) & (grids <= most + slack), bound, grids)
        return grids

    def require_samples(self, grids: Array, names: Sequence[str]) -> None:
        """Refuse independent samples that are in another unit, as a whole or in one column."""
        some = self.familiar(drawn(grids, 256, 1 << 18, _MANY_SAMPLES))
        live, sizes = self.high > self.low, _sizes(some, self.low, self.high)
        distinct = len({sample.tobytes() for sample in some})
        many = distinct >= _MANY_SAMPLES
        spread = some.std(axis=0).reshape(-1, *live.shape).max(axis=0)
        varied = many and (spread > _VARIED * (self.high - self.low))[live].mean() >= 0.5
        outside = self._outside(some, self.margin + _WIDE_MARGIN * (not varied))
        # Counts that were divided by their full scale give themselves away in one sample.
        fractions = self.counts and abs(some).max() <= 1 and (some % 1).any()
        faint = many and _mostly_under(sizes, self.faint_sample, _MANY_SAMPLES)
        # Fewer bits shrink the range, and move a camera's pedestal out of it.
        narrow = many and np.ptp(some) < (self.high - self.low).max() / 3 and live.ndim == 1
        coarse = narrow and self._outside(some, np.array(0.02))[live].mean() > 0.5
        if outside[live].mean() > 0.5 or fractions or faint or coarse:
            raise InputError(
                f"x spans {some.min():g} to {some.max():g}, and the training data "
                f"{self.low.min():g} to {self.high.max():g}; {_REMEDY}"
            )
        if varied and live.ndim > 1:
            self._require_columns(some, names, _MANY_SAMPLES)
        elif distinct >= _FEW_SAMPLES and live.ndim > 1:
            self._refuse_column(some, names, live & (outside == 1))

    def require_steps(self, grids: Array, names: Sequence[str], may_be_faint: bool) -> None:
        """Refuse a stretch of a series of which a channel is in another unit."""
        if len(grids) >= MANY_STEPS:
            least = len(grids) + 1 if may_be_faint else MANY_STEPS
            self._require_columns(drawn(grids, 1024, 1 << 20).astype(float), names, least)

    def _require_columns(self, some: Array, names: Sequence[str], least: int) -> None:
        moves = np.ptp(some, axis=(0, 1)) > 0
        faint = moves & _mostly_under(_peaks(some, self.low), self.faint, least)
        wrong = (self.high > self.low) & (faint | (self._outside(some, self.margin) > 0.5))
        self._refuse_column(some, names, wrong)

    def _refuse_column(self, some: Array, names: Sequence[str], wrong: Array) -> None:
        for index in np.flatnonzero(wrong)[:1]:
            values = some.reshape(-1, wrong.size)[:, index]
            name = repr(names[index]) if len(names) == wrong.size else index
            raise InputError(
                f"the column {name} of x spans {values.min():g} to {values.max():g}, and in "
                f"training {self.low.flat[index]:g} to {self.high.flat[index]:g}; give the same "
                "columns, in the same order and the same unit"
            )

    def _outside(self, some: Array, margin: Array) -> Array:
        """The share of each column's values that lie over `margin` spans beyond its range."""
        reach = margin * (self.high - self.low)
        outside = (some < self.low - reach) | (some > self.high + reach)
        return np.asarray(outside.reshape(-1, *self.low.shape).mean(axis=0))


def _strays(grids: Array, low: Array, high: Array) -> Array:
    """As `Envelope.strays`. Where there are none, the range is empty."""
    ends = np.stack([np.full(low.shape, sign * np.inf) for sign in (1, -1, 1, -1)])
    for part in split(len(grids), max((1 << 18) // grids[0].size, 1)):
        values = grids[part].reshape(-1, *low.shape)
        for side, beyond in ((0, values < low), (2, values > high)):
            if beyond.any():
                ends[side] = np.minimum(ends[side], np.where(beyond, values, np.inf).min(axis=0))
                most = np.where(beyond, values, -np.inf).max(axis=0)
                ends[side + 1] = np.maximum(ends[side + 1], most)
    return ends


def _peaks(some: Array, low: Array) -> Array:
    """Each sample's largest size in each column."""
    return np.asarray(abs(some).reshape(len(some), -1, *low.shape).max(axis=1))


def _sizes(some: Array, low: Array, high: Array) -> Array:
    """Each sample's mean size, as a share of the largest in each column that varied."""
    largest = np.where(high > low, np.maximum(abs(low), abs(high)), np.inf)
    return np.asarray(np.minimum(abs(some) / largest, 1).reshape(len(some), -1).mean(axis=1))


def _faint(sizes: Array) -> Array:
    """Along the first axis, the size that is both rare and far below the usual."""
    ordered, zeros = np.sort(sizes, axis=0), (sizes == 0).sum(axis=0, keepdims=True)
    last = len(sizes) - 1
    # The very smallest sizes are a matter of chance, so two are passed over.
    places = np.minimum(zeros + 2 + _RARE * (last - zeros), last), (zeros + last) / 2
    rare, median = (np.take_along_axis(ordered, place.astype(int), 0)[0] for place in places)
    return np.asarray(np.minimum(rare, median / _SMALLER))


def _mostly_under(sizes: Array, faint: Array, least: int) -> Array:
    """Whether most sizes along the first axis are faint. Zero is the same in every unit."""
    under = ((sizes > 0) & (sizes < faint)).sum(axis=0)
    return np.asarray((under >= least) & (under > 0.75 * (sizes > 0).sum(axis=0)))
