"""Backpropagation through time in the calibrated model of the loop, at the measured states."""

import math
from collections.abc import Iterator

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.reservoir import views
from lightloop.reservoir.layers import Layers, Part
from lightloop.reservoir.network import Sides


def add_true_gradients(layers: Layers, errors: Array, part: Part, totals: dict[int, Array]) -> None:
    """Add each mask's gradient to `totals`, for the images that last went forward.

    `errors` is the loss's gradient in the scores. Each total is laid out as the mask's sums are,
    in the unit 1 / `input_unit`.
    """
    for layer, sums in _backpropagate(layers, errors.astype(np.float32), part):
        totals[layer] = totals[layer] + sums if part.first else sums


def _backpropagate(layers: Layers, errors: Array, part: Part) -> Iterator[tuple[int, Array]]:
    net, images = layers.network, slice(0, part.images)
    scoring = {each.layer for each in net.readouts()}
    by_state = np.zeros((part.images, net.states_in(net.layers - 1)), np.float32)
    for layer in reversed(range(net.layers)):
        mask, signals = (
            layers.masks[layer],
            (layers.signal(f"drive{layer}", layer), layers.states(layer)),
        )
        drive, states, below, operands = (
            each.astype(np.float32)
            for each in layers.device.read(
                *(signal[images] for signal in signals), layers.below(layer, images), mask.operands
            )
        )
        if layer in scoring:
            readout, pool = layers.readouts[layer], net.pool_of(layer)
            weights = layers.device.read(readout.operands)[0] / np.float32(
                readout.scale * readout.divisor
            )
            by_state += _spread(layers.as_map(errors @ weights, layer, pool), pool)
        by_drive = _circulate_back(layers, layer, drive, states, by_state).reshape(len(below), -1)
        sums = below.T @ by_drive
        if len(sums) < len(operands):
            sums = np.vstack([sums, layers.one * by_drive.sum(axis=0)])
        yield layer, sums
        if layer:
            by_input = by_drive @ (
                operands[: net.fan_in(layer)].T / np.float32(mask.scale * mask.divisor)
            )
            by_input = by_input.reshape(part.images, *net.grid_of(layer), -1)
            by_state = _spread(_overlap_add(by_input, net.window_sides), net.shrink_below(layer))


def _circulate_back(
    layers: Layers, layer: int, drive: Array, states: Array, by_state: Array
) -> Array:
    """Backpropagate through the loop, from the gradient in the states to that in the drives."""
    (loop, phase), group = layers.network.optics_of(layer), layers.network.group
    # Images of zeros make the last group whole, and send nothing back.
    drive, states, by_drive = (
        np.pad(each, ((0, -len(each) % group), (0, 0))).reshape(-1, group * each.shape[1])
        for each in (drive, states, by_state)
    )
    phases = drive * np.float32(math.tau / 2**loop.drive_bits) + np.float32(phase)
    phases[:, loop.delay :] += np.float32(loop.gain / loop.state_unit) * states[:, : -loop.delay]
    slopes = -np.sin(phases)
    for trip in reversed(split(drive.shape[1], loop.delay)):
        later = by_drive[:, trip.start + loop.delay : trip.stop + loop.delay]
        by_drive[:, trip][:, : later.shape[1]] += np.float32(loop.gain) * later
        by_drive[:, trip] *= slopes[:, trip]
    return by_drive.reshape(-1, by_state.shape[1])[: len(by_state)]


def _overlap_add(by_window: Array, window: Sides) -> Array:
    """The transpose of taking windows: add each one's values to the steps that it came from."""
    images, rows, columns, _ = by_window.shape
    by_window = by_window.reshape(images, rows, columns, *window, -1)
    sides = rows + window[0] - 1, columns + window[1] - 1
    padded = np.zeros((images, *sides, by_window.shape[-1]), np.float32)
    for down, across in np.ndindex(window):
        padded[:, down : down + rows, across : across + columns] += by_window[:, :, :, down, across]
    return views.interior(padded, window)


def _spread(small: Array, sides: Sides) -> Array:
    """The transpose of summing blocks, with a row for each image."""
    return np.array(views.repeated(small, sides), order="C").reshape(len(small), -1)
