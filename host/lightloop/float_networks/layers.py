"""Layers, as the local pieces that every rule is put together from.

An error is the loss's gradient at a layer's output, and a delta is its gradient at the layer's
drive, just before the nonlinearity. For a complex z, that is dE/d(Re z) + i dE/d(Im z).
"""

from abc import ABC, abstractmethod

import numpy as np

from lightloop.base.arrays import Array
from lightloop.training.surrogate import Function


class Layer(ABC):
    """One layer of a float network. Signals have a column for each sample.

    `forward` keeps what the other methods need.
    """

    #: Whether weight decay makes sense. A phase of zero is no smaller than any other.
    decays = True
    #: What f was applied to.
    drive: Array

    def __init__(self, name: str, weights: Array) -> None:
        self.name, self.weights = name, weights

    @abstractmethod
    def forward(self, below: Array, f: Function) -> Array: ...

    def gate(self, error: Array, g: Function) -> Array:
        """Multiply the error by g of each node's drive, for the delta. g stands in for f'."""
        delta: Array = error.reshape(self.drive.shape) * g(self.drive)
        return delta

    def unroll(self, error: Array, g: Function) -> Array:
        """Return the delta along every path inside the layer. Without recurrence, it is `gate`."""
        return self.gate(error, g)

    @abstractmethod
    def adjoint(self, delta: Array) -> Array:
        """Backpropagate the delta through the weights, for the error of the layer below."""

    @abstractmethod
    def gradient(self, delta: Array) -> Array:
        """Return the loss's gradient in the weights, summed over the samples."""


class Dense(Layer):
    """x = f(W [x_below, 1]), where x_below is flattened to as many values as W takes."""

    def forward(self, below: Array, f: Function) -> Array:
        return f(self._weigh(below))

    def adjoint(self, delta: Array) -> Array:
        return product(self.weights.T, delta.reshape(len(delta), -1))[:-1]

    def gradient(self, delta: Array) -> Array:
        return product(delta.reshape(len(delta), -1), self._below.T)

    def _weigh(self, below: Array) -> Array:
        inputs = self.weights.shape[1] - 1
        self._below = np.empty((inputs + 1, below.size // inputs), self.weights.dtype)
        self._below[:-1].reshape(below.shape)[...], self._below[-1] = below, 1
        self.drive = product(self.weights, self._below)
        return self.drive


class Readout(Dense):
    """y = W [x_below, 1], over all steps of the layer below."""

    def forward(self, below: Array, f: Function) -> Array:
        return self._weigh(below)

    def gate(self, error: Array, g: Function) -> Array:
        return error


class Recurrent(Dense):
    """x(n) = f(R x(n - 1) + W [x_below(n), 1]), with R fixed, and from rest (eq. 6).

    Signals have the shape (values, steps, samples).
    """

    def __init__(self, name: str, weights: Array, recurrence: Array) -> None:
        super().__init__(name, weights)
        self.recurrence = recurrence

    def forward(self, below: Array, f: Function) -> Array:
        self.drive = self._weigh(below).reshape(-1, *below.shape[1:])
        states = np.empty_like(self.drive)
        states[:, 0] = state = f(self.drive[:, 0])
        for n in range(1, states.shape[1]):
            drive = product(self.recurrence, state)
            drive += self.drive[:, n]
            self.drive[:, n] = drive
            states[:, n] = state = f(drive)
        return states

    def unroll(self, error: Array, g: Function) -> Array:
        """Backpropagate the error through time, for the delta at every step."""
        slopes = g(self.drive)
        delta: Array = error.reshape(slopes.shape) * slopes
        for n in reversed(range(delta.shape[1] - 1)):
            delta[:, n] += product(self.recurrence.T, delta[:, n + 1]) * slopes[:, n]
        return delta


def product(a: Array, b: Array) -> Array:
    """a @ b. On a batch's thin matrices, SciPy's BLAS is about 5 % faster than NumPy's."""
    from scipy.linalg.blas import get_blas_funcs

    if b.shape[1] == 1:
        return np.asarray(a @ b)  # NumPy sends this to the routine for vectors
    # BLAS sees a matrix in C order as its transpose, so it is asked for b^T a^T.
    (a, turn_a), (b, turn_b) = ((m, 1) if m.flags.f_contiguous else (m.T, 0) for m in (a, b))
    gemm = get_blas_funcs("gemm", (a, b))
    out = np.empty((b.shape[turn_b], a.shape[1 - turn_a]), gemm.dtype, "F")
    return np.asarray(gemm(1, b, a, 0, out, turn_b, turn_a, overwrite_c=True).T)
