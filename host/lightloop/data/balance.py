"""Evens out a table's columns, so that a small signal survives 8-bit operands and a noisy loop.

A spectrum's baseline moves thousands of columns at once, and would use up the modulator's range.
With z a row of standardised columns, the network is given

    (z - z A^T diag(shrink) A) * weights

where the rows of A are the few principal axes that dominate. This is linear, and keeps every
column and every direction.
"""

from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array

MOST_AXES = 1024  # their cost grows as the cube

_RELEVANCE = 30  # the gain in variance of a column that the class explains fully
_SMALL = 120  # rows and columns
_SIZE, _NARROW = 0.5, 30  # the root mean square of a table with at most so many columns


class Balance(NamedTuple):
    axes: Array
    shrink: Array  # the share that is taken away along each axis
    weights: Array  # for each column

    @classmethod
    def of(cls, rows: Array, labels: Array) -> "Balance":
        """For standardised rows, and the index of each one's class."""
        sample = rows[:MOST_AXES] if rows.shape[1] > MOST_AXES else rows
        variances, axes = principal_axes(sample)
        # Unrelated columns have no axis above about this many times the median variance, by the
        # Marchenko-Pastur law, so they are left as they are.
        bulk = 1.5 * (1 + np.sqrt(min(sample.shape) / max(sample.shape))) ** 2
        cap = max(bulk * float(np.median(variances)), 1)
        above = variances > cap
        shrink = 1 - np.sqrt(cap / variances[above])
        even = cls(axes[above], shrink, np.ones(rows.shape[1]))
        rows = even.applied(rows)
        # In a small table, the weights' own errors would cost more than a few idle columns do.
        relevance = _RELEVANCE * min(max(rows.shape) / _SMALL, 1) ** 3
        weights = np.sqrt(1 + relevance * _explained(rows, labels))
        # Adam moves every weight alike, so more columns must each be smaller.
        size = _SIZE * min(_NARROW / rows.shape[1], 1) ** 0.25
        weights *= size / (np.sqrt((np.square(rows).mean(axis=0) * weights**2).mean()) or 1)
        return even._replace(weights=weights)

    def applied(self, rows: Array) -> Array:
        return np.asarray((rows - (rows @ self.axes.T * self.shrink) @ self.axes) * self.weights)


def principal_axes(rows: Array) -> tuple[Array, Array]:
    """The variances of centred rows along their principal axes, and a row for each axis."""
    if len(rows) >= rows.shape[1]:
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        return variances, axes.T
    variances, mixtures = np.linalg.eigh(rows @ rows.T / len(rows))
    real = variances > 1e-12 * variances[-1]
    lengths = np.sqrt(np.where(real, variances * len(rows), np.inf))
    return variances, (mixtures / lengths).T @ rows


def _explained(rows: Array, labels: Array) -> Array:
    """The share of each column's variance that the class explains, less what chance would."""
    rows = rows - rows.mean(axis=0)
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), rows.shape[1]))
    np.add.at(sums, labels, rows)
    between = (np.square(sums) / counts.clip(1)[:, None]).sum(axis=0)
    # By chance, this share times the count of rows has a chi-squared distribution.
    freedom = np.count_nonzero(counts) - 1
    chance = (freedom + 2 * np.sqrt(2 * freedom)) / len(rows)
    return np.asarray((between / np.square(rows).sum(axis=0).clip(1e-12) - chance).clip(0))
