"""A unitary mesh of Mach-Zehnder interferometers, trained in its phases (supplement S1).

N ports take N columns of interferometers, which pair the even and the odd neighbours in turn, and
a last phase shifter on each port. The N^2 phases are one vector: every theta, every phi, and then
those of the ports. One interferometer is eq. S1:

    [ exp(i phi) cos theta    -exp(i phi) sin theta ]
    [            sin theta                cos theta ]
"""

import math
from collections.abc import Iterator

import numpy as np

from lightloop.base.arrays import Array
from lightloop.float_networks.layers import Layer
from lightloop.training.surrogate import Function

#: The field that a modulator sends for a value of 1. It keeps the mean power near 1 from layer to
#: layer; with a field of 1, tanh |z|^2 fades to nothing within five.
AMPLITUDE = 1.5


def unitary(phases: Array) -> Array:
    """Build the matrix U that takes a column of input fields to the output fields."""
    blocks, shifts = _elements(phases)
    fields = np.eye(len(shifts), dtype=blocks.dtype)
    for _ in _cross(blocks, fields):
        pass
    matrix: Array = shifts[:, None] * fields
    return matrix


def phase_gradient(phases: Array, matrix: Array, gradient: Array) -> Array:
    """Convert the loss's gradient G in the matrix U to its gradient in the phases.

    With P the mesh up to some interferometer, a change K P there changes U by U P^H K P, and the
    loss by Re tr(K P A P^H), where A = G^H U. So one pass of [1, A] through the mesh gives all.
    """
    blocks, _ = _elements(phases)
    ports = len(matrix)
    fields = np.hstack([np.eye(ports, dtype=blocks.dtype), gradient.conj().T @ matrix])
    overlaps = np.empty_like(blocks)
    for column, pairs in _cross(blocks, fields):
        np.matmul(
            pairs[..., ports:], pairs[..., :ports].conj().swapaxes(1, 2), out=overlaps[column]
        )
    turn = np.exp(1j * phases[len(blocks) : -ports])
    # NumPy rounds a strided complex product in two ways, by where the result lies in memory.
    by_theta = (overlaps[:, 0, 1] / turn - overlaps[:, 1, 0].copy() * turn).real
    by_shift = (gradient * matrix.conj()).sum(axis=1).imag
    return np.concatenate([by_theta, -overlaps[:, 0, 0].imag, by_shift])


class Mesh(Layer):
    """x = f(|U a x_below|^2): modulators of amplitude a, the mesh, and a detector on each port."""

    decays = False
    _phases: Array | None = None  # those that `_matrix` was made from

    def forward(self, below: Array, f: Function) -> Array:
        if self._phases is None or not np.array_equal(self._phases, self.weights):
            self._phases, self._matrix = self.weights.copy(), unitary(self.weights)
        self._below = AMPLITUDE * below
        self._fields = self._matrix @ self._below
        self.drive = np.square(self._fields.real) + np.square(self._fields.imag)
        return f(self.drive)

    def gate(self, error: Array, g: Function) -> Array:
        """Return the delta at the fields: g stands in for f', and the square law is exact."""
        delta: Array = 2 * super().gate(error, g) * self._fields
        return delta

    def adjoint(self, delta: Array) -> Array:
        return np.asarray(AMPLITUDE * (self._matrix.conj().T @ delta).real)

    def gradient(self, delta: Array) -> Array:
        return phase_gradient(self.weights, self._matrix, delta @ self._below.T)


def _elements(phases: Array) -> tuple[Array, Array]:
    """Return each interferometer's 2 x 2 matrix, and each port's last phase factor."""
    ports = math.isqrt(len(phases))
    theta, phi = phases[:-ports].reshape(2, -1)
    cos, sin, turn = np.cos(theta), np.sin(theta), np.exp(1j * phi)
    blocks = np.stack([turn * cos, -turn * sin, sin, cos], axis=1).reshape(-1, 2, 2)
    return blocks, np.exp(1j * phases[-ports:])


def _cross(blocks: Array, fields: Array) -> Iterator[tuple[slice, Array]]:
    """Take `fields` through the columns, in place. Yields each one's blocks, and its outputs."""
    ports, done = len(fields), 0
    for number in range(ports):
        top = number % 2
        count = (ports - top) // 2
        column = slice(done, done := done + count)
        pairs = fields[top : top + 2 * count].reshape(count, 2, fields.shape[1])
        pairs[...] = blocks[column] @ pairs
        yield column, pairs
