"""Linear readouts of features that arrive block by block: the reservoir's, or the baseline's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.series.capture import Blocks
from lightloop.series.sequences import Sequences
from lightloop.series.tasks import Goals
from lightloop.training.ridge import Candidates, Moments

#: Per training step, for features of size 1. The least is below float32's rounding.
PENALTIES = tuple(10.0**power for power in range(-14, 1))

_CACHED = 1 << 15  # features converted to float64 at a time
_TAPPED = 1 << 19  # values in a block of the baseline's


class Features(NamedTuple):
    blocks: Callable[[slice], Blocks]
    width: int
    unit: float = 1.0  # the feature that stands for 1

    def outputs(self, weights: Array, span: slice, task: str) -> Array:
        """Apply a readout at these steps. For classes, return the largest output's index."""
        parts = []
        for _, block in self.blocks(span):
            # A lightly penalised readout cancels large terms, which float32 would spoil.
            rows = split(len(block), max(_CACHED // self.width, 64))
            sums = np.concatenate([block[some].astype(float) @ weights[:-1] for some in rows])
            outputs = sums / self.unit + weights[-1]
            parts.append(outputs.argmax(axis=1) if task == "classification" else outputs)
        return np.concatenate(parts)


class RidgeFit(NamedTuple):
    """A ridge readout, at the penalty that did best on the held-out steps."""

    penalty: float
    error: float  # the mean square, on those steps
    unseen: Array  # the solution from before they were added
    solution: Array
    loss: float  # its mean square error on all the steps


def fit_ridge(
    features: Features,
    goals: Goals,
    counted: Array,
    spans: tuple[slice, slice],
    penalties: Sequence[float],
) -> RidgeFit:
    """Fit the steps that are `counted` in the first span, and choose on those in the second."""
    moments, unit = Moments(features.width, goals.outputs), features.unit

    def add(steps: slice, block: Array) -> tuple[Array, Array]:
        chosen = slice(None) if counted[steps].all() else counted[steps]
        pair = block[chosen], goals[steps][chosen]
        moments.add(*pair)
        return pair

    def in_states(solutions: Array) -> Array:
        return np.concatenate([solutions[..., :-1, :] * unit, solutions[..., -1:, :]], axis=-2)

    for steps, block in features.blocks(spans[0]):
        add(steps, block)
    candidates = Candidates(moments.solutions(np.multiply(penalties, moments.count * unit**2)))
    for steps, block in features.blocks(spans[1]):
        x, y = add(steps, block)
        for part in split(len(x), 256):
            candidates.judge(x[part], y[part])
    best = candidates.best()
    error = float(candidates.errors[best])
    [solution] = moments.solutions([penalties[best] * moments.count * unit**2])
    unseen = in_states(candidates.solutions[best])
    return RidgeFit(penalties[best], error, unseen, in_states(solution), moments.loss(solution))


def tapped(inputs: Sequences, taps: int) -> Features:
    """Build the linear baseline's features: the last `taps` inputs, zero before a sequence."""
    ages, lags, width = inputs.ages(), np.arange(taps), taps * inputs.values.shape[1]

    def blocks(span: slice) -> Blocks:
        for start in range(span.start, span.stop, _TAPPED // width):
            steps = slice(start, min(start + _TAPPED // width, span.stop))
            past = inputs.values.take(np.r_[steps][:, None] - lags, axis=0, mode="clip")
            past[ages[steps, None] < lags] = 0
            yield steps, past.reshape(-1, width)

    return Features(blocks, width)
