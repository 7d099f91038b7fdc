"""AdamW, in float32 arithmetic that rounds alike in NumPy and in a compiled loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.errors import InputError

MAX_WEIGHTS = 1 << 28  # with AdamW's moments, 3 GiB on the host

_MOMENTUM, _SMOOTHING, _EPSILON = 0.9, 0.999, 1e-8
_KEEP_MEAN, _NEW_MEAN = np.float32(_MOMENTUM), np.float32(1 - _MOMENTUM)
_KEEP_SQUARE, _NEW_SQUARE = np.float32(_SMOOTHING), np.float32(1 - _SMOOTHING)
# Keeps the moments of an idle weight out of the subnormal range, where CPUs are slow.
_TINY = np.float32(1e-16)
_CACHED_ELEMENTS = 8192  # so that NumPy's temporaries stay in a Cortex-A9's cache


@dataclass
class Parameter:
    """Weights, and the running mean and mean square of their gradient."""

    weights: Array
    mean: Array
    square: Array

    @classmethod
    def starting_at(cls, weights: Array) -> "Parameter":
        weights = np.array(weights, np.float32, order="C")
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights))


class Coefficients(NamedTuple):
    """The scalars of one update, with Adam's bias corrections folded in."""

    gradient_unit: np.float32
    rate: np.float32
    epsilon: np.float32
    keep: np.float32

    @classmethod
    def at(cls, step: int, rate: float, decay: float, gradient_unit: float) -> "Coefficients":
        """Work out the coefficients of update number `step`, counted from 1."""
        root = (1 - _SMOOTHING**step) ** 0.5
        corrected = rate * root / (1 - _MOMENTUM**step)
        return cls(*map(np.float32, (gradient_unit, corrected, _EPSILON * root, 1 - rate * decay)))


def adamw(weight: Any, mean: Any, square: Any, sums: Any, c: Coefficients) -> tuple[Any, Any, Any]:
    """Return the next weight, mean and mean square under AdamW, for float32 scalars or arrays."""
    gradient = sums * c.gradient_unit + _TINY
    mean = _KEEP_MEAN * mean + _NEW_MEAN * gradient
    square = _KEEP_SQUARE * square + _NEW_SQUARE * gradient * gradient
    return c.keep * weight - c.rate * mean / (np.sqrt(square) + c.epsilon), mean, square


def update(parameter: Parameter, sums: Array, coefficients: Coefficients) -> float:
    """Take an AdamW step in place, along a gradient's sums. Returns the largest |weight|."""
    flat = (a.reshape(-1) for a in (parameter.weights, parameter.mean, parameter.square, sums))
    return _quickest()(*flat, coefficients)


def update_in_numpy(
    weights: Array, mean: Array, square: Array, sums: Array, c: Coefficients
) -> float:
    peak = 0.0
    for part in split(sums.size, _CACHED_ELEMENTS):
        w, m, v = weights[part], mean[part], square[part]
        w[:], m[:], v[:] = adamw(w, m, v, sums[part].astype(np.float32), c)
        peak = max(peak, float(np.abs(w).max()))
    return peak


@cache
def _quickest() -> Callable[..., float]:
    """Load the compiled AdamW loop, or NumPy's on a board. Both give the same bits."""
    try:
        compiled: Callable[..., float] = entry_points(group="lightloop.optimisers")["adamw"].load()
    except ModuleNotFoundError:
        return update_in_numpy
    return compiled


def require_few_weights(shapes: Iterable[tuple[int, ...]]) -> None:
    if (weights := sum(map(math.prod, shapes))) > MAX_WEIGHTS:
        raise InputError(
            f"this network has {weights:,} weights, and the most is {MAX_WEIGHTS:,}; "
            "use fewer nodes, layers or steps"
        )
