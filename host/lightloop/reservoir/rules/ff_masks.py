"""Forward-Forward for the deep reservoir's own masks, written against a `Device`.

Every step of an image carries a label as extra inputs. With G the mean square of a layer's states
x, and c the slope of its loss on the difference between a positive and a negative image's G,

    dM = sum over n of [x_below(n), 1]^T (c x(n) * g(n))

The next layer sees x scaled to a fixed G. The fabric scales rows by multiplying with a diagonal
matrix, and their sums of squares are the diagonal of x x^T, both in small blocks.
The readout trains alongside, on a third pass with the neutral label.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import SUM_BITS
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Multiply, Operation
from lightloop.errors import InputError
from lightloop.reservoir.network import Network
from lightloop.reservoir.trainer import Trainer
from lightloop.training.goodness import by_difference, label_codes, paired_labels
from lightloop.training.optimiser import Parameter

SHARPNESS = 30.0
PASSED_ON = math.sqrt(0.5)  # the root mean square of the states that go on: that of a cosine

_BLOCK = 16  # images; each costs that many products for every state


@dataclass(frozen=True)
class LocalNetwork(Network):
    """No error is fed back. The last `classes` of its inputs are the label's."""

    def feedbacks(self) -> dict[int, str]:
        return {}


class MaskTrainer(Trainer):
    """Takes inputs without a label, as `Trainer` does."""

    def __init__(
        self,
        network: Network,
        parameters: dict[str, Parameter],
        device: Device,
        batch: int,
        whitening: Array | None = None,
    ) -> None:
        states, most = network.steps * network.nodes, device.board.core.max_terms
        if states > most:
            raise InputError(
                f"the goodness of {states:,} states could overflow an accumulator, and the most "
                f"is {most:,}; use fewer nodes or steps"
            )
        if whitening is not None:
            inputs, whitening = whitening, np.eye(network.inputs, dtype=np.float32)
            whitening[: len(inputs), : len(inputs)] = inputs
        super().__init__(network, parameters, device, 2 * batch, whitening)
        self._goodness: dict[int, Array] = {}

    def scores(self, inputs: Array, first: int = 0) -> Array:
        return super().scores(self._labelled(inputs, None), first)

    def train(self, inputs: Array, labels: Array, step: int, rate: float, decay: float) -> Array:
        net = self.network
        twice = paired_labels(labels, net.classes, np.random.default_rng([net.seed, 4, step]))
        pairs, whole = self._labelled(inputs.repeat(2, axis=0), twice), math.lcm(2, net.group)
        if self.part < whole:
            raise InputError("the device holds no whole group of pairs; use a smaller group")
        for part in split(len(pairs), self.part // whole * whole):
            # The neutral pass has the step's own number, and with it its own modelled noise.
            images = part.stop - part.start
            self.device.write(self.arrays["inputs"][:images], pairs[part].reshape(images, -1))
            self._layers_of(images, -step, part.start)
            for layer in range(net.layers):
                slopes = by_difference(self._goodness[layer][None], SHARPNESS).slopes[0]
                self._set_diagonal(slopes / SHARPNESS, self._one)
                self.device.run(list(self._contrast(layer, images, -step, part.start)))
        return super().train(self._labelled(inputs, None), labels, step, rate, decay)

    def _labelled(self, inputs: Array, labels: Array | None) -> Array:
        codes = self.device.quantise(
            label_codes(labels, len(inputs), self.network.classes), self._one
        )
        return np.concatenate([inputs, codes[:, None].repeat(inputs.shape[1], axis=1)], axis=2)

    def _layers_of(self, images: int, step: int, first: int) -> list[Operation]:
        """The host has to see each layer's goodness before the next layer can start."""
        net, arrays = self.network, self.arrays
        scaling: list[Operation] = []
        for layer in range(net.layers):
            states, squares = self._signal(f"states{layer}", layer), arrays["squares"]
            sums = [
                Multiply(states[block], states[block].T, _square(squares, block))
                for block in split(images, _BLOCK)
            ]
            self.device.run([*scaling, *self._layer(layer, images, step, first), *sums])
            diagonal = self.device.read(squares)[0][_diagonal(images)]
            self._goodness[layer] = diagonal / (states.shape[1] * self._state_unit**2)
            if layer + 1 < net.layers:
                gains = PASSED_ON / np.sqrt(self._goodness[layer] + 1e-12)
                self._set_diagonal(gains, 2 ** (self._bits - 2))
                scaling = list(self._scaled(layer, images, f"scaled{layer}", self._bits - 2))
        return []

    def _contrast(self, layer: int, images: int, step: int, first: int) -> Iterator[Operation]:
        everything = slice(0, images)
        yield from self._pass(layer, "g0", everything, step, first)
        yield from self._scaled(layer, images, "delta", self._bits - 1, self._signal("g0", layer))
        delta = self._signal("delta", layer)[:images].reshape(-1, self.network.nodes)
        gradient = self.arrays[f"d_mask{layer}"]
        yield Multiply(
            self._below(layer, everything).T, delta, gradient, bias=True, accumulate=first > 0
        )

    def _set_diagonal(self, factors: Array, scale: float) -> None:
        blocks = np.zeros((len(factors), _BLOCK))
        blocks[_diagonal(len(factors))] = factors.clip(max=self._one / scale)
        self.device.write(
            self.arrays["diagonal"][: len(blocks)], self.device.quantise(blocks, scale)
        )

    def _scaled(
        self, layer: int, images: int, out: str, shift: int, gate: Array | None = None
    ) -> Iterator[Operation]:
        """Each image's states, times its entry of the diagonal."""
        states, result = self._signal(f"states{layer}", layer), self._signal(out, layer)
        for block in split(images, _BLOCK):
            factors, g = (
                _square(self.arrays["diagonal"], block),
                None if gate is None else gate[block],
            )
            yield Multiply(factors, states[block], result[block], shift, self._bits, gate=g)

    def _buffers(self, images: int) -> dict[str, Buffer]:
        buffers = super()._buffers(images)
        del buffers["g1"]
        return {
            "squares": Buffer((images, _BLOCK), SUM_BITS),
            "diagonal": Buffer((images, _BLOCK), self._bits),
            **buffers,
            **{f"scaled{n}": buffers[f"states{n}"] for n in range(self.network.layers - 1)},
        }

    def _below(self, layer: int, images: slice) -> Array:
        signal = self.arrays[f"scaled{layer - 1}" if layer else "inputs"]
        return signal[images].reshape(-1, self.network.fan_in(layer))

    def _gradient_unit(self, name: str) -> float:
        if not name.startswith("mask"):
            return super()._gradient_unit(name)
        states = self.network.steps_in(self._layers[name]) * self.network.nodes
        delta_unit = self._one * (self._state_unit / 2 ** (self._bits - 1)) ** 2
        return float(2 * SHARPNESS / (states * delta_unit * self._input_unit(name)))


def _square(blocks: Array, rows: slice) -> Array:
    return blocks[rows, : rows.stop - rows.start]


def _diagonal(images: int) -> tuple[Array, Array]:
    return np.arange(images), np.arange(images) % _BLOCK
