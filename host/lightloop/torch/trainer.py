"""The trainer as one layer among others: any error comes in, and a gradient goes on down."""

import math
from collections.abc import Mapping

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import SUM_BITS
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Multiply
from lightloop.reservoir.network import Network
from lightloop.reservoir.trainer import Trainer, matrices_of
from lightloop.training.optimiser import Parameter


class LayerTrainer:
    """Its weights are copies of the caller's, whose optimiser moves them.

    The inputs' gradient is the first layer's delta, sent back through that layer's mask.
    """

    def __init__(self, network: Network, device: Device, batch: int) -> None:
        no_moment = np.empty(0, np.float32)
        parameters = {
            each.name: Parameter(np.zeros(each.shape, np.float32), no_moment, no_moment)
            for each in matrices_of(network)
        }
        d_inputs = Buffer((network.steps, network.inputs), SUM_BITS)
        self._trainer = Trainer(network, parameters, device, batch, d_inputs=d_inputs)
        self.layers, self.batch = self._trainer.layers, batch
        #: Names the forward pass whose states and weights are all on the device.
        self.held: object = None

    def load(self, weights: Mapping[str, Array]) -> None:
        """Upload what has changed. Only the values tell: PyTorch counts no edit of `.data`."""
        for name, values in weights.items():
            copy = self.layers.weights[name].parameter.weights
            if not (np.array_equal(copy[0], values[0]) and np.array_equal(copy, values)):
                self.held = None
                try:
                    copy[...] = values
                    self.layers.weights[name].upload(float(max(copy.max(), -copy.min())))
                except BaseException:
                    copy[...] = np.nan  # equal to nothing, so that it is sent again
                    raise

    def outputs(self, inputs: Array, step: int, ticket: object) -> Array:
        self.held = None
        parts = split(len(inputs), self.layers.part)
        outputs = [self._trainer.forward(inputs[part], step, part.start) for part in parts]
        self.held = ticket if len(parts) == 1 else None
        return np.concatenate(outputs)

    def feed_back(
        self, inputs: Array, errors: Array, step: int, ticket: object, to_inputs: bool
    ) -> dict[str, Array]:
        """Each trained matrix's gradient, and with `to_inputs` that of "inputs".

        States that the device no longer holds are made again, by another forward pass.
        """
        peak = float(np.abs(errors).max())
        # A power of two, so that the errors round as they would in `train`.
        size = 2.0 ** math.ceil(math.log2(peak or 1))
        # A shift makes most of the room that their deltas need, and a smaller size the rest.
        room = max(self._delta_bound(errors / size), 2**self.layers.bits)
        self.layers.delta_shift = math.floor(math.log2(room))
        size *= room / 2**self.layers.delta_shift
        below = []
        for part in split(len(inputs), self.layers.part):
            if self.held is not ticket:
                self.held = None
                self._trainer.forward(inputs[part], step, part.start)
            back = [self._to_inputs(len(errors[part]))] if to_inputs else []
            self._trainer.backward(errors[part] / size, step, part.start, *back)
            if to_inputs:
                (sums,), mask = self.layers.device.read(back[0].out), self.layers.masks[0]
                unit = mask.gradient_unit * mask.input_unit / mask.scale
                below.append(np.multiply(sums, unit * size, dtype=errors.dtype))
        gradients = {
            each.matrix.name: np.multiply(sums, each.gradient_unit * size, dtype=errors.dtype)
            for each, sums in self._trainer.gradients()
        }
        return gradients | (
            {"inputs": np.concatenate(below).reshape(inputs.shape)} if to_inputs else {}
        )

    def _to_inputs(self, images: int) -> Multiply:
        layers, net = self.layers, self.layers.network
        # The first layer's turn is the last, so the delta is still its own.
        delta = layers.signal("delta", 0)[:images].reshape(-1, net.nodes)
        sums = layers.arrays["d_inputs"][:images].reshape(-1, net.inputs)
        return Multiply(delta, layers.masks[0].operands[:-1].T, sums)

    def _delta_bound(self, errors: Array) -> float:
        """The most that these errors can make of the feedback's operands.

        Either norm bounds it. Errors that are spread over many outputs need the second, or their
        deltas would round to nothing.
        """
        bound = float(np.abs(errors).sum(axis=1).max()) * self.layers.one
        if bound > 2**self.layers.bits and self._trainer.rule.feeds_back:
            longest = max(
                each.scale * np.linalg.norm(each.parameter.weights, axis=0).max()
                for each in self.layers.feedbacks.values()
            )
            bound = min(bound, float(np.linalg.norm(errors, axis=1).max() * longest))
        return bound
