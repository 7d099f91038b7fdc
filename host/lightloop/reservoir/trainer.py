"""Augmented direct feedback alignment for a deep delay reservoir, written against a `Device`.

With x_0 the input, each layer l computes, for every step n of an image,

    u_l(n) = [x_{l-1}(n), 1] M_l                      masking
    x_l[j] = f(gain x_l[j - delay] + u_l[j] + phase)  the loop, with j = n nodes + node

and the scores are W times all states of the last layer, or of every one. The output error e
reaches each layer directly, through a feedback matrix B_l, and g stands in for the unknown
derivative of f:

    dM_l = sum over n of [x_{l-1}(n), 1]^T ((e B_l)(n) * g_l(n))

Every scale is fixed before a batch starts, so the result does not depend on how it is split.
"""

import math
import zlib
from collections.abc import Iterator

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.contract.formats import STATE_UNIT, SUM_BITS, TABLE_BITS, largest
from lightloop.device.interface import Buffer, Device
from lightloop.device.operations import Estimate, Multiply, Operation, Stream
from lightloop.errors import InputError
from lightloop.reservoir.network import Network
from lightloop.training.losses import softmax
from lightloop.training.optimiser import Coefficients, Parameter

#: The modulator's response over one turn, for the fabric's table.
COSINE = np.cos(np.arange(1 << TABLE_BITS) * math.tau / (1 << TABLE_BITS))


class Trainer:
    """A network laid out on a device, for batches of up to `batch` images.

    Inputs have the shape (images, steps, inputs) and come from `Device.quantise`. `whitening` is
    a symmetric matrix for each step's inputs. It is folded into the first mask, so the device
    does no more work for it.
    """

    def __init__(
        self,
        network: Network,
        parameters: dict[str, Parameter],
        device: Device,
        batch: int,
        whitening: Array | None = None,
    ) -> None:
        self.network, self.parameters, self.device = network, parameters, device
        self._whitening = whitening
        core = device.board.core
        if batch * network.steps > core.max_terms:
            most = core.max_terms // network.steps // network.group * network.group
            remedy = f"a batch of at most {most}" if most else "fewer steps or a smaller group"
            raise InputError(
                f"a batch of {batch} images of {network.steps} steps could overflow an "
                f"accumulator; use {remedy}"
            )
        self._bits = core.operand_bits
        self._one = largest(self._bits)
        self._state_unit = network.loop.state_unit
        self._layers, self._feedbacks = network.layers_by_name(), network.feedbacks()
        self._repeats = {name: network.repeats(name) for name in self._layers}
        self._trained = network.trained()
        # A readout too long for one accumulator is summed in spans, which the host adds.
        self._spans = [
            (name, span)
            for layer, name in network.readouts().items()
            for span in split(network.steps_in(layer) * network.nodes, core.max_terms)
        ]
        self.part = self._largest_part(batch)
        self.arrays = device.allocate(self._buffers(self.part))
        self._shifts: dict[str, int] = {}
        self._scales: dict[str, float] = {}
        self.upload()
        device.write(self.arrays["cosine"], device.quantise(COSINE, self._state_unit))
        if network.g_table:
            table = device.quantise(np.array(network.g_table), self._state_unit)
            device.write(self.arrays["table"], table)

    def scores(self, inputs: Array, first: int = 0) -> Array:
        """Class scores. `first`, a multiple of the group size, is the first image's number."""
        group = self.network.group
        parts = split(len(inputs), self.part // group * group or self.part)
        return np.concatenate([self.forward(inputs[p], 0, first + p.start) for p in parts])

    def train(self, inputs: Array, labels: Array, step: int, rate: float, decay: float) -> Array:
        """Take update number `step`, counted from 1. Returns the class probabilities before it."""
        probabilities = []
        for part in split(len(inputs), self.part):
            probabilities.append(softmax(self.forward(inputs[part], step, part.start)))
            errors = probabilities[-1] - np.eye(self.network.classes)[labels[part]]
            self.backward(errors, step, part.start)
        self.descend(len(inputs), step, rate, decay)
        return np.concatenate(probabilities)

    def forward(self, inputs: Array, step: int, first: int) -> Array:
        """The scores of at most `part` images. `step` and `first` key the modelled noise."""
        arrays, images = self.arrays, len(inputs)
        self.device.write(arrays["inputs"][:images], inputs.reshape(images, -1))
        operations = self._layers_of(images, step, first)
        scores = arrays["scores"]
        operations += [
            Multiply(self._states(name)[part, span], arrays[name][:, span].T, scores[index, part])
            for part in self._slices(images)
            for index, (name, span) in enumerate(self._spans)
        ]
        self.device.run(operations)
        units = [self._scales[name] * self._input_unit(name) for name, _ in self._spans]
        sums = self.device.read(scores)[0][:, :images]
        return np.asarray((sums / np.reshape(units, (-1, 1, 1))).sum(axis=0))

    def backward(self, errors: Array, step: int, first: int) -> None:
        """Add the gradients for the part that last went `forward`; at `first` 0, start afresh.

        Each error is within +-1, and the sizes in a row add up to at most 2.
        """
        operands = self.device.quantise(errors, self._one)
        self.device.write(self.arrays["errors"][: len(errors)], operands)
        self.device.run(list(self._backward(len(errors), step, first)))

    def gradients(self) -> Iterator[tuple[str, Array, float]]:
        """Each trained matrix's name, its gradient's sums, and what a sum of 1 stands for."""
        names = self._trained
        sums = self.device.read(*(self.arrays[f"d_{name}"] for name in names))
        # An upload changes the scales, and with them the units.
        units = [self._gradient_unit(name) for name in names]
        for name, matrix, unit in zip(names, sums, units, strict=True):
            yield name, self._whitened(name, self._pooled(name, matrix)), unit

    def descend(self, images: float, step: int, rate: float, decay: float) -> None:
        """Take an AdamW step along the gradients, divided by `images`."""
        for name, sums, unit in self.gradients():
            deep = name.startswith("mask") and self._layers[name]
            own_rate = rate * self.network.deep_rate if deep else rate
            coefficients = Coefficients.at(step, own_rate, decay, unit / images)
            self._upload(name, self.device.update(self.parameters[name], sums, coefficients))

    def upload(self) -> None:
        """Send every matrix to the device, as after a change that `descend` did not make."""
        for name, parameter in self.parameters.items():
            self._upload(name, float(np.abs(parameter.weights).max()))

    def _buffers(self, images: int) -> dict[str, Buffer]:
        net, bits = self.network, self._bits
        shapes = {name: (m, n * self._repeats[name]) for name, (m, n) in net.shapes().items()}
        # What the host touches comes first, so that cache maintenance covers little else.
        buffers = {
            "cosine": Buffer((1 << TABLE_BITS,), bits),
            **({"table": Buffer((1 << TABLE_BITS,), bits)} if net.g_table else {}),
            **{name: Buffer(shape, bits) for name, shape in shapes.items()},
            "inputs": Buffer((images, net.steps * net.inputs), bits),
            "errors": Buffer((images, net.classes), bits),
            "scores": Buffer((len(self._spans), images, net.classes), SUM_BITS),
            **{f"d_{name}": Buffer(shapes[name], SUM_BITS) for name in self._trained},
        }
        for layer in range(net.layers):
            signal = (images, net.steps_in(layer), net.nodes)
            buffers[f"drive{layer}"] = Buffer(signal, net.loop.drive_bits)
            buffers[f"states{layer}"] = Buffer(signal, bits)
        if net.feedback != "none":
            # Two of g, so that the loop engine fills one while the matrix engine reads the other.
            buffers |= dict.fromkeys(("g0", "g1", "delta"), buffers["states0"])
        return buffers

    def _largest_part(self, batch: int) -> int:
        """The most images, in whole groups, that fit the device's memory at once."""
        fixed, with_one = (
            sum(math.prod(b.shape) * self.device.dtype(b.bits).itemsize for b in buffers.values())
            for buffers in (self._buffers(0), self._buffers(1))
        )
        room, group = (self.device.capacity - fixed) // (with_one - fixed), self.network.group
        if room < min(batch, group):
            needed = fixed + min(batch, group) * (with_one - fixed)
            raise InputError(
                f"this network needs {needed >> 20} MiB of device memory, and there are "
                f"{self.device.capacity >> 20} MiB; use fewer nodes or layers, or a smaller group"
            )
        return batch if batch <= room else room // group * group

    def _upload(self, name: str, peak: float) -> None:
        """Quantise a matrix whose largest entry has the size `peak`."""
        weights = self._whitened(name, self.parameters[name].weights)
        if weights is not self.parameters[name].weights:
            peak = float(np.abs(weights).max())
        if not math.isfinite(peak):
            raise InputError("training diverged; lower the learning rate")
        scale = self._one / max(peak, 1e-12)
        if name.startswith("mask"):
            # The fabric rescales by shifts alone, so the mask's own scale takes up the rest.
            exact = 2**self.network.loop.drive_bits / math.tau / self._input_unit(name)
            self._shifts[name] = min(max(math.floor(math.log2(scale / exact)), 0), 31)
            scale = min(scale, exact * 2 ** self._shifts[name])
        self._scales[name] = scale
        operands = self.device.quantise(weights, scale).reshape(-1, 1, self.network.nodes)
        self.device.write(self._by_repeat(name, self.arrays[name]), operands)

    def _whitened(self, name: str, matrix: Array) -> Array:
        if name != "mask0" or self._whitening is None:
            return matrix
        result = matrix.astype(np.float32)
        # Not by BLAS, whose idle threads would spin on the cores that the model needs.
        result[:-1] = np.einsum("ik,kn->in", self._whitening, result[:-1])
        return result

    def _pooled(self, name: str, sums: Array) -> Array:
        """The gradient of each shared weight is the sum over its repeats."""
        if self._repeats[name] == 1:
            return sums
        return np.asarray(self._by_repeat(name, sums).sum(axis=1, dtype=np.float32))

    def _by_repeat(self, name: str, matrix: Array) -> Array:
        return matrix.reshape(-1, self._repeats[name], self.network.nodes)

    def _input_unit(self, name: str) -> float:
        """The operand that stands for 1.0 in the signal that this matrix multiplies."""
        if name == "mask0":
            return self._one / self.network.input_range
        return self._state_unit * math.sqrt(self._repeats[name])  # a pool keeps its states' spread

    def _slices(self, images: int) -> list[slice]:
        """While one slice of the batch is in the loop, the next is being masked."""
        group = self.network.group
        return split(images, math.ceil(images / self.device.slices / group) * group)

    def _layers_of(self, images: int, step: int, first: int) -> list[Operation]:
        """What remains to be run before the states can be read out."""
        layers = range(self.network.layers)
        return [op for layer in layers for op in self._layer(layer, images, step, first)]

    def _layer(self, layer: int, images: int, step: int, first: int) -> Iterator[Operation]:
        net, arrays = self.network, self.arrays
        for part in self._slices(images):
            yield Multiply(
                self._below(layer, part),
                arrays[f"mask{layer}"],
                arrays[f"drive{layer}"][part].reshape(-1, net.nodes),
                shift=self._shifts[f"mask{layer}"],
                bits=net.loop.drive_bits,
                wrap=net.loop.wrap,
                bias=True,
            )
            yield from self._pass(layer, f"states{layer}", part, step, first)

    def _backward(self, images: int, step: int, first: int) -> Iterator[Operation]:
        net, arrays, everything = self.network, self.arrays, slice(0, images)
        errors, later = arrays["errors"][:images], first > 0
        layers = sorted(self._feedbacks, reverse=True)

        def g_pass(layer: int) -> Iterator[Operation]:
            return self._pass(layer, f"g{layer % 2}", everything, step, first)

        # Each g is made one layer ahead, while the matrix engine has other work.
        if layers:
            yield from g_pass(layers[0])
        for name in self._trained:
            if not name.startswith("mask"):
                states = self._states(name)[:images]
                yield Multiply(errors.T, states, arrays[f"d_{name}"], accumulate=later)
        for layer in layers:
            if layer:
                yield from g_pass(layer - 1)
            delta, g = (self._signal(name, layer)[:images] for name in ("delta", f"g{layer % 2}"))
            feedback = arrays[self._feedbacks[layer]]
            yield Multiply(errors, feedback, delta, self._delta_shift, self._bits, gate=g)
            below, delta = self._below(layer, everything), delta.reshape(-1, net.nodes)
            yield Multiply(below.T, delta, arrays[f"d_mask{layer}"], bias=True, accumulate=later)

    def _pass(
        self, layer: int, out: str, images: slice, step: int, first: int
    ) -> Iterator[Operation]:
        """Send a layer's drive through the loop: for its states, or at another phase for g."""
        net, for_g, cosine = self.network, out.startswith("g"), self.arrays["cosine"]
        loop, phase = net.optics_of(layer)
        phase += for_g * net.g_turn
        key = zlib.crc32(repr((net.seed, step, layer, for_g)).encode())
        whole = images.stop - (images.stop - images.start) % net.group
        for start, stop, size in (
            (images.start, whole, net.group),
            (whole, images.stop, images.stop - whole),
        ):
            if start == stop:
                continue
            drive, states, result = (
                self._signal(name, layer)[start:stop].reshape((stop - start) // size, -1)
                for name in (f"drive{layer}", f"states{layer}", out)
            )
            if for_g and net.derivative == "estimated":
                yield Estimate(drive, states, result, loop, phase, self.arrays.get("table", cosine))
            else:
                group = (first + start) // net.group
                yield Stream(drive, result, loop, phase, key + group, cosine, layer)

    @property
    def _delta_shift(self) -> int:
        """A full error on two classes, through the largest feedback weights, just fits."""
        return self._bits

    def _gradient_unit(self, name: str) -> float:
        """What a sum of 1 in this matrix's gradient stands for."""
        unit = 1 / (self._one * self._input_unit(name))
        if name.startswith("mask"):
            feedback = self._feedbacks[self._layers[name]]
            scale = self._scales[feedback] * math.sqrt(self._repeats[feedback])
            unit *= 2**self._delta_shift / (scale * STATE_UNIT)
        return unit

    def _below(self, layer: int, images: slice) -> Array:
        """What a layer's mask multiplies, with a row for each of its steps."""
        signal = self.arrays[f"states{layer - 1}" if layer else "inputs"]
        return signal[images].reshape(-1, self.network.fan_in(layer))

    def _states(self, name: str) -> Array:
        """The states that a readout or feedback matrix belongs to."""
        return self.arrays[f"states{self._layers[name]}"].reshape(self.part, -1)

    def _signal(self, name: str, layer: int) -> Array:
        """As much of a buffer as this layer needs, with a row for each image."""
        size = self.arrays[f"states{layer}"].size
        return self.arrays[name].reshape(-1)[:size].reshape(self.part, -1)
