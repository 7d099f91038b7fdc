"""The nonlinearities f."""

from typing import NamedTuple

import numpy as np

from lightloop.training.surrogate import Fourier, Function


class Activation(NamedTuple):
    f: Function
    derivative: Function


def activation(name: str, seed: int = 0) -> Activation:
    """Return f and its derivative: cos, tanh, or the random Fourier series of this seed."""
    if name == "random":
        series = Fourier.random(seed)
        return Activation(series, series.derivative())
    if name == "tanh":
        return Activation(np.tanh, lambda x: 1 - np.square(np.tanh(x)))
    return Activation(np.cos, lambda x: -np.sin(x))


def noisy(function: Function, deviation: float, random: np.random.Generator) -> Function:
    """Wrap a function so that it adds white Gaussian noise to every value (eqs. S8 and S9)."""
    if not deviation:
        return function
    return lambda x: function(x) + deviation * random.standard_normal(x.shape, np.float32)
