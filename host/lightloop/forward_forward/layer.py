"""A trained layer: a layer norm's gain and bias, kernels with a bias, ReLU, and pooling.

Maps have the shape (samples, channels, rows, columns). A dense layer is a kernel of one tap, on
one pixel that has every value as a channel.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from lightloop.base.arrays import Array
from lightloop.forward_forward.convolution import Patches, adjoint
from lightloop.training.goodness import Judgement
from lightloop.training.losses import Figures

Weights = Mapping[str, Array]


@dataclass(frozen=True)
class KernelLayer:
    sees: tuple[int, ...]  # one sample's channels, rows and columns
    kernels: int
    size: int = 1
    dilation: int = 1
    pool: int = 1
    affine: bool = False  # whether each input has a gain and a bias
    groups: int = 1  # of neighbouring kernels, each with its own goodness
    # Fresh memory would cost more in page faults than a small kernel does in arithmetic.
    _kept: dict[tuple[object, ...], Patches] = field(default_factory=dict, compare=False)

    @property
    def gives(self) -> tuple[int, int, int]:
        return self.kernels, self.sees[1] // self.pool, self.sees[2] // self.pool

    def operations(self) -> int:
        """Count the operations for one sample: a multiply and an add for each tap and gain."""
        taps = self.kernels * self.size**2
        return 2 * math.prod(self.sees) * (taps + self.affine)

    def initial_weights(self, random: np.random.Generator) -> dict[str, Array]:
        channels, rows, columns = self.sees
        shape = (self.kernels, self.size, self.size, channels)
        weights = {
            "kernels": random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape),
            # With no bias, a dense layer could not tell a sample from a multiple of it.
            "bias": random.normal(0, 0.5 * (self.size == 1), (self.kernels, 1, 1)),
        }
        if self.kernels == 1:
            # A lone random kernel would lose much of the picture, so it starts near the identity.
            weights["kernels"] *= 0.15
            weights["kernels"][:, self.size // 2, self.size // 2] += 1 / channels
        if self.affine:
            weights["norm_gain"] = np.ones((rows, channels, columns, 1))
            weights["norm_bias"] = np.zeros((rows, channels, columns, 1))
        return weights

    def output(self, weights: Weights, maps: Array) -> Array:
        activity, pool = self._activity(weights, self._signal(maps))[1], self.pool
        _, rows, columns = self.gives
        blocks = activity[: rows * pool, :, : columns * pool]
        pooled = blocks.reshape(rows, pool, self.kernels, columns, pool, -1).max(axis=1).max(axis=3)
        return np.asarray(pooled.transpose(3, 1, 0, 2))

    def gradients(
        self, weights: Weights, maps: Array, judge: Callable[[Array], Judgement]
    ) -> tuple[Figures, dict[str, Array]]:
        """Return the figures and the weights' gradients, summed over the maps.

        `judge` gives the loss and its slope from the layer's goodness.
        """
        signal = self._signal(maps)
        patches, activity = self._activity(weights, signal)
        grouped = activity.reshape(len(activity), self.groups, -1, len(maps))
        units = len(grouped) * grouped.shape[2]
        figures, slopes = judge(np.einsum("rgus,rgus->gs", grouped, grouped) / units)
        # The slope of a square is zero wherever ReLU is shut, so no mask is needed.
        grouped *= (2 / units * slopes[:, None]).astype(grouped.dtype)
        delta = grouped.reshape(activity.shape)
        gradients = {"kernels": patches.correlated(delta), "bias": np.einsum("rkcs->k", delta)}
        if self.affine:
            back = self._patches("delta", delta).convolved(adjoint(weights["kernels"]))
            gradients["norm_gain"] = np.einsum("...s,...s->...", back, signal)
            gradients["norm_bias"] = np.einsum("...s->...", back)
        return figures, {name: g.reshape(weights[name].shape) for name, g in gradients.items()}

    def _patches(self, role: str, signal: Array) -> Patches:
        key = role, signal.shape, signal.dtype
        if key not in self._kept:
            self._kept[key] = Patches(signal.shape, signal.dtype, self.size, self.dilation)
        self._kept[key].load(signal)
        return self._kept[key]

    def _signal(self, maps: Array) -> Array:
        # Samples that lie a power of two apart would evict each other from the cache.
        spaced = np.empty((len(maps), maps[0].size + 16), maps.dtype)[:, :-16]
        spaced[...] = maps.reshape(spaced.shape)
        return np.ascontiguousarray(spaced.reshape(-1, *self.sees).transpose(2, 1, 3, 0))

    def _activity(self, weights: Weights, signal: Array) -> tuple[Patches, Array]:
        if self.affine:
            signal = signal * weights["norm_gain"]
            signal += weights["norm_bias"]
        patches = self._patches("signal", signal)
        sums = patches.convolved(weights["kernels"])
        sums += weights["bias"]
        return patches, np.maximum(sums, 0, out=sums)


def normalised(maps: Array) -> Array:
    """Scale each sample to mean 0 and variance 1, to hide its goodness from the next layer."""
    values = maps.reshape(len(maps), -1)
    values = values - values.mean(axis=1, keepdims=True)
    variances = np.einsum("su,su->s", values, values) / values.shape[1]
    values /= np.sqrt(variances + np.float32(1e-12))[:, None]
    return np.reshape(values, maps.shape)
