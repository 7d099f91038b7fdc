"""Matrices whose inputs are centred, and masks whose drives are held at one spread.

The statistics come from earlier batches, and are folded into the operands on the host. So the
device does no more work for a sample, and a split batch gives the same result.
"""

import math
from collections.abc import Mapping

import numpy as np

from lightloop.base.arrays import Array
from lightloop.reservoir.weights import Weights

_FORGETTING = 5.0  # times the learning rate
_LEAST_VARIANCE = 1e-4  # so that a node whose inputs never change gets no endless gain
FULL_RATE_WEIGHTS = 1024  # for each class
_HEADROOM = 1.05  # for the change in a bias when its weights are rounded


class HeldMask(Weights):
    """u = spread (x - mean) w / deviation + b, for each node's weights w, whose norm is 1.

    `drives` and `input_sums` are filled from `samples` steps of each batch.
    """

    samples = 0
    #: Of the last batch: the drive's deviation in radians, and its share beyond half a turn.
    spread = clipped = 0.0

    def _attach(self, arrays: Mapping[str, Array], fixed: dict[str, Array]) -> None:
        name, layer, (rows, nodes) = self.matrix.name, self.matrix.layer, self.matrix.shape
        self.drives, self.input_sums = arrays[f"sampled{layer}"], arrays[f"input_sums{layer}"]
        self._mean = fixed.setdefault(f"{name}_mean", np.zeros(rows - 1, np.float32))
        self._variance = fixed.setdefault(f"{name}_variance", np.ones(nodes, np.float32))

    def upload(self, peak: float) -> None:
        self._gains = self._network.spread / np.sqrt(self._variance + _LEAST_VARIANCE)
        weights, own = (
            self._whitened(self.parameter.weights[:-1]) * self._gains,
            self.parameter.weights[-1],
        )
        constants = len(self.operands) - len(weights)
        reach = constants * self._one / self.input_unit  # the bias that a weight of 1 in each gives
        bias = own - _product(self._mean, weights)
        self._choose_scale(
            float(max(weights.max(), -weights.min(), _HEADROOM * abs(bias).max() / reach))
        )
        operands = self._device.quantise(weights, self.scale)
        # Each constant takes a share, offset so that their rounding errors cancel.
        shares = (own * self.scale - _product(self._mean, operands)) / reach
        shares = shares + (np.arange(constants)[:, None] + 0.5) / constants - 0.5
        shares = self._device.quantise(shares.clip(-self._one, self._one), 1)
        self._device.write(self.operands, np.concatenate([operands, shares]))

    def gradient(self, sums: Array) -> Array:
        gradient = sums[: self.matrix.shape[0]].astype(np.float32)
        gradient[-1] *= self.input_unit / self._one
        gradient[:-1] -= np.multiply.outer(self._mean, gradient[-1])
        gradient[:-1] *= self._gains
        return self._whitened(gradient)

    def follow(self, drives: Array, input_sums: Array, share: float) -> None:
        """Take in a batch's statistics, and bring the weights back to their norm."""
        radians = drives[: self.samples] * (math.tau / 2**self._network.loop.drive_bits)
        variances = radians.var(axis=0)
        self.spread = math.sqrt(variances.mean())
        self.clipped = float((abs(radians) > math.pi).mean())
        _approach(self._variance, variances / self._gains**2, share)
        _approach(self._mean, input_sums[1] / (self.samples * self._one * self.input_unit), share)
        weights = self.parameter.weights[:-1]
        weights /= np.sqrt(np.einsum("kn,kn->n", weights, weights)) + 1e-12


class CentredReadout(Weights):
    """scores = W (x - mean) + b, where b is the parameter's last column and the host adds it."""

    def _attach(self, arrays: Mapping[str, Array], fixed: dict[str, Array]) -> None:
        zeros = np.zeros(self.operands.shape[1], np.float32)
        self._mean = fixed.setdefault(f"{self.matrix.name}_mean", zeros)

    def upload(self, peak: float) -> None:
        weights, own = self.parameter.weights[:, :-1], self.parameter.weights[:, -1]
        self._choose_scale(float(np.abs(weights).max()))
        operands = self._device.quantise(weights, self.scale)
        self.offsets = own - _product(self._mean, operands.T) / self.scale
        self._device.write(self.operands, operands)

    @property
    def rate_share(self) -> float:
        """AdamW moves every weight alike, so at the full rate a long readout would swing."""
        return min(FULL_RATE_WEIGHTS / self.matrix.shape[1], 1)

    def count_errors(self, totals: Array, images: int, adds: bool) -> None:
        """Note the sum of a part's errors, as operands. It `adds` to those of the parts before."""
        self._errors: Array = self._errors + totals if adds else totals
        self._images: int = self._images + images if adds else images

    def gradient(self, sums: Array) -> Array:
        errors = self._errors[:, None] * self.input_unit
        return np.hstack([sums[:-1] - errors * self._mean, errors], dtype=np.float32)

    def follow(self, sums: Array, share: float) -> None:
        _approach(self._mean, sums[-1] / (self._images * self._one * self.input_unit), share)


def forgetting(step: int, rate: float) -> float:
    """The newest batch's share of a running statistic.

    It follows the rate, or the statistics' own noise would shake a network that has come to rest.
    """
    return max(min(_FORGETTING * rate, 1), 3 / (step + 2))


def _approach(running: Array, latest: Array, share: float) -> None:
    running += share * (latest - running)


def _product(row: Array, matrix: Array) -> Array:
    """Not by BLAS, as in `Weights`."""
    return np.asarray(np.einsum("k,kn->n", row, matrix.astype(np.float32, copy=False)))
