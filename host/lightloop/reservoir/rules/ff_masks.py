"""Forward-Forward for the deep reservoir's own masks.

Every step of an image carries a label as extra inputs. With G the mean square of a layer's states
x, and c the slope of its loss on the difference between a positive and a negative image's G,

    dM = sum over n of [x_below(n), 1]^T (c x(n) * g(n))

The next layer sees x scaled to a fixed G. The fabric scales rows by multiplying with a diagonal
matrix, and their sums of squares are the diagonal of x x^T, both in small blocks.
The readout trains alongside, on a third pass with the neutral label.
"""

import math

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.boards import Core
from lightloop.contract.formats import STATE_UNIT, SUM_BITS
from lightloop.device.interface import Buffer
from lightloop.device.operations import Multiply, Operation
from lightloop.errors import InputError
from lightloop.reservoir.layers import Layers, Operations, Part
from lightloop.reservoir.memory import Layout
from lightloop.reservoir.network import Network
from lightloop.reservoir.rules.rule import Rule
from lightloop.training.goodness import by_difference, label_codes, paired_labels

SHARPNESS = 30.0
PASSED_ON = math.sqrt(0.5)  # the root mean square of the states that go on: that of a cosine

_BLOCK = 16  # images; each costs that many products for every state


class ForwardMasks(Rule):
    uses_g = needs_labels = labels_steps = True
    copies = 2  # a positive one and a negative one
    patch_phase = math.pi / 2  # goodness must grow with the drive

    def layout(self, network: Network) -> Layout:
        most = Core(operand_bits=network.loop.state_bits).max_terms
        if (states := max(map(network.states_in, range(network.layers)))) > most:
            raise InputError(
                f"the goodness of {states:,} states could overflow an accumulator, and the most "
                f"is {most:,}; use fewer nodes or steps"
            )
        signals = ["g0", "delta", *(f"scaled{n}" for n in range(network.layers - 1))]
        widths = {"squares": SUM_BITS, "diagonal": network.loop.state_bits}
        exchanged = {name: Buffer((_BLOCK,), bits) for name, bits in widths.items()}
        return Layout([*network.masks(), *network.readouts()], signals, exchanged)

    def scores(self, layers: Layers, inputs: Array, part: Part) -> Array:
        _forward(layers, inputs, None, part)
        return layers.scores(part)

    def learn_from_labels(self, layers: Layers, inputs: Array, labels: Array, step: int) -> None:
        net, whole = layers.network, math.lcm(2, layers.network.group)
        if layers.part < whole:
            raise InputError("the device holds no whole group of pairs; use a smaller group")
        pairs = inputs.repeat(2, axis=0)
        twice = paired_labels(labels, net.classes, np.random.default_rng([net.seed, 4, step]))
        for some in split(len(pairs), layers.part // whole * whole):
            # The neutral pass has the step's own number, and with it its own modelled noise.
            part = Part(some.stop - some.start, -step, some.start)
            for layer, goodness in enumerate(_forward(layers, pairs[some], twice[some], part)):
                slopes = by_difference(goodness[None], SHARPNESS).slopes[0]
                _set_diagonal(layers, slopes / SHARPNESS, layers.one)
                layers.device.run(list(_contrast(layers, layer, part)))


def _forward(layers: Layers, inputs: Array, labels: Array | None, part: Part) -> list[Array]:
    """Stream the labelled inputs. Returns each layer's goodness, which the next layer waits for."""
    net, device, squares = layers.network, layers.device, layers.arrays["squares"]
    codes = device.quantise(label_codes(labels, len(inputs), net.classes), layers.one)
    layers.load(np.concatenate([inputs, codes[:, None].repeat(net.steps, axis=1)], axis=2))
    goodness, scaling = [], list[Operation]()
    for layer in range(net.layers):
        states = layers.states(layer)
        sums = [
            Multiply(states[block], states[block].T, _square(squares, block))
            for block in split(part.images, _BLOCK)
        ]
        device.run([*scaling, *layers.forward(layer, part, "scaled"), *sums])
        diagonal = device.read(squares)[0][_diagonal(part.images)]
        goodness.append(diagonal / (states.shape[1] * net.loop.state_unit**2))
        if layer + 1 < net.layers:
            _set_diagonal(layers, PASSED_ON / np.sqrt(goodness[-1] + 1e-12), 2 ** (layers.bits - 2))
            scaling = list(_scaled(layers, layer, part, f"scaled{layer}", layers.bits - 2))
    return goodness


def _contrast(layers: Layers, layer: int, part: Part) -> Operations:
    """Add this layer's mask gradient dM, for the loss's slopes that are on the diagonal."""
    yield from layers.g(layer, "g0", part)
    yield from _scaled(layers, layer, part, "delta", layers.bits - 1, layers.signal("g0", layer))
    unit = 2 * SHARPNESS / (layers.network.states_in(layer) * layers.one * STATE_UNIT**2)
    yield layers.mask_gradient(layer, part, unit, "scaled")


def _set_diagonal(layers: Layers, factors: Array, scale: float) -> None:
    blocks, device = np.zeros((len(factors), _BLOCK)), layers.device
    blocks[_diagonal(len(factors))] = factors.clip(max=layers.one / scale)
    device.write(layers.arrays["diagonal"][: len(blocks)], device.quantise(blocks, scale))


def _scaled(
    layers: Layers, layer: int, part: Part, out: str, shift: int, gate: Array | None = None
) -> Operations:
    """Multiply each image's states by its entry of the diagonal, into the signal `out`."""
    states, result = layers.states(layer), layers.signal(out, layer)
    for block in split(part.images, _BLOCK):
        factors = _square(layers.arrays["diagonal"], block)
        g = None if gate is None else gate[block]
        yield Multiply(factors, states[block], result[block], shift, layers.bits, gate=g)


def _square(blocks: Array, rows: slice) -> Array:
    return blocks[rows, : rows.stop - rows.start]


def _diagonal(images: int) -> tuple[Array, Array]:
    return np.arange(images), np.arange(images) % _BLOCK
