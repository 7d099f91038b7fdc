"""Backpropagation through time in the nominal, noiseless loop. It only judges aDFA."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import largest
from lightloop.reservoir.network import Network
from lightloop.training.losses import output_errors, softmax


def mask_gradients(
    network: Network,
    weights: Mapping[str, Array],
    operands: Array,
    labels: Array,
    whitening: Array | None = None,
) -> dict[str, Array]:
    """Return the exact gradient of the summed cross-entropy in each mask.

    The operands and the whitening are those that a `Trainer` takes.
    """
    inputs = operands * np.float32(network.input_range / largest(network.loop.state_bits))
    inputs = inputs if whitening is None else inputs @ whitening
    totals = {mask.name: np.zeros_like(weights[mask.name]) for mask in network.masks()}
    for group in split(len(inputs), network.group):
        for name, gradient in _backpropagate(network, weights, inputs[group], labels[group]):
            totals[name] += gradient
    return totals


def _backpropagate(
    net: Network, weights: Mapping[str, Array], inputs: Array, labels: Array
) -> Iterator[tuple[str, Array]]:
    """Yield each mask's name and its gradient, for one group of images."""
    images, signal = len(inputs), inputs
    belows, slopes, readouts, scores = [], [], {}, np.zeros((len(inputs), net.classes))
    masks, read = [mask.name for mask in net.masks()], {each.layer: each for each in net.readouts()}
    for layer in range(net.layers):
        # The constant behind a bias is the largest operand.
        one = largest(net.loop.state_bits) / net.loop.state_unit if layer else net.input_range
        below = np.pad(signal.reshape(-1, net.fan_in(layer)), [(0, 0), (0, 1)], constant_values=one)
        signal, slope = _circulate(net, layer, (below @ weights[masks[layer]]).ravel())
        belows.append(below)
        slopes.append(slope)
        if layer in read:
            name, repeats = read[layer].name, read[layer].repeats
            shared = weights[name].reshape(-1, 1, net.nodes) / math.sqrt(repeats)
            readouts[layer] = shared.repeat(repeats, axis=1).reshape(net.classes, -1)
            scores += signal.reshape(images, -1) @ readouts[layer].T
    errors = output_errors(softmax(scores), labels).astype(signal.dtype)
    by_state = np.zeros_like(signal)
    for layer in reversed(range(net.layers)):
        if layer in readouts:
            by_state += (errors @ readouts[layer]).ravel()
        by_drive = _circulate_back(net, layer, by_state, slopes[layer]).reshape(-1, net.nodes)
        yield masks[layer], belows[layer].T @ by_drive
        by_state = (by_drive @ weights[masks[layer]][:-1].T).ravel()


def _circulate(net: Network, layer: int, drive: Array) -> tuple[Array, Array]:
    """Run a group through the loop. Returns its states, and the cosine's slope at each."""
    loop, phase = net.optics_of(layer)
    phases, states = drive + phase, np.zeros(loop.delay + len(drive), drive.dtype)
    for trip in split(len(drive), loop.delay):
        phases[trip] += loop.gain * states[trip]
        states[loop.delay :][trip] = np.cos(phases[trip])
    return states[loop.delay :], -np.sin(phases)


def _circulate_back(net: Network, layer: int, by_state: Array, slope: Array) -> Array:
    """Backpropagate through the loop, from the gradient in the states to that in the drives."""
    loop, _ = net.optics_of(layer)
    by_drive = np.zeros(len(slope) + loop.delay, slope.dtype)
    for trip in reversed(split(len(slope), loop.delay)):
        by_drive[trip] = slope[trip] * (by_state[trip] + loop.gain * by_drive[loop.delay :][trip])
    return by_drive[: len(slope)]
