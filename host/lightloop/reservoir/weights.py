"""One matrix on a device: its operands, its gradient's sums, and the scale of each."""

import math
from collections.abc import Mapping

import numpy as np

from lightloop.base.arrays import Array
from lightloop.contract.formats import largest
from lightloop.device.interface import Device
from lightloop.errors import InputError
from lightloop.reservoir.network import Matrix, Network, Role
from lightloop.reservoir.views import shift_for
from lightloop.training.optimiser import Parameter


class Weights:
    """A matrix's quantised copy on a device, and the sums of its gradient.

    `input_unit` is the operand that stands for 1.0 in the signal that the matrix multiplies.

    `fixed` holds the run's arrays that no optimiser moves. Its "whitening" is a symmetric matrix
    for the first mask's inputs. It is folded into the operands, so the device does no work for it.
    """

    #: The operand that stands for a weight of 1.0, and the shift from a mask's sums to drives.
    scale, shift = 1.0, 0
    #: What a sum of 1 in the gradient stands for. It is set with each product that adds to it.
    gradient_unit = 0.0
    #: The gradient's sums, if a rule has worked them out on the host.
    host_sums: Array | None = None
    #: What the host adds to a readout's scores.
    offsets: Array | float = 0.0

    def __init__(
        self,
        matrix: Matrix,
        parameter: Parameter,
        network: Network,
        device: Device,
        arrays: Mapping[str, Array],
        fixed: dict[str, Array],
    ) -> None:
        self.matrix, self.parameter = matrix, parameter
        self._network, self._device = network, device
        self.operands, self.sums = arrays[matrix.name], arrays.get(f"d_{matrix.name}", np.empty(0))
        self._one = largest(device.board.core.operand_bits)
        self._whitening: Array | None = None
        is_mask = matrix.role is Role.MASK
        terms = math.prod(network.shrink_below(matrix.layer)) if is_mask else matrix.pooled
        #: Of a sum of steps. Without running statistics, a readout's keeps the states' spread.
        self.divisor = terms if is_mask or network.spread else math.sqrt(terms)
        self.input_unit = network.loop.state_unit * self.divisor / 2 ** shift_for(terms)
        if (matrix.role, matrix.layer) == (Role.MASK, 0):
            self.input_unit, self._whitening = (
                self._one / network.input_range,
                fixed.get("whitening"),
            )
        self._attach(arrays, fixed)
        self.upload(float(np.abs(parameter.weights).max()))

    @property
    def rate_share(self) -> float:
        """The share of the learning rate that this matrix gets."""
        if self.matrix.role is not Role.MASK:
            return 1.0
        return self._network.deep_rate if self.matrix.layer else self._network.first_rate

    def upload(self, peak: float) -> None:
        """Quantise the parameter, whose largest entry has the size `peak`, and send it."""
        weights = self._whitened(self.parameter.weights)
        self._choose_scale(peak if self._whitening is None else float(np.abs(weights).max()))
        self._device.write(self.operands, self._device.quantise(weights, self.scale))

    def gradient(self, sums: Array) -> Array:
        """Convert the sums that were read to the parameter's gradient, in `gradient_unit`."""
        return self._whitened(sums)

    def _attach(self, arrays: Mapping[str, Array], fixed: dict[str, Array]) -> None:
        """Take up any further arrays that this kind of matrix needs."""

    def _choose_scale(self, peak: float) -> None:
        if not math.isfinite(peak):
            raise InputError("training diverged; lower the learning rate")
        self.scale = self._one / max(peak, 1e-12)
        if self.matrix.role is Role.MASK:
            # The fabric rescales by shifts alone, so the mask's own scale takes up the rest.
            exact = 2**self._network.loop.drive_bits / math.tau / self.input_unit
            self.shift = min(max(math.floor(math.log2(self.scale / exact)), 0), 31)
            self.scale = min(self.scale, exact * 2**self.shift)

    def _whitened(self, matrix: Array) -> Array:
        if self._whitening is None:
            return matrix
        result, inputs = matrix.astype(np.float32), len(self._whitening)
        # Not by BLAS, whose idle threads would spin on the cores that the model needs.
        result[:inputs] = np.einsum("ik,kn->in", self._whitening, result[:inputs])
        return result
