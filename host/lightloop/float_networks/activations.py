"""The nonlinearities f."""

from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.training.surrogate import Fourier, Function


class Activation(NamedTuple):
    f: Function
    derivative: Function


def _minus_sine(x: Array) -> Array:
    sine: Array = np.sin(x)
    sine *= -1
    return sine


def _tanh_slope(x: Array) -> Array:
    slope: Array = 1 - np.square(np.tanh(x))
    return slope


def activation(name: str, seed: int = 0) -> Activation:
    """cos, tanh, or the random Fourier series that has this seed."""
    if name == "random":
        series = Fourier.random(seed)
        return Activation(series, series.derivative())
    return {"cos": Activation(np.cos, _minus_sine), "tanh": Activation(np.tanh, _tanh_slope)}[name]


def noisy(function: Function, deviation: float, random: np.random.Generator) -> Function:
    """With white Gaussian noise on every value (eqs. S8 and S9)."""
    if not deviation:
        return function
    return lambda x: function(x) + deviation * random.standard_normal(x.shape, np.float32)
