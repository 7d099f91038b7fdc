"""The network in PyTorch, which `lightloop bench` times beside a device.

It computes what `Trainer` does with learned feedback and estimated g, without converters.
"""

import math
import random
from collections.abc import Mapping

import torch

from lightloop.base.arrays import Array
from lightloop.contract.formats import largest
from lightloop.reservoir.network import Network
from lightloop.training.optimiser import Parameter

_NOISE_OFFSETS = 1 << 16


class TorchLoop:
    """The noisy delay loop, for a batch of whole groups."""

    def __init__(self, network: Network, batch: int, snr_db: float, dtype: torch.dtype) -> None:
        self._loop, self._groups = network.loop, max(batch // network.group, 1)
        # Fresh noise would take PyTorch longer than all else, so it gets slices of one draw.
        deviation = math.sqrt(0.5) * 10 ** (-snr_db / 20)
        longest = batch * max(map(network.states_in, range(network.layers)))
        self._noise = (deviation * torch.randn(longest + _NOISE_OFFSETS)).to(dtype)

    def stream(self, phases: torch.Tensor, states: torch.Tensor) -> None:
        """Run the loop one round trip at a time, leaving each node's whole phase behind for g."""
        loop, before = self._loop, None
        noise = self._noise[random.randrange(_NOISE_OFFSETS) :][: phases.numel()]
        trips = (
            torch.split(signal.view(self._groups, -1), loop.delay, dim=1)
            for signal in (phases, states, noise)
        )
        for phase, state, added in zip(*trips, strict=True):
            if before is not None:
                phase.add_(before[:, : phase.shape[1]], alpha=loop.gain)
            before = torch.add(phase.cos(), added, out=state)


class TorchStep:
    """The reservoir's training step in PyTorch, for full batches of whole groups.

    It has no autograd, and reuses its large arrays.

    Signals and products have the `precision` float32 or bfloat16; AdamW is always float32.
    """

    def __init__(
        self,
        network: Network,
        parameters: Mapping[str, Parameter],
        batch: int,
        snr_db: float,
        threads: int,
        precision: str = "float32",
    ) -> None:
        torch.set_num_threads(threads)
        self.network = network
        self._dtype = dtype = getattr(torch, precision)
        self.weights = {name: torch.tensor(p.weights) for name, p in parameters.items()}
        self._operands, self._gradients = {}, {}
        for name, weights in self.weights.items():
            weights.grad = torch.zeros_like(weights)
            # In float32 these are the same tensors, and copying one to itself is free.
            self._operands[name], self._gradients[name] = weights.to(dtype), weights.grad.to(dtype)
        self._optimiser = torch.optim.AdamW(self.weights.values(), fused=True)
        signal = (batch * network.steps, network.nodes)
        self._phases, self._states = torch.empty((2, network.layers, *signal), dtype=dtype)
        self._delta = torch.empty(signal, dtype=dtype)
        self._loop = TorchLoop(network, batch, snr_db, dtype)

    def scores(self, inputs: Array) -> Array:
        return self._forward(torch.from_numpy(inputs).to(self._dtype)).numpy()

    def train(self, inputs: Array, labels: Array, rate: float, decay: float) -> Array:
        """Take one update. Returns the class probabilities before it."""
        net, operands, gradients, batch = self.network, self._operands, self._gradients, len(labels)
        below = [torch.from_numpy(inputs).to(self._dtype).view(-1, net.inputs), *self._states]
        probabilities = self._forward(below[0]).softmax(dim=1)
        errors = probabilities.clone()
        errors[torch.arange(batch), torch.from_numpy(labels)] -= 1
        errors = (errors / batch).to(self._dtype)
        for layer in range(net.layers):
            feedback = f"feedback{layer}" if layer < net.layers - 1 else "readout"
            torch.mm(errors.T, self._states[layer].view(batch, -1), out=gradients[feedback])
            # g is minus the sine; the sign is cheaper on the errors.
            torch.mm(-errors, operands[feedback], out=self._delta.view(batch, -1))
            self._delta *= self._phases[layer].sin_()
            gradient = gradients[f"mask{layer}"]
            torch.mm(below[layer].T, self._delta, out=gradient[:-1])
            gradient[-1] = self._delta.sum(dim=0) * self._constant(layer)
        for name, weights in self.weights.items():
            assert weights.grad is not None
            weights.grad.copy_(gradients[name])
        self._optimiser.param_groups[0].update(lr=rate, weight_decay=decay)
        self._optimiser.step()
        for name, weights in self.weights.items():
            operands[name].copy_(weights)
        return probabilities.numpy()

    def _forward(self, inputs: torch.Tensor) -> torch.Tensor:
        net, below = self.network, inputs.view(-1, self.network.inputs)
        for layer in range(net.layers):
            mask = self._operands[f"mask{layer}"]
            bias = mask[-1] * self._constant(layer) + net.phase
            torch.addmm(bias, below, mask[:-1], out=self._phases[layer])
            self._loop.stream(self._phases[layer], self._states[layer])
            below = self._states[layer]
        readout = self._operands["readout"]
        return (below.view(-1, readout.shape[1]) @ readout.T).float()

    def _constant(self, layer: int) -> float:
        """Return the constant input behind a layer's bias: on a device, the largest operand."""
        loop = self.network.loop
        return largest(loop.state_bits) / loop.state_unit if layer else self.network.input_range
