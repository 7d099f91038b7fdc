"""Takes a network through batches on a device, by whichever rule it names."""

from collections.abc import Iterator, Mapping

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Operation
from lightloop.errors import InputError
from lightloop.reservoir.layers import Layers, Part
from lightloop.reservoir.network import Matrix, Network, Role
from lightloop.reservoir.rules import RULES
from lightloop.reservoir.weights import Weights
from lightloop.training.losses import output_errors, softmax
from lightloop.training.optimiser import Coefficients, Parameter, update

_MOST_ORTHOGONAL = 1024  # rows and columns; the cost grows as the cube


def matrices_of(network: Network) -> list[Matrix]:
    return RULES[network.rule].layout(network).matrices


def initial_parameters(network: Network, orthogonal: bool = False) -> dict[str, Parameter]:
    """`orthogonal` masks pass every direction of their inputs alike, as random ones do not."""
    random, parameters = np.random.default_rng(network.seed), {}
    for matrix in matrices_of(network):
        weights = matrix.initial(random)
        if orthogonal and matrix.role is Role.MASK and min(weights.shape) <= _MOST_ORTHOGONAL:
            left, gains, right = np.linalg.svd(weights[:-1].astype(float), full_matrices=False)
            weights[:-1] = left @ right * np.sqrt(np.square(gains).mean())
        parameters[matrix.name] = Parameter.starting_at(weights)
    return parameters


class Trainer:
    """Scores and trains batches of up to `batch` images on a device.

    Their operands have the shape (images, steps, inputs).

    `whitening` is as in `Weights`. `exchanged` adds a caller's own buffers to the rule's `Layout`.
    """

    def __init__(
        self,
        network: Network,
        parameters: Mapping[str, Parameter],
        device: Device,
        batch: int,
        whitening: Array | None = None,
        **exchanged: Buffer,
    ) -> None:
        self.network, self.parameters, self.device = network, parameters, device
        self.rule = rule = RULES[network.rule]
        layout = rule.layout(network)
        if {m.name: m.shape for m in layout.matrices} != {
            n: p.weights.shape for n, p in parameters.items()
        }:
            raise InputError("these settings do not fit the saved weights; use the run's own")
        layout.exchanged.update(exchanged)
        self.layers = Layers(network, layout, parameters, device, rule.copies * batch, whitening)
        self.part = self.layers.part
        self.trained = [each for each in self.layers.weights.values() if each.matrix.learns]

    def scores(self, inputs: Array, first: int = 0) -> Array:
        """Return class scores. `first`, a multiple of the group, is the first image's number."""
        group = self.network.group
        parts = split(len(inputs), self.part // group * group or self.part)
        return np.concatenate([self.forward(inputs[p], 0, first + p.start) for p in parts])

    def train(self, inputs: Array, labels: Array, step: int, rate: float, decay: float) -> Array:
        """Take update number `step`, counted from 1. Returns the class probabilities before it."""
        self.rule.learn_from_labels(self.layers, inputs, labels, step)
        probabilities = []
        for part in split(len(inputs), self.part):
            probabilities.append(softmax(self.forward(inputs[part], step, part.start)))
            self.backward(output_errors(probabilities[-1], labels[part]), step, part.start)
        self.descend(len(inputs), step, rate, decay)
        return np.concatenate(probabilities)

    def forward(self, inputs: Array, step: int, first: int) -> Array:
        """Stream at most `part` images, for their scores. `step` and `first` are as in `Part`."""
        return self.rule.scores(self.layers, inputs, Part(len(inputs), step, first))

    def backward(self, errors: Array, step: int, first: int, *then: Operation) -> None:
        """Add the gradients for the images that last went `forward`, and `then` run more.

        Each error is within +-1, and the sizes in a row add up to at most 2.
        """
        layers, part = self.layers, Part(len(errors), step, first)
        operands = self.device.quantise(errors, layers.one)
        self.device.write(layers.arrays["errors"][: len(errors)], operands)
        self.device.run([*self.rule.backward(layers, part), *then])

    def gradients(self) -> Iterator[tuple[Weights, Array]]:
        """Read back each trained matrix's gradient, which is in its `gradient_unit`."""
        sums = self.device.read(*(each.sums for each in self.trained))
        return ((w, w.gradient(found)) for w, found in zip(self.trained, sums, strict=True))

    def descend(self, images: float, step: int, rate: float, decay: float) -> None:
        """Take an AdamW step along the gradients, divided by `images`."""
        for each, gradient in self.gradients():
            share = self.network.deep_rate if each.matrix.layer else self.network.first_rate
            own_rate = rate * share if each.matrix.role is Role.MASK else rate
            coefficients = Coefficients.at(step, own_rate, decay, each.gradient_unit / images)
            each.upload(update(each.parameter, gradient, coefficients))
