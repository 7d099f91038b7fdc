"""A network's layers on a device: their buffers, their scales, and the operations on them.

With x_0 the input, each layer l computes, for every step n of an image,

    u_l(n) = [x_{l-1}(n), 1] M_l                      masking
    x_l[j] = f(gain x_l[j - delay] + u_l[j] + phase)  the loop, with j = n nodes + node

and the scores are W times all states of the last layer, or of every one. Learning rules are put
together from these operations. Every scale is fixed before a batch starts, so the result does not
depend on how it is split.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import STATE_UNIT, SUM_BITS, largest
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Multiply, Operation
from lightloop.device.streaming import Passage, noise_key, table_buffer, write_table
from lightloop.errors import InputError
from lightloop.reservoir.network import Matrix, Network, Role
from lightloop.reservoir.weights import Weights
from lightloop.training.optimiser import Parameter

Operations = Iterator[Operation]


class Part(NamedTuple):
    """The images of a batch that are on the device at once. `step` and `first` key the noise."""

    images: int
    step: int
    first: int  # the number of its first image; gradients start afresh at 0, and add up after


class Layout(NamedTuple):
    """What a learning rule keeps on a device, beside each layer's drives and states."""

    matrices: list[Matrix]
    signals: dict[str, int]  # each is as large as the states of the layer that it names
    exchanged: dict[str, Buffer]  # with the host, for one image


class Layers:
    """A network's layers on a device, with buffers for batches of up to `batch` images.

    `part` of those images fit the device's memory at once.
    """

    def __init__(
        self,
        network: Network,
        layout: Layout,
        parameters: Mapping[str, Parameter],
        device: Device,
        batch: int,
        whitening: Array | None,
    ) -> None:
        self.network, self.device, self._layout, core = network, device, layout, device.board.core
        if batch * network.steps > core.max_terms:
            most = longest_batch(network, device)
            remedy = f"a batch of at most {most}" if most else "fewer steps or a smaller group"
            raise InputError(
                f"a batch of {batch} images of {network.steps} steps could overflow an "
                f"accumulator; use {remedy}"
            )
        self.bits, self.one = core.operand_bits, largest(core.operand_bits)
        #: By default, a full error on two classes just fits through the largest feedback weights.
        self.delta_shift = self.bits
        # A readout too long for one accumulator is summed in spans, which the host adds.
        self._spans = [
            (each.layer, span)
            for each in network.readouts()
            for span in split(each.shape[1] * each.repeats, core.max_terms)
        ]
        self.part = self._largest_part(batch)
        self.arrays = arrays = device.allocate(self._buffers(self.part))
        self.weights = {
            each.name: Weights(each, parameters[each.name], network, device, arrays, whitening)
            for each in layout.matrices
        }
        self.masks, self.readouts = self._by_layer(Role.MASK), self._by_layer(Role.READOUT)
        #: A layer that has no feedback matrix gets its error through its readout.
        self.feedbacks = self.readouts | self._by_layer(Role.FEEDBACK)
        write_table(device, arrays["cosine"], network.loop)
        if network.g_table:
            write_table(device, arrays["table"], network.loop, np.array(network.g_table))

    def load(self, inputs: Array) -> None:
        """Send the first layer's operands, which have the shape (images, steps, inputs)."""
        self.device.write(self.arrays["inputs"][: len(inputs)], inputs.reshape(len(inputs), -1))

    def forward(self, layer: int, part: Part, source: str = "states") -> Operations:
        """Mask the signal `source` of the layer below, and stream it for this layer's states."""
        mask, drive = self.masks[layer], self.arrays[f"drive{layer}"]
        for images in self._slices(part.images):
            below = self._below(layer, images, source)
            yield self._passage(layer).mask(below, mask.operands, mask.shift, drive[images])
            yield from self._stream(layer, f"states{layer}", images, part, for_g=False)

    def scores(self, part: Part, earlier: Iterable[Operation] = ()) -> Array:
        """Run the `earlier` operations and then the readouts, all in one list."""
        scores, readouts = self.arrays["scores"], self.readouts
        products = [
            Multiply(self.states(n)[some, span], readouts[n].operands[:, span].T, scores[i, some])
            for some in self._slices(part.images)
            for i, (n, span) in enumerate(self._spans)
        ]
        self.device.run([*earlier, *products])
        units = [readouts[n].scale * readouts[n].input_unit for n, _ in self._spans]
        sums = self.device.read(scores)[0][:, : part.images]
        return np.asarray((sums / np.reshape(units, (-1, 1, 1))).sum(axis=0))

    def g(self, layer: int, out: str, part: Part) -> Operations:
        """Fill the signal `out` with g: estimated, or from a second pass at another phase."""
        return self._stream(layer, out, slice(0, part.images), part, for_g=True)

    def readout_gradients(self, part: Part) -> Operations:
        """Multiply errors by states, for the gradients of readouts and learned feedback."""
        errors = self.arrays["errors"][: part.images]
        for each in self.weights.values():
            if each.matrix.learns and each.matrix.role is not Role.MASK:
                each.gradient_unit = 1 / (self.one * each.input_unit)
                states = self.states(each.matrix.layer)[: part.images]
                yield Multiply(errors.T, states, each.sums, accumulate=part.first > 0)

    def feed_back(self, layer: int, part: Part, gate: str | None) -> Operations:
        """Project the errors into the signal "delta", times `gate`, and add the mask's gradient."""
        feedback, delta = self.feedbacks[layer], self.signal("delta", layer)[: part.images]
        errors, shift = self.arrays["errors"][: part.images], self.delta_shift
        g = self.signal(gate, layer)[: part.images] if gate else None
        yield Multiply(errors, feedback.operands, delta, shift, self.bits, gate=g)
        scale = feedback.scale * math.sqrt(feedback.matrix.repeats) * (STATE_UNIT if gate else 1)
        yield self.mask_gradient(layer, part, 2**shift / (self.one * scale))

    def mask_gradient(
        self, layer: int, part: Part, unit: float, source: str = "states"
    ) -> Multiply:
        """Multiply the mask's inputs by the signal "delta", for the mask's gradient.

        An operand of 1 in "delta" stands for `unit`.
        """
        mask, below = self.masks[layer], self._below(layer, slice(0, part.images), source)
        mask.gradient_unit = unit / mask.input_unit
        delta = self.signal("delta", layer)[: part.images].reshape(-1, self.network.nodes)
        return Multiply(below.T, delta, mask.sums, bias=True, accumulate=part.first > 0)

    def signal(self, name: str, layer: int) -> Array:
        """View as much of a buffer as this layer needs, with a row for each image."""
        size = self.arrays[f"states{layer}"].size
        return self.arrays[name].reshape(-1)[:size].reshape(self.part, -1)

    def states(self, layer: int) -> Array:
        return self.signal(f"states{layer}", layer)

    def _stream(self, layer: int, out: str, images: slice, part: Part, for_g: bool) -> Operations:
        net, passage = self.network, self._passage(layer, for_g)
        drive, states, result = (
            self.signal(name, layer)[images].reshape(-1, net.steps_in(layer), net.nodes)
            for name in (f"drive{layer}", f"states{layer}", out)
        )
        if for_g and net.g == "estimated":
            table = self.arrays.get("table", passage.cosine)
            return passage.estimate(drive, states, result, net.group, table)
        key, first = noise_key(net.seed, part.step, layer, for_g), part.first + images.start
        return passage.stream(drive, result, net.group, key + first // net.group)

    def _passage(self, layer: int, for_g: bool = False) -> Passage:
        loop, phase = self.network.optics_of(layer)
        return Passage(loop, phase + for_g * self.network.g_turn, self.arrays["cosine"], layer)

    def _below(self, layer: int, images: slice, source: str) -> Array:
        """Return the inputs of a layer's mask, with a row for each of its steps."""
        signal = self.arrays[f"{source}{layer - 1}" if layer else "inputs"]
        return signal[images].reshape(-1, self.network.fan_in(layer))

    def _slices(self, images: int) -> list[slice]:
        """Cut the images up, so that one slice is being masked while another is in the loop."""
        group = self.network.group
        return split(images, math.ceil(images / self.device.slices / group) * group)

    def _by_layer(self, role: Role) -> dict[int, Weights]:
        return {w.matrix.layer: w for w in self.weights.values() if w.matrix.role is role}

    def _buffers(self, images: int) -> dict[str, Buffer]:
        net, bits, (matrices, signals, exchanged) = self.network, self.bits, self._layout
        shapes = {each: (each.shape[0], each.shape[1] * each.repeats) for each in matrices}
        # What the host touches comes first, so that cache maintenance covers little else.
        buffers = {
            **{name: Buffer((images, *b.shape), b.bits) for name, b in exchanged.items()},
            **dict.fromkeys(["cosine", "table"][: 1 + bool(net.g_table)], table_buffer(net.loop)),
            **{each.name: Buffer(shape, bits) for each, shape in shapes.items()},
            "inputs": Buffer((images, net.steps * net.fan_in(0)), bits),
            "errors": Buffer((images, net.classes), bits),
            "scores": Buffer((len(self._spans), images, net.classes), SUM_BITS),
            **{f"d_{m.name}": Buffer(shape, SUM_BITS) for m, shape in shapes.items() if m.learns},
        }
        for layer in range(net.layers):
            signal = (images, net.steps_in(layer), net.nodes)
            buffers[f"drive{layer}"] = Buffer(signal, net.loop.drive_bits)
            buffers[f"states{layer}"] = Buffer(signal, bits)
        return buffers | {name: buffers[f"states{layer}"] for name, layer in signals.items()}

    def _largest_part(self, batch: int) -> int:
        """Find the most images, in whole groups, that fit the device's memory at once."""
        fixed, with_one = (self.device.bytes_for(self._buffers(images)) for images in (0, 1))
        room, group = (self.device.capacity - fixed) // (with_one - fixed), self.network.group
        if room < min(batch, group):
            needed = fixed + min(batch, group) * (with_one - fixed)
            raise InputError(
                f"this network needs {needed >> 20} MiB of device memory, and there are "
                f"{self.device.capacity >> 20} MiB; use fewer nodes or layers, or a smaller group"
            )
        return batch if batch <= room else room // group * group


def longest_batch(network: Network, device: Device) -> int:
    """Find the most images, in whole groups, whose gradients one accumulator can sum."""
    return device.board.core.max_terms // network.steps // network.group * network.group
