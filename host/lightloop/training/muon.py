"""Orthogonalised updates: Jordan et al.'s Muon, for a mask whose last row is a bias."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

import numpy as np

from lightloop.base.arrays import Array
from lightloop.training.optimiser import Coefficients, Parameter, update

#: Muon's rate, over that of AdamW. Its step has a norm of 1 in every direction.
RATE = 4.0

MOMENTUM, STEPS = 0.9, 4
QUINTIC = (3.4445, -4.7750, 2.0315)


def muon(parameter: Parameter, sums: Array, c: Coefficients, rate: float) -> float:
    """As `optimiser.update`, which moves the bias. The weights' `mean` is their momentum."""
    update(Parameter(*(each[-1] for each in vars(parameter).values())), sums[-1], c)
    weights, momentum = parameter.weights[:-1], parameter.mean[:-1]
    gradient = np.multiply(sums[:-1], c.gradient_unit, dtype=np.float32)
    momentum *= MOMENTUM
    momentum += gradient
    gradient += MOMENTUM * momentum
    inputs, nodes = weights.shape
    weights *= c.keep
    with _one_thread()():
        weights -= orthogonalised(gradient, RATE * rate * max(nodes / inputs, 1) ** 0.5)
    return float(max(parameter.weights.max(), -parameter.weights.min()))


def orthogonalised(matrix: Array, size: float = 1.0) -> Array:
    """The matrix with its singular values brought near `size`, by Newton-Schulz steps.

    Each step multiplies by a polynomial in the Gram matrix, so all are taken on that small square.
    """
    if len(matrix) < matrix.shape[1]:
        return orthogonalised(matrix.T, size).T
    gram = matrix.T @ matrix
    if not (squared := float(np.trace(gram))) > 1e-30:
        return np.zeros_like(matrix)
    gram /= squared
    (a, b, c), identity = QUINTIC, np.eye(len(gram), dtype=gram.dtype)
    total = identity
    for step in range(STEPS):
        factor = a * identity + b * gram + c * (gram @ gram.T)
        total = total @ factor if step else factor
        if step < STEPS - 1:
            gram = factor @ gram @ factor
    return np.asarray(matrix @ (total * (size / squared**0.5)))


@cache
def _one_thread() -> Callable[[], AbstractContextManager[object]]:
    """BLAS's idle threads would spin on the cores that the model needs. A board has no model."""
    try:
        from threadpoolctl import ThreadpoolController
    except ModuleNotFoundError:
        return nullcontext
    return partial(ThreadpoolController().limit, limits=1, user_api="blas")
