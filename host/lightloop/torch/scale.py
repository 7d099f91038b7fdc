"""How the module standardises its input, and which inputs it refuses as being in another unit."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lightloop.data.strays import bounds
from lightloop.errors import InputError

MANY_SAMPLES = 8  # fewer may all be dark by chance

_LEAST_LIMIT = 8.0  # deviations that never clip
_FAR = 128.0  # deviations, to which the layers before may move a sample's peak in one update
_STUCK = 10  # spans of the other values, beyond which a constant one is stuck
_REMEDY = "give it in the same unit, call measure(x), or put a normalising layer before it"


class Scale(NamedTuple):
    """Its methods take batches of the shape (samples, steps, inputs)."""

    mean: float = 0.0
    deviation: float = 0.0  # 0 until it is measured
    # The defaults of these two stand in where a `state_dict` has none.
    peak: float = 32.0  # of all values so far, in deviations, without strays
    faintest: float = 0.01  # of all samples so far, as `_sizes` measures them

    @classmethod
    def of(cls, x: Tensor, dtype: torch.dtype) -> "Scale":
        """Measure a batch, in which strays count as the nearest other value. `dtype` stores it."""
        x = _without_strays(x)
        deviation, mean = torch.std_mean(x, correction=0)
        if not 0 < deviation < math.inf:
            raise InputError("the batch to measure is constant or not finite; give a typical one")
        kept = torch.stack([mean, deviation]).to(dtype)
        if not (0 < kept[1] < math.inf and abs(kept[0] - mean) < deviation):
            raise InputError(
                f"an input of {mean:.3g} +- {deviation:.3g} is beyond {dtype}; "
                "rescale and centre it, or call the module's double()"
            )
        _require_one_unit(x, float(deviation))
        scale = cls(*kept.tolist())
        return scale._replace(
            peak=float(scale._peaks(x).max()), faintest=float(scale._sizes(x).min())
        )

    def standardised(self, x: Tensor) -> Tensor:
        """A spike clips, or it would coarsen the rounding of its whole batch."""
        if not self.deviation:
            return x
        return ((x - self.mean) / self.deviation).clamp(-self._limit, self._limit)

    def widened(self, x: Tensor) -> "Scale":
        """With the bounds that also take in this batch."""
        peak = float(self._peaks(x).max())
        peak = float(self._peaks(_without_strays(x)).max()) if peak > self._limit else peak
        faintest = min([self.faintest, *self._sizes(x).tolist()])
        return self._replace(peak=max(peak, self.peak), faintest=faintest)

    def misfit(self, x: Tensor, training: bool) -> str:
        """Why most of these samples must be in another unit, if they must."""
        most = max(2 * self._limit, _FAR * training)
        if self._peaks(x).median() > most:
            peak = float(self._peaks(_without_strays(x)).median())
            if peak > most:
                times = peak / self.peak
                return f"the input is {times:.3g} times as large as any before; {_REMEDY}"
        if not training and (x - self.mean).abs().median() > 1.5 * self.peak * self.deviation:
            return f"most of the input lies beyond every value of training; {_REMEDY}"
        sizes = self._sizes(x)
        margin = 16 if training or len(sizes) < MANY_SAMPLES else 4
        if len(sizes) and (times := self.faintest / float(sizes.median())) > margin:
            return f"the input is {times:.3g} times as small as any before; {_REMEDY}"
        return ""

    @property
    def _limit(self) -> float:
        return max(2 * self.peak, _LEAST_LIMIT)

    def _peaks(self, x: Tensor) -> Tensor:
        """Each sample's largest distance from the mean, in deviations."""
        return (x - self.mean).abs().amax(dim=(1, 2)).double() / self.deviation

    def _sizes(self, x: Tensor) -> Tensor:
        """Each sample's mean size, as a share of the scale. Zeros are alike in every unit."""
        sizes = (x / (abs(self.mean) + self.deviation)).abs().clamp(max=self._limit).mean((1, 2))
        return sizes[sizes > 0]


def _without_strays(x: Tensor) -> Tensor:
    """In doubles, with spikes, wild samples and stuck values moved to the nearest other value."""
    values = x.cpu().double()
    rows = values.flatten(1).numpy()
    moves = rows.min(axis=0) < rows.max(axis=0)
    moving = rows[:, moves] if moves.any() else rows
    each = moving.reshape(-1, 1)
    lows, highs = zip(
        bounds(each, each),
        bounds(moving.min(axis=1, keepdims=True), moving.max(axis=1, keepdims=True)),
        strict=True,
    )
    low, high = max(lows).item(), min(highs).item()
    still, reach = rows[0, ~moves & moves.any()], _STUCK * (high - low)
    near = still[(low - reach <= still) & (still <= high + reach)]
    return values.clamp(float(near.min(initial=low)), float(near.max(initial=high)))


def _require_one_unit(x: Tensor, deviation: float) -> None:
    """Refuse columns of which most would round to nothing beside the others.

    The flanks of a peak in a spectrum fall off smoothly. Columns in different units leave a gap.
    """
    if len(x) * x.shape[1] < MANY_SAMPLES:
        return
    shares = x.std(dim=(0, 1)) / deviation
    shares = shares[shares > 0]
    lost = shares < 0.01
    if len(shares) and lost.double().mean() >= 0.5 and (lost | (shares > 0.5)).all():
        raise InputError(
            f"{int(lost.sum())} of the input's columns vary by under 1 % of its scale, and would "
            "be lost in rounding; standardise each column, or put nn.BatchNorm1d first"
        )
