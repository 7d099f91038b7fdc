"""The loop's states for series of any length, a few groups at a time.

Light cannot be paused, so a long series is cut into groups of steps. Each starts from rest, and
replays the steps before it to bring back the loop's state. The cuts are at fixed places, so a
step's states do not depend on which other steps are asked for. Before a sequence's first step the
input is at its mean, since a loop that is just lighting up is far from any state that was fitted.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import WIDE_BITS, largest
from lightloop.device.interface import Buffer, Device
from lightloop.device.streaming import Passage, noise_key, table_buffer, write_table
from lightloop.errors import InputError
from lightloop.reservoir.network import Role
from lightloop.series.sequences import Sequences
from lightloop.series.settings import SeriesSettings
from lightloop.training.optimiser import Parameter

#: Consecutive steps, and a row of features for each, which is valid until the next block.
Blocks = Iterator[tuple[slice, Array]]

_WORDS = 16  # operands that share a step's inputs, and as many for its bias
_STATES = 1 << 21  # in one list of operations


class Groups(NamedTuple):
    """The cuts of a series. Each group streams `start` to `stop`, and answers from `keep` on."""

    origin: Array  # the first step of its sequence
    start: Array
    keep: Array
    stop: Array

    @classmethod
    def of(cls, lengths: Array, size: int, replay: int) -> "Groups":
        counts = -(-lengths // size)
        ends = np.repeat(np.cumsum(lengths), counts)
        origin = ends - np.repeat(lengths, counts)
        place = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        keep = origin + place * size
        return cls(origin, keep - replay, keep, np.minimum(keep + size, ends))

    def within(self, span: slice) -> "Groups":
        keep, stop = (each.clip(span.start, span.stop) for each in (self.keep, self.stop))
        return self._replace(keep=keep, stop=stop)

    def steps(self, chosen: slice | Array, length: int) -> tuple[Array, Array]:
        """Return a row of step numbers for each chosen group, and a mask of those that count.

        Padding has the number -1.
        """
        origin, start, keep, stop = (column[chosen, None] for column in self)
        steps = start + np.arange(length)
        real = (origin <= steps) & (steps < stop)
        return np.where(real, steps, -1), real & (keep <= steps)


class Capture:
    """Streams series through the masks, with drives and states at the converters' full width.

    The matrix engine's operands are too narrow for such states, so readouts run on the host.
    """

    def __init__(
        self,
        settings: SeriesSettings,
        parameters: Mapping[str, Parameter],
        input_range: float,
        device: Device,
    ) -> None:
        self._settings, self._device = settings, device
        loop = settings.loop_at(WIDE_BITS)
        #: The feature that stands for a state of 1.
        self.unit = loop.state_unit
        bits, nodes = device.board.core.operand_bits, settings.nodes
        state_range = largest(bits) / settings.loop_at(bits).state_unit
        self._full_scales = [input_range, *[state_range * self.unit] * (settings.layers - 1)]
        self._masks = [
            _Mask(parameters[Role.MASK.of(n)].weights * (state_range if n else input_range), bits)
            for n in range(settings.layers)
        ]
        words = max(mask.words for mask in self._masks)
        self._room = max(_STATES // max(nodes, words), 2 * (settings.group + settings.replay))
        buffers = {
            "cosine": table_buffer(loop),
            **{f"mask{i}": Buffer((m.words, nodes), bits) for i, m in enumerate(self._masks)},
            "inputs": Buffer((self._room * words,), bits),
            "states": Buffer((self._room, nodes), WIDE_BITS),
            "drive": Buffer((self._room, nodes), WIDE_BITS),
        }
        needed = device.bytes_for(buffers)
        if needed > device.capacity:
            raise InputError(
                f"this reservoir needs {needed >> 20} MiB of device memory, and there are "
                f"{device.capacity >> 20} MiB; use fewer nodes, or a smaller group or replay"
            )
        self._arrays = arrays = device.allocate(buffers)
        for layer, mask in enumerate(self._masks):
            device.write(arrays[f"mask{layer}"], mask.operands(device))
        write_table(device, arrays["cosine"], loop)
        self._passage = Passage(loop, settings.phase, arrays["cosine"])

    def blocks(self, inputs: Sequences, span: slice, *, fitting: bool, first: int = 0) -> Blocks:
        """Yield every layer's states at the steps in `span`, for standardised inputs.

        `fitting`, and `first`, the number of the first group, key the modelled noise.
        """
        size, replay = self._settings.group, self._settings.replay
        groups = Groups.of(inputs.lengths, size, replay).within(span)
        [wanted] = np.nonzero(groups.keep < groups.stop)
        lengths = (groups.stop - groups.start)[wanted]
        for part in split(len(wanted), min(self._room // lengths.max(initial=1), 2**16 - 1)):
            chosen = wanted[part]
            steps, kept = groups.steps(chosen, lengths[part].max())
            signal, layers = inputs.at(steps.ravel()), []
            for layer in range(self._settings.layers):
                key = noise_key(self._settings.seed, fitting, layer)
                signal = self._layer(layer, signal, len(chosen), key + first + int(chosen[0]))
                layers.append(signal[kept.ravel()])
            states = layers[0] if len(layers) == 1 else np.hstack(layers)
            yield slice(int(groups.keep[chosen[0]]), int(groups.stop[chosen[-1]])), states

    def _layer(self, layer: int, signal: Array, groups: int, key: int) -> Array:
        device, arrays, mask = self._device, self._arrays, self._masks[layer]
        inputs = arrays["inputs"][: len(signal) * mask.words].reshape(-1, mask.words)
        drive, states = arrays["drive"][: len(signal)], arrays["states"][: len(signal)]
        device.write(inputs, mask.inputs(signal / np.float32(self._full_scales[layer]), device))
        masking = self._passage.mask(inputs, arrays[f"mask{layer}"], mask.shift, drive)
        device.run([masking, *self._passage.stream(drive, states, len(signal) // groups, key)])
        return device.read(states)[0]


class _Mask:
    """A mask that is more precise than its operands. `radians` is the drive at full scale.

    A value is sent as n operands, each rounded at another offset, whose sum has log2(n) more bits.
    So are the weights. The last input is the constant behind the bias.
    """

    def __init__(self, radians: Array, bits: int) -> None:
        self._one, channels = largest(bits), len(radians) - 1
        weights = radians * (2**WIDE_BITS / math.tau / self._one)
        # The fabric only shifts right, so a large weight needs enough words to hold it.
        least = np.ceil(np.abs(weights).max(axis=1) / self._one).astype(int)
        self._copies = np.maximum(least, [*[max(_WORDS // channels, 1)] * channels, _WORDS])
        self.words = int(self._copies.sum())
        weights = np.repeat(weights / self._copies[:, None], self._copies, axis=0)
        self.shift = min(max(math.floor(math.log2(self._one / (abs(weights).max() or 1))), 0), 31)
        self._weights = weights * 2**self.shift
        offsets = [(np.arange(n) + 0.5) / n - 0.5 for n in self._copies]
        self._offsets = np.concatenate(offsets).astype(np.float32)

    def operands(self, device: Device) -> Array:
        return device.quantise(self._weights + self._offsets[:, None], 1)

    def inputs(self, values: Array, device: Device) -> Array:
        """Quantise values whose full scale is 1, as several dithered operands each."""
        levels = np.full((len(values), len(self._copies)), self._one, np.float32)
        levels[:, :-1] *= values.clip(-1, 1)
        return device.quantise(np.repeat(levels, self._copies, axis=1) + self._offsets, 1)
