"""Ridge regression on more samples than memory holds."""

from collections.abc import Sequence

import numpy as np

from lightloop.base.arrays import Array

_ROWS = 1024  # converted to float64 at a time; more would not make the product faster


class Moments:
    """The sums that a linear fit needs. They take 8 (features + outputs)^2 bytes, at any length.

    The sums are taken about the mean of the first rows, so a large mean costs no precision.
    """

    def __init__(self, features: int, outputs: int) -> None:
        self.features, self.count = features, 0
        size = features + outputs
        self._origin = np.zeros(size)
        # Of the rows [x, y, 1]. The upper triangle alone is kept.
        self._products = np.zeros((size + 1, size + 1), order="F")

    def add(self, x: Array, y: Array) -> None:
        """Take in x, of shape (samples, features), and y, of shape (samples, outputs)."""
        from scipy.linalg.blas import dsyrk

        block = np.ones((min(len(x), _ROWS), len(self._products)))
        for start in range(0, len(x), _ROWS):
            rows = block[: len(x) - start]
            rows[:, : self.features] = x[start : start + _ROWS]
            rows[:, self.features : -1] = y[start : start + _ROWS]
            if not self.count:
                self._origin = rows[:, :-1].mean(axis=0)
            rows[:, :-1] -= self._origin
            dsyrk(1.0, rows.T, 1.0, self._products, overwrite_c=True)
            self.count += len(rows)

    def solutions(self, strengths: Sequence[float] | Array) -> Array:
        """Solve for the W and b that minimise |x W + b - y|^2 + strength |W|^2, at each strength.

        The shape is (strengths, features + 1, outputs), with b as the last row. A strength that
        would be lost in the sums' own rounding is raised to just above it.
        """
        from scipy.linalg import cho_factor, cho_solve
        from scipy.linalg.blas import dsyr

        n, products = self.features, self._products
        sums = products[:-1, -1]
        mean = self._origin + sums / self.count
        cross = products[:n, n:-1] - np.outer(sums[:n], sums[n:] / self.count)
        least = 16 * np.finfo(float).eps * np.trace(products[:n, :n]) or 1.0
        solutions = np.empty((len(strengths), n + 1, cross.shape[1]))
        system = np.empty((n, n), order="F")
        # A dozen Cholesky factors cost less than one eigendecomposition, in a third of the memory.
        for solution, strength in zip(solutions, strengths, strict=True):
            system[...] = products[:n, :n]
            dsyr(-1 / self.count, sums[:n], a=system, overwrite_a=True)
            system[np.diag_indices(n)] += max(strength, least)
            factor = cho_factor(system, overwrite_a=True, check_finite=False)
            solution[:n] = cho_solve(factor, cross, check_finite=False)
            solution[n] = mean[n:] - mean[:n] @ solution[:n]
        return solutions

    def cross_validated(self, strengths: Array, solutions: Array) -> int:
        """The index of the solution that generalised cross-validation prefers.

        That estimates the error on each sample if it were left out, so no samples are set aside.
        """
        n, sums = self.features, self._products[: self.features, -1]
        centred = self._products[:n, :n] - np.outer(sums, sums / self.count)
        variances = np.linalg.eigvalsh(centred, "U").clip(0)
        freedom = self.count - 1 - (variances / (variances + strengths[:, None])).sum(axis=1)
        return int(np.argmin([self.loss(each) for each in solutions] / freedom**2))

    def loss(self, solution: Array) -> float:
        """The mean square error of one solution, over all samples and outputs."""
        from scipy.linalg.blas import dsymm

        n, origin = self.features, self._origin
        intercept = solution[n] + origin[:n] @ solution[:n] - origin[n:]
        residual = np.vstack([solution[:n], -np.eye(len(intercept)), intercept])
        squares = (residual * dsymm(1.0, self._products, residual)).sum(axis=0)
        return max(float(squares.mean()), 0.0) / self.count


class Candidates:
    """Ridge solutions at several strengths, to be judged on held-out samples."""

    def __init__(self, solutions: Array) -> None:
        self.solutions, self._side_by_side = solutions, np.hstack(list(solutions))
        self._squares, self._count = np.zeros(len(solutions)), 0

    def judge(self, x: Array, y: Array) -> Array:
        """Add these samples' squared errors. Returns outputs as (samples, strengths, outputs)."""
        outputs = linear(x, self._side_by_side).reshape(len(x), len(self.solutions), -1)
        self._squares += np.square(outputs - y[:, None]).mean(axis=2).sum(axis=0)
        self._count += len(x)
        return outputs

    @property
    def errors(self) -> Array:
        """Each solution's mean square error, over the samples that were judged."""
        return self._squares / max(self._count, 1)

    def best(self) -> int:
        """Return the index of the least squared error, which is a steadier guide than accuracy."""
        return int(self._squares.argmin())


def linear(x: Array, solution: Array) -> Array:
    """Apply a solution, whose last row is the intercept."""
    return np.asarray(x @ solution[:-1] + solution[-1])
