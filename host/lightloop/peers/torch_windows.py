"""The preset `best` as PyTorch convolutions, which `lightloop bench` times beside a device.

It has no autograd and no converters, and it centres each channel, not each place in a window.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional, grad

from lightloop.base.arrays import Array
from lightloop.peers.torch_step import TorchLoop
from lightloop.reservoir.held import FULL_RATE_WEIGHTS, forgetting
from lightloop.reservoir.network import Network
from lightloop.training import muon
from lightloop.training.optimiser import Parameter

_SAMPLED = 4  # images of a batch, from which a layer's statistics come


class _Layer:
    """Signals have the shape (images, channels, rows, columns), with channels last in memory."""

    def __init__(self, net: Network, layer: int, mask: Array, readout: Array) -> None:
        self._net, self._pool = net, net.pool_of(layer)
        self._window = net.window_sides if layer else (1, 1)
        self._padding = self._window[0] // 2, self._window[1] // 2
        self.mask, self.bias, self.readout, self.offsets = map(
            torch.tensor, (mask[:-1].T.copy(), mask[-1], readout[:, :-1].copy(), readout[:, -1])
        )
        self._mean = torch.zeros(self.mask.shape[1] // (self._window[0] * self._window[1]))
        self._variance, self._momentum = torch.ones(len(self.mask)), torch.zeros_like(self.mask)
        self._resting = torch.zeros(self.readout.shape[1])

    def forward(self, below: Tensor, loop: TorchLoop) -> tuple[Tensor, Tensor]:
        """Return the states and the scores."""
        self._below, self._gains = below, self._net.spread / self._variance[:, None].sqrt()
        kernel = (self.mask * self._gains).view(len(self.mask), *self._window, -1)
        bias = self.bias + self._net.phase - kernel.sum(dim=(1, 2)) @ self._mean
        self._kernel = kernel.to(below.dtype).permute(0, 3, 1, 2)
        self._phases = functional.conv2d(
            below, self._kernel, bias.to(below.dtype), 1, self._padding
        )
        self._drives = self._phases[:_SAMPLED].float().clone()
        states = torch.empty_like(self._phases)
        loop.stream(self._phases.permute(0, 2, 3, 1), states.permute(0, 2, 3, 1))
        averages = functional.avg_pool2d(states, self._pool).permute(0, 2, 3, 1).flatten(1)
        self._features = averages - self._resting
        return states, self._features @ self.readout.T + self.offsets

    def backward(self, errors: Tensor, share: float) -> None:
        """Set the gradients, and give this batch its `share` of the running statistics."""
        (images, nodes, rows, columns), (down, across) = self._phases.shape, self._pool
        self.readout.grad, self.offsets.grad = errors.T @ self._features, errors.sum(dim=0)
        blocks = images, rows // down, down, columns // across, across, nodes
        coarse = (errors / -(down * across) @ self.readout).to(self._phases.dtype)
        delta = self._phases.sin_()  # g is minus the sine
        delta.permute(0, 2, 3, 1).view(blocks).mul_(coarse.view(*blocks[:2], 1, -1, 1, nodes))
        sums = grad.conv2d_weight(self._below, self._kernel.shape, delta, 1, self._padding)  # type: ignore[no-untyped-call]
        self.bias.grad = delta.permute(0, 2, 3, 1).reshape(-1, nodes).sum(dim=0).float()
        centred = sums.permute(0, 2, 3, 1) - self.bias.grad.view(-1, 1, 1, 1) * self._mean
        self.mask.grad = centred.flatten(1) * self._gains
        self._resting += share * self._features.mean(dim=0)
        self._mean.lerp_(self._below[:_SAMPLED].float().mean(dim=(0, 2, 3)), share)
        self._variance.lerp_(self._drives.var(dim=(0, 2, 3)) / self._gains[:, 0] ** 2, share)

    def descend(self, rate: float, dtype: torch.dtype) -> None:
        """Muon. PyTorch's own is always in bfloat16, which would hold back a CPU that lacks it."""
        assert self.mask.grad is not None
        self._momentum.mul_(muon.MOMENTUM).add_(self.mask.grad)
        step = self.mask.grad.add(self._momentum, alpha=muon.MOMENTUM)
        (nodes, inputs), (a, b, c) = step.shape, muon.QUINTIC
        step = ((step.T if nodes > inputs else step) / (step.norm() + 1e-12)).to(dtype)
        for _ in range(muon.STEPS):
            gram = step @ step.T
            step = torch.addmm(step, torch.addmm(gram, gram, gram, beta=b, alpha=c), step, beta=a)
        self.mask -= rate * max(nodes / inputs, 1) ** 0.5 * (step.T if nodes > inputs else step)
        self.mask /= self.mask.norm(dim=1, keepdim=True)


class TorchWindows:
    """A training step of the rule `local` with held drives and Muon, for full batches."""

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
        self._net, self._dtype, self._step = network, getattr(torch, precision), 0
        self._loop = TorchLoop(network, batch, snr_db, self._dtype)
        pairs = zip(network.masks(), network.readouts(every=True), strict=True)
        self.layers = [
            _Layer(network, mask.layer, *(parameters[m.name].weights for m in (mask, readout)))
            for mask, readout in pairs
        ]
        groups = [{"params": [each.bias for each in self.layers], "share": 1}]
        for each in self.layers:
            share = min(FULL_RATE_WEIGHTS / each.readout.shape[1], 1)
            groups.append({"params": [each.readout, each.offsets], "share": share})
        self._adamw = torch.optim.AdamW(groups, fused=True)

    def scores(self, inputs: Array) -> Array:
        return self._forward(inputs)[-1].numpy()

    def train(self, inputs: Array, labels: Array, rate: float, decay: float) -> Array:
        """Take one update. Returns the class probabilities before it."""
        self._step += 1
        truth = functional.one_hot(torch.from_numpy(labels), self._net.classes)
        for layer, scores in zip(self.layers, self._forward(inputs), strict=True):
            probabilities = scores.softmax(dim=1)
            layer.backward((probabilities - truth) / len(labels), forgetting(self._step, rate))
        for group in self._adamw.param_groups:
            group.update(lr=group["share"] * rate, weight_decay=decay)
        self._adamw.step()
        for layer in self.layers:
            layer.descend(muon.RATE * rate, self._dtype)
        return probabilities.numpy()

    def _forward(self, inputs: Array) -> list[Tensor]:
        net, by_readout = self._net, []
        below = torch.from_numpy(inputs).to(self._dtype).view(len(inputs), *net.grid_of(0), -1)
        below = below.permute(0, 3, 1, 2)
        for number, layer in enumerate(self.layers):
            if number and net.shrink_below(number) != (1, 1):
                below = functional.avg_pool2d(below, net.shrink_below(number))
            below, scores = layer.forward(below, self._loop)
            by_readout.append(scores)
        return by_readout
