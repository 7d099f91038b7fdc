"""The aDFA trainer as one layer among others: any error comes in, and a gradient goes on down."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import SUM_BITS
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Multiply, Operation
from lightloop.errors import InputError
from lightloop.reservoir.network import Network
from lightloop.reservoir.trainer import Trainer
from lightloop.training.optimiser import Parameter


class LayerTrainer(Trainer):
    """Its weights are copies of the caller's, whose optimiser moves them.

    The inputs' gradient is the first layer's delta, sent back through that layer's mask.
    """

    def __init__(self, network: Network, device: Device, batch: int) -> None:
        no_moment = np.empty(0, np.float32)
        parameters = {
            name: Parameter(np.zeros(shape, np.float32), no_moment, no_moment)
            for name, shape in network.shapes().items()
        }
        super().__init__(network, parameters, device, batch)
        self.batch, self._shift, self._to_inputs = batch, self._bits, False
        #: Names the forward pass whose states and weights are all on the device.
        self.held: object = None

    def load(self, weights: Mapping[str, Array]) -> None:
        """Upload what has changed. Only the values tell: PyTorch counts no edit of `.data`."""
        for name, values in weights.items():
            copy = self.parameters[name].weights
            if not (np.array_equal(copy[0], values[0]) and np.array_equal(copy, values)):
                self.held = None
                try:
                    copy[...] = values
                    self._upload(name, float(max(copy.max(), -copy.min())))
                except BaseException:
                    copy[...] = np.nan  # equal to nothing, so that it is sent again
                    raise

    def outputs(self, inputs: Array, step: int, ticket: object) -> Array:
        self.held = None
        parts = split(len(inputs), self.part)
        outputs = [self.forward(inputs[part], step, part.start) for part in parts]
        self.held = ticket if len(parts) == 1 else None
        return np.concatenate(outputs)

    def feed_back(
        self, inputs: Array, errors: Array, step: int, ticket: object, to_inputs: bool
    ) -> dict[str, Array]:
        """Each trained matrix's gradient, and with `to_inputs` that of "inputs".

        States that the device no longer holds are made again, by another forward pass.
        """
        peak = float(np.abs(errors).max())
        if not math.isfinite(peak):
            raise InputError(
                "the gradient that reached the reservoir holds NaN or infinity; "
                "check the loss, or lower the learning rate"
            )
        # A power of two, so that the errors round as they would in `train`.
        size = 2.0 ** math.ceil(math.log2(peak or 1))
        # A shift makes most of the room that their deltas need, and a smaller size the rest.
        room = max(self._delta_bound(errors / size), 2**self._bits)
        self._shift, self._to_inputs = math.floor(math.log2(room)), to_inputs
        size *= room / 2**self._shift
        below = []
        for part in split(len(inputs), self.part):
            if self.held is not ticket:
                self.held = None
                self.forward(inputs[part], step, part.start)
            self.backward(errors[part] / size, step, part.start)
            if to_inputs:
                (sums,) = self.device.read(self.arrays["d_inputs"][: part.stop - part.start])
                below.append(np.multiply(sums, self._inputs_unit * size, dtype=errors.dtype))
        shapes = self.network.shapes()
        gradients = {
            name: np.multiply(sums, unit * size, dtype=errors.dtype).reshape(shapes[name])
            for name, sums, unit in self.gradients()
        }
        return gradients | ({"inputs": np.concatenate(below)} if to_inputs else {})

    def _delta_bound(self, errors: Array) -> float:
        """The most that these errors can make of the feedback's operands.

        Either norm bounds it. Errors that are spread over many outputs need the second, or their
        deltas would round to nothing.
        """
        bound = float(np.abs(errors).sum(axis=1).max()) * self._one
        if bound > 2**self._bits and self._feedbacks:
            longest = max(
                self._scales[name] * np.linalg.norm(self.parameters[name].weights, axis=0).max()
                for name in self._feedbacks.values()
            )
            bound = min(bound, float(np.linalg.norm(errors, axis=1).max() * longest))
        return bound

    @property
    def _delta_shift(self) -> int:
        return self._shift

    @property
    def _inputs_unit(self) -> float:
        return self._gradient_unit("mask0") * self._input_unit("mask0") / self._scales["mask0"]

    def _buffers(self, images: int) -> dict[str, Buffer]:
        shape = (images, self.network.steps, self.network.inputs)
        return {"d_inputs": Buffer(shape, SUM_BITS), **super()._buffers(images)}

    def _backward(self, images: int, step: int, first: int) -> Iterator[Operation]:
        yield from super()._backward(images, step, first)
        if self._to_inputs:
            net, arrays = self.network, self.arrays
            # The first layer's turn is the last, so the delta is still its own.
            delta = self._signal("delta", 0)[:images].reshape(-1, net.nodes)
            sums = arrays["d_inputs"][:images].reshape(-1, net.inputs)
            yield Multiply(delta, arrays["mask0"][:-1].T, sums)
