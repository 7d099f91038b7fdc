"""A dilated convolution that keeps the size, as a few large matrix products.

Signals have the shape (rows, channels, columns, samples). With the samples last, every copy moves
long runs. A signal is copied once for each column of the kernel; its rows are overlapping views.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from lightloop.base.arrays import Array


class Patches:
    """The `size` x `size` patches that a kernel sees at each place of the loaded signal."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, size: int, dilation: int) -> None:
        rows, channels, columns, samples = self._shape = shape
        height = -(-rows // dilation)
        # Rows that are `dilation` apart become neighbours. What is never loaded is the padding.
        self._copies = np.zeros((dilation, height + size - 1, size, *shape[1:]), dtype)
        by_phase, by_row, _, by_channel, _, by_sample = self._copies.strides
        self._matrices = as_strided(
            self._copies,
            (height, dilation, size * size * channels, columns * samples),
            (by_row, by_phase, by_channel, by_sample),
        )

    def load(self, signal: Array) -> None:
        dilation, _, size, _, columns, _ = self._copies.shape
        reach = size // 2
        for tap in range(size):
            shift = (tap - reach) * dilation
            if (width := columns - abs(shift)) > 0:
                source, target = (slice(max(s, 0), max(s, 0) + width) for s in (shift, -shift))
                for phase, copies in enumerate(self._copies):
                    part = signal[phase::dilation, :, source]
                    copies[reach : reach + len(part), tap, :, target] = part

    def convolved(self, kernels: Array) -> Array:
        """Convolve the loaded signal with kernels of shape (outputs, size, size, channels)."""
        rows, _, columns, samples = self._shape
        sums: Array = kernels.reshape(len(kernels), -1) @ self._matrices
        return sums.reshape(-1, len(kernels), columns, samples)[:rows]

    def correlated(self, delta: Array) -> Array:
        """Return the kernels' gradient, a row for each, given that of `convolved`'s result."""
        height, dilation, _, places = self._matrices.shape
        if extra := height * dilation - len(delta):
            delta = np.pad(delta, ((0, extra), (0, 0), (0, 0), (0, 0)))
        products = self._matrices @ delta.reshape(height, dilation, -1, places).swapaxes(2, 3)
        return np.asarray(products.sum(axis=(0, 1)).T)


def adjoint(kernels: Array) -> Array:
    """Flip and transpose kernels, so that convolving with them backpropagates a gradient."""
    return kernels[:, ::-1, ::-1].transpose(3, 1, 2, 0).copy()  # BLAS takes no backward strides
