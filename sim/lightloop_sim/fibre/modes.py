"""A graded-index fibre's guided modes, from the scalar wave equation. Lengths are in core radii.

    -∇²ψ + V² min(r^profile, 1 + trench) ψ = U² ψ,    and ψ is guided if U < V

The index goes on falling past the core's edge, into the trench of a bend-insensitive fibre.
"""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.special import roots_laguerre

from lightloop.base.arrays import Array

_CELLS = 2000
_RINGS = 8  # at least, as the modes of a small core are not those of a parabola


@dataclass(frozen=True, eq=False)
class Modes:
    """Real, orthonormal LP modes, sorted by group and then by order."""

    v: float
    radii: Array
    profiles: Array  # (modes, radii)
    orders: Array  # l, for cos(l φ); negative for sin(|l| φ)
    groups: Array  # 2 p + |l| + 1, with p radial nodes
    u_squared: Array
    index_drop: Array  # the mean of min(r^profile, 1 + trench) over each mode's power

    def __len__(self) -> int:
        return len(self.orders)

    def radial(self, r: Array) -> Array:
        return np.stack([np.interp(r, self.radii, each, right=0) for each in self.profiles])

    def at(self, x: Array, y: Array) -> Array:
        """Sample every mode's field on a grid, as (modes, y, x)."""
        points = x + 1j * y[:, None]
        return self.radial(abs(points)) * angular(self.orders, np.angle(points))

    def quadrature(self) -> tuple[Array, Array, Array]:
        """Return a polar grid's radii, angles and area per point on each ring.

        It integrates the product of four modes of a parabolic core exactly.
        """
        nodes, weights = roots_laguerre(max(self.groups.max() + 1, _RINGS))
        angles = np.linspace(0, math.tau, 4 * self.orders.max() + 1, endpoint=False)
        areas = weights * np.exp(nodes) * math.pi / (2 * self.v * len(angles))
        return np.sqrt(nodes / (2 * self.v)), angles, areas

    def overlaps(self) -> Array:
        """The integral of ψ_p² ψ_q² for each pair."""
        radii, angles, areas = self.quadrature()
        rings, spokes = self.radial(radii) ** 2, angular(self.orders, angles) ** 2
        overlaps: Array = ((rings * areas) @ rings.T) * (spokes @ spokes.T)
        return overlaps


def angular(orders: Array, angles: Array) -> Array:
    """Return each order's angular function, normalised so that its square integrates to 1."""
    orders = orders.reshape(-1, *[1] * angles.ndim)
    waves = np.cos(orders * angles + (orders < 0) * math.pi / 2)
    normalised: Array = waves / np.sqrt(np.where(orders, math.pi, math.tau))
    return normalised


@lru_cache(maxsize=8)
def guided_modes(v: float, profile: float, trench: float) -> Modes:
    """Solve for the guided modes, by finite volumes on rings.

    That makes one symmetric tridiagonal eigenproblem for each order.
    """
    reach = 1.5 + 16 / v  # the smaller V is, the further the modes spread into the cladding
    edges, width = np.linspace(0, reach, _CELLS + 1, retstep=True)
    radii = edges[1:] - width / 2
    drop = np.minimum(radii**profile, 1 + trench)
    beside = -edges[1:-1] / np.sqrt(radii[1:] * radii[:-1]) / width**2
    found = []
    for order in itertools.count():
        diagonal = 2 / width**2 + (order / radii) ** 2 + v**2 * drop
        values, vectors = eigh_tridiagonal(diagonal, beside, select="v", select_range=(0, v**2))
        if not len(values):
            break
        for nodes, (value, vector) in enumerate(zip(values, vectors.T, strict=True)):
            # LAPACK's signs are arbitrary, and a seed must name the same fibre everywhere.
            sign = np.sign(vector[np.argmax(abs(vector) > 1e-3)])
            shape = sign * vector / np.sqrt(radii * width)
            for signed in {order, -order}:
                found.append((2 * nodes + order + 1, signed, value, drop @ vector**2, shape))
    found.sort(key=lambda mode: mode[:2])
    groups, orders, u_squared, index_drop, profiles = map(np.array, zip(*found, strict=True))
    return Modes(v, radii, profiles, orders, groups, u_squared, index_drop)
